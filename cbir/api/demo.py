"""The main job from end to end, on the real heads that ship with the package."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cbir.api.drawing import encode
from cbir.api.hits import SearchResult
from cbir.api.index import Index
from cbir.api.locate import locate
from cbir.api.location import Location
from cbir.api.search import search
from cbir.archive.archive import Archive
from cbir.core.arrays import Grey
from cbir.core.errors import CbirError, StoreError
from cbir.core.options import Plane
from cbir.core.outputs import replacing
from cbir.core.progress import Progress, silent
from cbir.core.resampling import View
from cbir.data import ATLAS, COLIN27, ITK_HEAD
from cbir.io.readers import read_volume
from cbir.io.source import without_extensions

SAMPLES: dict[str, tuple[Path, Plane, int]] = {
    "axial": (COLIN27, "axial", 82),
    "coronal": (ITK_HEAD, "coronal", 33),
    "sagittal": (COLIN27, "sagittal", 68),
}


@dataclass(frozen=True)
class Demo:
    """What the demo found, and the picture that it drew."""

    location: Location
    result: SearchResult
    picture: Path


@cache
def sample(name: str) -> Grey:
    """Return one of `SAMPLES` as a converter would export it: upright, and with no header."""
    path, plane, number = SAMPLES[name]
    return View.upright(read_volume(path).stack(plane).slice(number)).pixels


def _is_the_demos(index: Path, heads: list[Path]) -> bool:
    """Tell whether an index holds the demo's heads alone, without upgrading one that may not."""
    with suppress(StoreError):
        return set(Archive(index).scans) <= {without_extensions(head.name) for head in heads}
    return False


def run(folder: Path, progress: Progress = silent) -> Demo:
    """Index two heads in `folder`, then locate and search for a slice of a third."""
    from cbir.api.plots import plot

    query = folder / "slice.png"
    picture = folder / "demo.png"
    heads = [folder / "scans" / head.name for head in (ITK_HEAD, ATLAS)]
    index = Index(folder / "index")
    if os.path.exists(index.path) and not _is_the_demos(index.path, heads):
        raise CbirError(f"{index.path}: was not made by the demo: name another --output")
    with replacing(query) as draft:
        draft.write_bytes(encode(sample("axial"), ".png"))
    for head, copy in zip((COLIN27, ITK_HEAD, ATLAS), (folder / COLIN27.name, *heads), strict=True):
        with replacing(copy) as draft:
            shutil.copyfile(head, draft)
    index.add(heads, planes="axial", progress=progress)
    location, result = locate(query), search(query, index)
    plot([location, result], picture)
    return Demo(location, result, picture)
