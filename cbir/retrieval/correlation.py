"""How alike a query and a stored stack are, at the places where they correspond.

Both are already placed in the atlas, and their drift aligns them more closely. Each stored
descriptor near the query's plane is then matched with the query's at that very spot, and votes, by
how alike their folds are, for its distance from the plane. The score joins the votes at the peak,
which tell one person from all others, with the size of the ventricles, in which strangers can be
alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from cbir.core.arrays import Bools, Floats, Grey, Ints
from cbir.core.atlas_grid import PIXEL_MM, SIDE, AtlasGrid, render
from cbir.core.brain import brain_centre
from cbir.core.geometry import homogeneous, transform
from cbir.matching.reference import Reference
from cbir.model import cells, ventricles
from cbir.model.residual import drift
from cbir.model.usual import usual_tissue

REACH_MM = 2.0  # how far from where the two poses put it the best slice may lie
SLACK_MM = 8.0  # the same, with room for their drift
DRIFT_SAY, DRIFT_SAMPLE = 0.8, 1000
BEYOND_MM = 3.0  # how far past the end of a stack a query may lie
FAINT = 0.07  # a look that differs from the usual by less than this counts for little
FEW_CELLS = 40  # among which folds often agree by chance
# The folds beyond which two heads are one, among 30 stacks; each tenfold more raises the bar.
SAME_FOLDS, SAME_FOLDS_RISE, SAME_FOLDS_WIDTH = 0.16, 0.045, 0.02
OWN_FOLDS = 0.26  # a lower peak may be a stranger's, and says nothing of the level
CHANCE_FOLDS_SAY, VENTRICLES_SAY = 0.15, 0.6

_PIXELS: Floats = np.vstack([np.indices((SIDE, SIDE))[::-1].reshape(2, -1), np.ones(SIDE**2)])
# A descriptor's place and mean take no part.
_GAINS = np.r_[np.zeros(4), np.full(12, cells.ANATOMY_STEP)].astype(np.float32)
_ZEROS = np.r_[np.zeros(3), cells.ANATOMY_ZERO].astype(np.float32)
_CELL_PIXELS = (cells.CELL_PIXELS * cells.PIXEL_MM * cells.HEAD_SCALE / PIXEL_MM) ** 2


@dataclass(frozen=True, eq=False)
class Probe:
    """A query in its frame: its tissue, the usual tissue there, and how much each pixel counts.

    `ventricles_cm2` is None if the ventricles are not to count.
    """

    frame: AtlasGrid
    drift: Floats
    tissue: Floats
    usual: Floats
    weights: Floats
    ventricles_cm2: float | None

    @classmethod
    def of(cls, atlas_pose: Floats, points: Floats, descriptors: Grey) -> "Probe":
        """Make a probe of a slice's descriptors."""
        frame = AtlasGrid.of(atlas_pose)
        tissue, cover = render(frame.from_slice(points), descriptors)
        usual = usual_tissue(frame.pose, _PIXELS).reshape(SIDE, SIDE)
        own_drift = drift(frame, homogeneous(transform(atlas_pose, points)).T, descriptors)
        return cls(frame, own_drift, tissue, usual, cover, ventricles.area_cm2(descriptors))

    def within(self, mask: Bools) -> "Probe":
        """Let only some pixels count, and the ventricles only if those are mostly near them."""
        is_central = (
            mask.any() and ventricles.zone((self.frame.pose @ _PIXELS).T[mask.ravel()]).mean() > 0.5
        )
        size = self.ventricles_cm2 if is_central else None
        return replace(self, weights=self.weights * mask, ventricles_cm2=size)

    @cached_property
    def centre(self) -> Floats:
        """The (column, row, 1) of the frame at which the level is read."""
        centre = brain_centre(self.frame.pose, np.full(2, SIDE))
        return np.array([SIDE / 2, SIDE / 2, 1]) if centre is None else centre

    @cached_property
    def looks(self) -> tuple[Floats, Floats]:
        """For each pixel, plus a half: the usual descriptor there, and the query's vote.

        Both are as wide as a descriptor and scaled by `_GAINS`, so stored bytes need no unpacking.
        The usual look, only fainter or stronger, gets no vote: all scans of a flat contrast such as
        FLAIR have that in common.
        """
        usual, own = (_descriptors_of(image) for image in (self.usual, self.tissue - self.usual))
        own -= usual * (np.einsum("ij,ij->i", own, usual) / _lengths(usual) ** 2)[:, None]
        return usual + _ZEROS * _GAINS, own * (self.weights.ravel() / _lengths(own))[:, None]

    @cached_property
    def full_vote(self) -> float:
        """What a perfect match's votes are divided by."""
        count = float(self.weights.sum()) / _CELL_PIXELS
        return max(float(np.sqrt(count * (count + FEW_CELLS * float(self.weights.max())))), 1e-6)

    @cached_property
    def landmarks(self) -> Floats:
        """The (4, 5) atlas points of the centre, and of a box around the pixels that count."""
        left, top, width, height = cv2.boundingRect((self.weights > 0).view(np.uint8))
        corners = [(x, y, 1) for x in (left, left + width) for y in (top, top + height)]
        return np.vstack([self.frame.pose @ np.transpose([self.centre, *corners]), np.ones(5)])

    def votes(self, points: Floats, descriptors: Grey) -> Floats:
        """Return the votes of stored descriptors at (2, n) pixels. A whole slice has up to 1."""
        column, row = points.clip(0, SIDE - 1).astype(np.intp)
        pixels, (usual, own) = row * SIDE + column, self.looks
        theirs = descriptors.astype(np.float32)
        theirs *= _GAINS
        theirs -= usual.take(pixels, 0)
        agreement: Floats = np.einsum("ij,ij->i", theirs, own.take(pixels, 0))
        return agreement / (_lengths(theirs) * self.full_vote)

    def score(self, folds: Floats, ventricles_cm2: Floats, stacks: int) -> Floats:
        """Return scores from 0 to 1. Folds count for little until chance is ruled out."""
        if self.ventricles_cm2 is None:
            return np.asarray(0.5 + 0.5 * folds).clip(0, 1)
        bar = SAME_FOLDS + SAME_FOLDS_RISE * np.log10(max(stacks / 30, 1))
        beyond_chance = 0.5 + 0.5 * np.tanh((folds - bar) / (2 * SAME_FOLDS_WIDTH))
        sameness = beyond_chance + CHANCE_FOLDS_SAY * ((folds + 0.25).clip(0, 1) - beyond_chance)
        return np.asarray(
            sameness
            + (1 - sameness)
            * VENTRICLES_SAY
            * ventricles.alike(self.ventricles_cm2, ventricles_cm2)
        )


