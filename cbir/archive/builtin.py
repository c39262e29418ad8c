"""An atlas as a reference: an ordinary index, made in the cache the first time it is needed."""

import os
import shutil
import tempfile
import threading
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path

import numpy as np
import xxhash

from cbir import __version__
from cbir.archive.archive import Archive
from cbir.archive.registry import BUILT_IN
from cbir.archive.settings import model_of
from cbir.atlas.atlas import Atlas
from cbir.core.errors import StoreError
from cbir.core.options import Plane
from cbir.core.outputs import cache_folder
from cbir.matching.method import Method

_lock = threading.Lock()
_opened: dict[tuple[Atlas, Method, Plane], Archive] = {}


def index_of(atlas: Atlas, method: Method, plane: Plane) -> Archive:
    """Return the index of an atlas in one plane. Its one entry is 0."""
    with _lock:
        if (atlas, method, plane) not in _opened:
            _opened[atlas, method, plane] = _open(atlas, method, plane)
        return _opened[atlas, method, plane]


def _open(atlas: Atlas, method: Method, plane: Plane) -> Archive:
    weights = xxhash.xxh3_64_hexdigest(method.weights or model_of(method).content)
    name = "-".join([atlas.name, plane, method.name, method.preprocess, weights, __version__])
    folder = cache_folder() / name
    is_cached = method.name in BUILT_IN  # a user's own method may change under the same name
    if is_cached and os.path.exists(folder):
        with suppress(StoreError):
            archive = Archive(folder, atlas)
            archive.own_reference(0)
            archive.previews(0)
            return archive
        shutil.rmtree(folder, ignore_errors=True)

    scratch = Path(tempfile.mkdtemp(prefix="cbir-"))
    Finalize(None, shutil.rmtree, (scratch, True), exitpriority=0)  # unlike atexit, in workers too
    _build(scratch, atlas, method, plane)
    if is_cached:
        # Renamed into place whole. If another process is first, or there is no room, no matter.
        draft = folder.with_name(f"{name}.{os.getpid()}")
        with suppress(OSError):
            shutil.copytree(scratch, draft).rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(StoreError):  # it may be another user's
            return Archive(folder, atlas)
    return Archive(scratch, atlas)


def _build(folder: Path, atlas: Atlas, method: Method, plane: Plane) -> None:
    from cbir.archive.adding import Addition
    from cbir.archive.draft import drafting
    from cbir.archive.ingest import Ingest

    ingest = Ingest(model_of(method), method, (plane,), to_atlas=np.eye(4))
    with drafting(folder, ingest.model, method) as draft:
        report = Addition(draft, ingest, atlas=True, name=atlas.name).run([atlas.image_file])
    for error in report.failed + report.skipped:
        raise error
