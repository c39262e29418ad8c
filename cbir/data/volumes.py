"""The small volumes that every query reads. They are kept as arrays, which load quickest."""

from functools import cache
from pathlib import Path

import numpy as np

from cbir.core.arrays import Floats, Grey


@cache
def small_volume(path: Path) -> tuple[Grey, Floats]:
    """Return voxels, and the 4x4 from them to the atlas."""
    with np.load(path) as file:
        return file["voxels"], file["affine"]
