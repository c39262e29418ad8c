"""A brain mask in MNI space, carried through a pose."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from cbir.core.arrays import Bools, Floats
from cbir.core.geometry import AXES, plane_of

LOWEST_MM, HIGHEST_MM = np.array([-75, -109, -72]), np.array([76, 76, 85])  # of any such brain
MIDDLE_MM = np.array([0.0, -18, 14, 1])
HEAD_SCALE = 1.08  # MNI's brain is this much larger than a usual one
STEP_MM = 3


@dataclass(frozen=True, eq=False)
class BrainMask:
    """RAS `voxels` of 1 mm, the first at `first_mm`. Their border, all False, stands for beyond."""

    voxels: Bools = field(repr=False)
    first_mm: Floats

    def contains(self, points: Floats) -> Bools:
        """Tell which of (3, ...) atlas points lie in the brain."""
        voxels = [(points[axis] + (0.5 - self.first_mm[axis])).astype(np.intp) for axis in range(3)]
        flat = np.ravel_multi_index(voxels, self.voxels.shape, mode="clip")
        inside: Bools = self.voxels.ravel()[flat]
        return inside

    def pixels(self, atlas_pose: Floats, size: Floats) -> Floats:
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
        return np.compress(self.contains(points) & in_picture[0] & in_picture[1], pixels, 1)

    def centre(self, atlas_pose: Floats, size: Floats) -> Floats | None:
        """Return the (column, row, 1) whose level is the slice's; None if it misses the brain."""
        pixels = self.pixels(atlas_pose, size)
        return np.append(pixels.mean(1), 1) if pixels.size else None


@cache
def _lattice(first: int, second: int) -> Floats:
    """Return (2, n) points that cover the brain as seen along two world axes."""
    steps = (np.arange(LOWEST_MM[axis], HIGHEST_MM[axis], STEP_MM) for axis in (first, second))
    return np.stack(np.meshgrid(*steps), dtype=float).reshape(2, -1)