@dataclass(frozen=True, eq=False)
class Likeness:
    """The best slice of a stack, and how alike its folds are, near 0 for a stranger.

    `rows` are the reference's descriptors, and `points` where they lie in the probe's frame.
    """

    slice: int
    folds: float
    rows: Ints
    points: Floats


def likeness(probe: Probe, reference: Reference) -> Likeness | None:
    """Compare a probe with a stack, or return None if the stack does not reach its level."""
    grid = reference.grid
    position, *corners = (reference.atlas_to_position @ probe.landmarks).tolist()
    if grid.nearest(position)[1] > max(grid.spacing_mm, BEYOND_MM):
        return None
    slack = 1 + SLACK_MM / grid.spacing_mm
    ends = grid.positions.searchsorted([min(corners) - slack, max(corners) + slack])
    first, end = reference.starts[ends].tolist()
    if first == end:
        return None
    fields = reference.fields(slice(first, end))
    descriptors = reference.descriptors[first:end]
    to_probe = _aligned(probe, reference.fields_to_atlas, fields, descriptors)
    to_probe[2] /= to_probe[2, 2]  # off the plane in slices

    reach = max(int(REACH_MM / grid.spacing_mm), 1)
    matrix = to_probe.astype(np.float32)
    offsets = fields @ matrix[2]
    near = np.flatnonzero(np.abs(offsets) < reach + 0.499)
    points = matrix[:2] @ fields.take(near, 0).T
    layers = (offsets[near] + np.float32(reach + 0.5)).astype(np.intp)
    folds = np.bincount(layers, probe.votes(points, descriptors.take(near, 0)), 2 * reach + 1)
    best = int(folds.argmax())
    if folds[best] > OWN_FOLDS:
        position = np.linalg.solve(to_probe, [*probe.centre[:2], best - reach, 1])[2]
    number = grid.nearest(position)[0]
    chosen = layers == best
    return Likeness(number, float(folds[best]), first + near[chosen], points.T[chosen])


def _aligned(probe: Probe, to_atlas: Floats, fields: Floats, descriptors: Grey) -> Floats:
    """Return the 4x4 from stored fields to the probe's frame, supposing that both show one head."""
    some = slice(None, None, len(fields) // DRIFT_SAMPLE + 1)
    gap = drift(probe.frame, to_atlas @ fields[some].T, descriptors[some]) - probe.drift
    to_probe = probe.frame.from_atlas @ to_atlas
    to_probe[:3] += DRIFT_SAY * gap @ to_probe[[0, 1, 3]]
    return to_probe


def _descriptors_of(image: Floats) -> Floats:
    maps = [cv2.filter2D(image, -1, patch, anchor=(3, 3)) for patch in cells.PATCHES[1:]]
    return np.asarray(cv2.merge([np.zeros_like(image)] * 4 + maps), np.float32).reshape(SIDE**2, -1)


def _lengths(looks: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", looks, looks) + np.float32(FAINT**2))
    return lengths
