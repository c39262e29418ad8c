"""The tissue of a usual brain. People are compared by how they differ from it."""

from functools import cache

import numpy as np

from cbir.arrays import Floats, Grey
from cbir.data import USUAL
from cbir.geometry import through
from cbir.matching.information import interpolate

WHITE = 200  # the stored value of white matter


def usual_tissue(atlas_pose: Floats, points: Floats) -> Floats:
    """Return the usual tissue at (3, n) homogeneous pixels of a slice."""
    voxels, from_atlas = _mean()
    return (
        interpolate(voxels, (through(from_atlas, atlas_pose) @ points).astype(np.float32))[0]
        / WHITE
    )


@cache
def _mean() -> tuple[Grey, Floats]:
    with np.load(USUAL) as file:
        return file["voxels"], np.linalg.inv(file["affine"])
