"""The atlas's brain, carried through a pose."""

from functools import cache

import numpy as np

from cbir.core.arrays import Bools, Floats
from cbir.core.geometry import AXES, plane_of
from cbir.data import BRAIN_MASK

FIRST_VOXEL_MM = np.array([-98, -134, -72])  # of the 1 mm mask
LOWEST_MM, HIGHEST_MM = np.array([-75, -109, -72]), np.array([76, 76, 85])
MIDDLE_MM = np.array([0.0, -18, 14, 1])
STEP_MM = 3


@cache
def _mask() -> Bools:
    """Return the mask inside a border of zeros, onto which every point outside it is clipped."""
    with np.load(BRAIN_MASK) as file:
        return np.pad(np.unpackbits(file["bits"], axis=2), 1).view(bool)


@cache
def _lattice(first: int, second: int) -> Floats:
    """Return (2, n) points that cover the brain as seen along two world axes."""
    steps = (np.arange(LOWEST_MM[axis], HIGHEST_MM[axis], STEP_MM) for axis in (first, second))
    return np.stack(np.meshgrid(*steps), dtype=float).reshape(2, -1)


def in_brain(points: Floats) -> Bools:
    """Tell which of (3, ...) atlas points lie in the brain."""
    mask = _mask()
    voxels = [(points[axis] + (1.5 - FIRST_VOXEL_MM[axis])).astype(np.intp) for axis in range(3)]
    inside: Bools = mask.ravel()[np.ravel_multi_index(voxels, mask.shape, mode="clip")]
    return inside


def brain_pixels(atlas_pose: Floats, size: Floats) -> Floats:
    """Return the (2, n) pixels in the brain, one each `STEP_MM`, of a picture of that size."""
    *along, across = AXES[plane_of(atlas_pose)]
    (a, b), (c, d) = atlas_pose[along, :2].tolist()
    lattice = _lattice(*along)
    inverse = np.array([[d, -b], [-c, a]]) / (a * d - b * c or np.inf)
    pixels = inverse @ (lattice - atlas_pose[along, 2:])
    points = np.empty((3, lattice.shape[1]))
    points[along] = lattice
    points[across] = atlas_pose[across, :2] @ pixels + atlas_pose[across, 2]
    in_picture = (pixels > -0.5) & (pixels < size[:, None] - 0.5)
    return np.compress(in_brain(points) & in_picture[0] & in_picture[1], pixels, 1)


def brain_centre(atlas_pose: Floats, size: Floats) -> Floats | None:
    """Return the (column, row, 1) whose level is the slice's, or None if it misses the brain."""
    pixels = brain_pixels(atlas_pose, size)
    return np.append(pixels.mean(1), 1) if pixels.size else None
