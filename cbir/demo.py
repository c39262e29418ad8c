"""The main job from end to end, on the real heads that ship with the package."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cbir.arrays import Grey
from cbir.data import ATLAS, COLIN27, ITK_HEAD
from cbir.drawing import encode
from cbir.errors import saving
from cbir.features.resampling import View
from cbir.hits import SearchResult
from cbir.index import Index
from cbir.io.readers import read_volume
from cbir.locating import locate
from cbir.location import Location
from cbir.options import Plane
from cbir.progress import Progress, silent
from cbir.searching import search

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


def run(folder: Path, progress: Progress = silent) -> Demo:
    """Index two heads in `folder`, then locate and search for a slice of a third."""
    from cbir.plots import plot

    query = folder / "slice.png"
    picture = folder / "demo.png"
    with saving(query):
        query.write_bytes(encode(sample("axial"), ".png"))
        shutil.copyfile(COLIN27, folder / COLIN27.name)
        (folder / "scans").mkdir(exist_ok=True)
        for head in (ITK_HEAD, ATLAS):
            shutil.copyfile(head, folder / "scans" / head.name)
    index = Index(folder / "index")
    index.add(folder / "scans", planes="axial", progress=progress)
    location, result = locate(query), search(query, index)
    plot([location, result], picture)
    return Demo(location, result, picture)
