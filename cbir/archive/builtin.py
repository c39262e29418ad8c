"""The built-in atlas: an ordinary index, made in the user's cache the first time it is needed."""

import os
import shutil
import tempfile
import threading
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path

import numpy as np
import platformdirs
import xxhash

from cbir import __version__
from cbir.archive.archive import Archive
from cbir.archive.registry import BUILT_IN
from cbir.core.errors import StoreError
from cbir.core.options import Plane
from cbir.data import ATLAS
from cbir.matching.method import Method
from cbir_indexes.snapshot import FORMAT

NAME = "icbm152"
_lock = threading.Lock()
_opened: dict[tuple[Method, Plane], Archive] = {}


def atlas(method: Method, plane: Plane) -> Archive:
    """Return the index of the atlas in one plane."""
    with _lock:
        if (method, plane) not in _opened:
            _opened[method, plane] = _open(method, plane)
        return _opened[method, plane]


def _open(method: Method, plane: Plane) -> Archive:
    weights = xxhash.xxh3_64_hexdigest(method.weights or b"")
    name = "-".join(
        [NAME, plane, method.name, method.preprocess, weights, __version__, str(FORMAT)]
    )
    folder = Path(os.environ.get("CBIR_CACHE") or platformdirs.user_cache_dir("cbir"), name)
    is_cached = method.name in BUILT_IN  # a user's own method may change under the same name
    if is_cached and os.path.exists(folder):  # noqa: PTH110 (False where `Path.exists` raises)
        with suppress(StoreError):
            archive = Archive(folder)
            archive.reference(0)
            return archive
        shutil.rmtree(folder, ignore_errors=True)

    scratch = Path(tempfile.mkdtemp(prefix="cbir-"))
    Finalize(None, shutil.rmtree, (scratch, True), exitpriority=0)  # unlike atexit, in workers too
    _build(scratch, method, plane)
    if is_cached:
        # Renamed into place whole. If another process is first, or there is no room, no matter.
        draft = folder.with_name(f"{name}.{os.getpid()}")
        with suppress(OSError):
            shutil.copytree(scratch, draft).rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
    return Archive(folder if is_cached and os.path.exists(folder) else scratch)  # noqa: PTH110


def _build(folder: Path, method: Method, plane: Plane) -> None:
    from cbir.archive.adding import Addition, editing
    from cbir.archive.ingest import Ingest

    with editing(folder, method) as editor:
        report = editor.add(
            [ATLAS], Ingest(method, (plane,), to_atlas=np.eye(4)), Addition(atlas=True)
        )
    for error in report.failed + report.skipped:
        raise error
