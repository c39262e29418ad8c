"""A stored stack, as matching sees it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cbir.core.arrays import Array, Bools, Floats, Ints
from cbir.core.brain import MIDDLE_MM, BrainMask
from cbir.core.geometry import through
from cbir.core.images import Grid
from cbir.core.options import Hemisphere

SUBPIXELS = 16
FIELDS_TO_VOXEL = np.diag([1 / SUBPIXELS, 1 / SUBPIXELS, 1, 1])
FIELDS_TO_VOXEL[:2, 3] = -0.5


def pack_ids(slices: Ints, points: Floats) -> Array:
    """Put each descriptor's column, row and slice into 16 bits each of its 64-bit id."""
    fields = np.zeros((len(points), 4), "<u2")
    fields[:, :2] = np.rint((points + 0.5) * SUBPIXELS).clip(0, 0xFFFF)
    fields[:, 2] = slices
    return fields.view("<i8")[:, 0]


@dataclass(frozen=True, eq=False)
class Reference:
    """The descriptors of one volume in one plane, in the order of its slices.

    `to_atlas` is None if no brain was found in the volume, which only a count method allows.
    """

    grid: Grid
    to_atlas: Floats | None
    descriptors: Array = field(repr=False)
    ids: Array = field(repr=False)
    memo: dict[str, Any] = field(default_factory=dict, repr=False)  # a method's own search aids

    @property
    def slices(self) -> Ints:
        """The slice of each descriptor."""
        numbers: Ints = self.ids.view("<u2")[2::4]
        return numbers

    def fields(self, rows: slice | Ints) -> Floats:
        """Return (n, 4) rows that `FIELDS_TO_VOXEL` takes to (column, row, position, 1)."""
        packed = self.ids[rows].view("<u2").reshape(-1, 4)
        fields = packed.astype(np.float32)
        fields[:, 3] = 1
        if not self.grid.is_even:
            fields[:, 2] = self.grid.positions[packed[:, 2]]
        return fields

    def points(self, rows: slice | Ints) -> Floats:
        """Return the (n, 2) column and row of some descriptors."""
        return self.fields(rows) @ FIELDS_TO_VOXEL[:2].T

    def world_points(self, rows: slice | Ints) -> Floats:
        """Return the (n, 3) RAS positions of some descriptors."""
        return self.fields(rows) @ (self.grid.affine @ FIELDS_TO_VOXEL)[:3].T

    @cached_property
    def fields_to_atlas(self) -> Floats:
        """The 4x4 from `fields` to the atlas."""
        assert self.to_atlas is not None
        return self.to_atlas @ self.grid.affine @ FIELDS_TO_VOXEL

    @cached_property
    def atlas_to_position(self) -> Floats:
        """The row that takes a homogeneous atlas point to a position in the stack."""
        row: Floats = np.linalg.inv(self.fields_to_atlas)[2]
        return row

    @cached_property
    def starts(self) -> Ints:
        """The first row of each slice, and then the number of rows."""
        return np.searchsorted(self.slices, np.arange(len(self.grid) + 1, dtype=np.uint16))

    def rows(self, number: int) -> slice:
        """Return the rows of one slice."""
        return slice(*self.starts[number : number + 2].tolist())

    @cached_property
    def heights_mm(self) -> Floats:
        """How far each slice is from the first."""
        return self.grid.positions * self.grid.spacing_mm

    def atlas_pose(self, number: int) -> Floats | None:
        """Return a slice's pose in the atlas."""
        return None if self.to_atlas is None else through(self.to_atlas, self.grid.pose(number))

    def centre(self, number: int, brain: BrainMask) -> Floats:
        """Return the (column, row, 1) of the middle of a slice's brain, or else of the slice."""
        size = np.array(self.grid.shape, float)
        pose = self.atlas_pose(number)
        centre = None if pose is None else brain.centre(pose, size)
        return np.append((size - 1) / 2, 1) if centre is None else centre

    @cached_property
    def from_midline_mm(self) -> Floats:
        """How far to the right of the middle of the brain each sagittal slice lies."""
        if self.to_atlas is None:
            return self.grid.right_of_mm(self.grid.positions.mean())
        return self.grid.right_of_mm(self.grid.position_of(MIDDLE_MM, self.to_atlas))

    def eligible(self, hemisphere: Hemisphere | None) -> Bools:
        """Tell which slices a query of this hemisphere may match. The midline is in both."""
        if hemisphere is None or self.grid.plane != "sagittal":
            return np.ones(len(self.grid), bool)
        sign = -1 if hemisphere == "left" else 1
        return sign * self.from_midline_mm > -self.grid.spacing_mm
