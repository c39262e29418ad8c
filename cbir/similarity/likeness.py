"""How alike a query and a stored stack are, at the places where they correspond.

Both are already placed in the atlas, so each stored descriptor near the query's plane is matched
with the query's at that very spot. It votes, by how alike they look, for its distance from the
plane: the peak gives the slice, and the votes there give the score.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cbir.anatomy.mask import brain_centre
from cbir.arrays import Floats, Grey, Ints
from cbir.features import cells
from cbir.geometry import AXES, transform
from cbir.matching.reference import Reference
from cbir.similarity import sketch
from cbir.similarity.frame import PIXEL_MM, SIDE, Frame, render

REACH_MM = 3.0  # how far from where the two poses put it the best slice may lie
LEVEL_DOUBT_MM = 8.0
UNLIKE = 0.6  # the squared distance between looks at which a match has no vote left
VENTRICLES_MM, VENTRICLES_REACH_MM = np.array([0, -14, 14]), np.array([20, 38, 18])
VENTRICLES_WEIGHT = 6.0

_PIXELS = np.indices((SIDE, SIDE))[::-1].reshape(2, -1).T


@dataclass(frozen=True, eq=False)
class Probe:
    """A query in its frame: its tissue, and how much each pixel counts."""

    frame: Frame
    tissue: Floats
    weights: Floats

    @classmethod
    def of(cls, atlas_pose: Floats, points: Floats, descriptors: Grey) -> "Probe":
        """Make a probe of a slice's descriptors.

        The ventricles count for more: they differ between people in ways that can be compared,
        whereas any two people's folds are about equally unlike.
        """
        frame = Frame.of(atlas_pose)
        tissue, cover = render(frame.from_slice(points), descriptors)
        offsets = (transform(frame.pose, _PIXELS) - VENTRICLES_MM) / VENTRICLES_REACH_MM
        nearness = np.exp(-0.5 * np.einsum("ij,ij->i", offsets, offsets)).reshape(SIDE, SIDE)
        return cls(frame, tissue, (cover * (1 + VENTRICLES_WEIGHT * nearness)).astype(np.float32))

    @cached_property
    def centre(self) -> Floats:
        """The (column, row, 1) of the frame at which the level is read."""
        centre = brain_centre(self.frame.pose, np.full(2, SIDE))
        return np.array([SIDE / 2, SIDE / 2, 1]) if centre is None else centre

    @cached_property
    def looks(self) -> Floats:
        """The (SIDE * SIDE, 13) look of a descriptor at each pixel, plus half a pixel."""
        maps = [cv2.filter2D(self.tissue, -1, patch, anchor=(3, 3)) for patch in cells.PATCHES]
        return np.asarray(cv2.merge(maps), np.float32).reshape(SIDE * SIDE, -1)

    @cached_property
    def corners(self) -> Floats:
        """The (3, 4) corners of the box around the pixels that count."""
        left, top, width, height = cv2.boundingRect((self.weights > 0).view(np.uint8))
        columns, rows = [left, left + width] * 2, [top, top, top + height, top + height]
        return np.array([columns, rows, [1] * 4], float)

    def sketch(self) -> tuple[Grey, Ints, Floats]:
        """Return the codes, lists and weights with which to draw a shortlist."""
        weights = sketch.tiles(self.weights).mean(1)
        counted = weights > sketch.MIN_COVER * min(weights.max(), 1)
        codes = sketch.encode(sketch.tiles(self.tissue)[counted])
        return codes, sketch.list_numbers(self.frame)[counted], weights[counted]


@dataclass(frozen=True, eq=False)
class Likeness:
    """The best slice of a stack and its score, from 0 to 1, with the matches that gave them.

    `rows` are the reference's descriptors, and `points` where they lie in the probe's frame.
    """

    slice: int
    score: float
    sameness: float
    rows: Ints
    points: Floats


def likeness(probe: Probe, reference: Reference) -> Likeness | None:
    """Compare a probe with a stack, or return None if the stack does not reach its level."""
    assert reference.to_atlas is not None
    grid = reference.grid
    from_atlas = np.linalg.inv(reference.to_atlas @ grid.affine)
    to_voxel = from_atlas[:3, :3] @ probe.frame.pose  # to (column, row, position)
    to_voxel[:, 2] += from_atlas[:3, 3]
    position = to_voxel[2] @ probe.centre
    if np.abs(grid.positions - position).min() > max(1, REACH_MM / grid.spacing_mm):
        return None

    reach = int(REACH_MM / grid.spacing_mm)
    extent = to_voxel[2] @ probe.corners
    first, end = np.searchsorted(
        grid.positions, [extent.min() - reach - 1, extent.max() + reach + 1]
    )
    slab = slice(reference.starts[first], reference.starts[end])
    # (column, row, position) = to_voxel @ (x, y, 1) + offset * (one step across the atlas's plane)
    step = from_atlas[:3, AXES[probe.frame.plane][2]]
    step = step / (step[2] - to_voxel[2, :2] @ np.linalg.solve(to_voxel[:2, :2], step[:2]))
    to_frame = np.linalg.inv(np.column_stack([to_voxel[:, :2], step]))
    voxels = reference.voxels(slab)
    offsets = np.rint(
        voxels @ to_frame[2].astype(np.float32) - np.float32(to_frame[2] @ to_voxel[:, 2])
    )
    near = np.flatnonzero(np.abs(offsets) <= reach)
    points = (voxels[near] - to_voxel[:, 2]) @ to_frame[:2].T
    column, row = points.clip(0, SIDE - 1).astype(np.intp).T
    pixels, layers = row * SIDE + column, offsets[near].astype(np.intp) + reach

    rows = near + slab.start
    difference = cells.look_of(reference.descriptors[rows]) - probe.looks[pixels]
    weights = probe.weights.ravel()[pixels]
    votes = weights * np.maximum(1 - np.einsum("ij,ij->i", difference, difference) / UNLIKE, 0)
    # Tissue that the stack lacks counts against it, as tissue that differs does.
    cell_area = (cells.CELL_PIXELS * cells.PIXEL_MM * cells.HEAD_SCALE / PIXEL_MM) ** 2
    expected = 0.7 * probe.weights.sum() / cell_area
    count = 2 * reach + 1
    scores = np.bincount(layers, votes, count) / np.bincount(layers, weights, count).clip(
        expected + 1e-6
    )
    shifts = np.arange(-reach, reach + 1)
    best = int(np.argmax(scores * np.exp(-0.5 * (shifts * grid.spacing_mm / LEVEL_DOUBT_MM) ** 2)))
    number = int(np.abs(grid.positions - position - shifts[best]).argmin())
    return Likeness(
        number,
        float(scores[best]),
        float(scores[best]),
        rows[layers == best],
        points[layers == best],
    )
