"""The main job from end to end, on the real heads that ship with the package."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cbir.api.drawing import encode
from cbir.api.hits import SearchResult
from cbir.api.index import Index
from cbir.api.locate import locate
from cbir.api.location import Location
from cbir.api.search import search
from cbir.core.arrays import Grey
from cbir.core.errors import saving
from cbir.core.options import Plane
from cbir.core.progress import Progress, silent
from cbir.core.resampling import View
from cbir.data import ATLAS, COLIN27, ITK_HEAD
from cbir.io.readers import read_volume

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
    from cbir.api.plots import plot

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
