"""The atlas grid: a picture of fixed size in which any slice of a plane lies as the atlas does.

A pixel of the grid has the same two in-plane atlas coordinates for every slice, so slices of
different people are compared pixel by pixel, and a left-right flip mirrors the brain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.geometry import AXES, about, plane_of, transform
from cbir.core.options import Plane

SIDE = 96
PIXEL_MM = 2.0
CENTRE_MM = np.array([0.0, -16, 6])


@dataclass(frozen=True, eq=False)
class AtlasGrid:
    """A slice's grid: its `pose` in the atlas, and the 3x3 from its pixels to the slice's."""

    plane: Plane
    pose: Floats
    to_slice: Floats

    @classmethod
    def of(cls, atlas_pose: Floats, side: int = SIDE, pixel_mm: float = PIXEL_MM) -> "AtlasGrid":
        """Return the grid of a slice that has this pose in the atlas."""
        plane = plane_of(atlas_pose)
        along = list(AXES[plane][:2])
        to_mm = about(-pixel_mm * np.eye(2), np.full(2, (side - 1) / 2), CENTRE_MM[along])
        to_slice = np.linalg.solve(np.vstack([atlas_pose[along], [0, 0, 1]]), to_mm)
        return cls(plane, atlas_pose @ to_slice, to_slice)

    @cached_property
    def from_atlas(self) -> Floats:
        """The 4x4 from the atlas to (column, row, millimetres off the plane, 1)."""
        across = np.eye(3)[AXES[self.plane][2]]
        return np.linalg.inv(np.vstack([np.insert(self.pose, 2, across, 1), [0, 0, 0, 1]]))

    def from_slice(self, points: Floats) -> Floats:
        """Return where (n, 2) pixels of the slice lie on the grid."""
        return transform(np.linalg.inv(self.to_slice)[:2], points)
