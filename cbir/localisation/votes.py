"""Matching dense descriptors with a reference's, and the pose and the votes that follow."""

from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Floats, Grey, Ints
from cbir.core.geometry import mirrored, through, transform
from cbir.core.options import Hemisphere
from cbir.localisation.belief import Belief
from cbir.localisation.likeness import likeness
from cbir.matching.method import CONFIDENT_WITHIN_MM, Features, Votes
from cbir.matching.pose import Fit, fit_affine
from cbir.matching.ratio import two_nearest
from cbir.matching.reference import Reference
from cbir.matching.series import level_votes, series
from cbir.model import cells
from cbir.model.model import Model
from cbir_indexes.lists import InvertedLists

CUBE_MM = 12  # a descriptor is compared with those that state coordinates in the same cube
SAME_HEAD_DISTANCE = 12.0  # between descriptors, in their own units
OTHER_SIDE_MARGIN = 0.15
MIN_MATCHED_SHARE = 0.25
COPY_REACH_MM, COPY_SAMPLE, COPY_DISTANCE = 12, 16, 16
_CUBES = (255 // CUBE_MM + 1,) * 3


@dataclass(frozen=True, eq=False)
class Matches:
    """The query's `rows` that found a match, and where each lies in the reference's RAS space.

    `sameness` is near 1 for a match that shows the very same tissue, and near 0 for a stranger's.
    """

    rows: Ints
    targets: Floats
    sameness: Floats


def match(query: Features, reference: Reference, side: int, pose: Floats | None = None) -> Matches:
    """Find each descriptor's nearest in FAISS. `side` is -1 for a left sagittal slice, else 1.

    A match lies up to a cell away from the point that it stands for, and the places that the two
    descriptors state say how far. Its own error of place is carried over as far as it is alike:
    the same tissue is misplaced in the same way, whereas a stranger's error is only noise. For the
    rest, a stated place is corrected as `pose`, if given, corrects the query's placement.
    """
    assert reference.to_atlas is not None
    assert query.placement
    lists = _list_numbers(query.descriptors, side < 0)
    found, squares = _lists(reference).nearest(query.descriptors, lists)
    rows = np.flatnonzero(found >= 0)
    found = found[rows]
    sameness = np.exp(squares[rows] / -(SAME_HEAD_DISTANCE**2))[:, None]
    ours = cells.coordinates_of(query.descriptors[rows])
    theirs = cells.coordinates_of(reference.descriptors[found])
    if pose is not None:
        ours += (1 - sameness) * transform(pose - query.placement.pose, query.points[rows])
    from_atlas = np.linalg.inv(reference.to_atlas)[:3] * (side, 1, 1, 1)
    errors = reference.world_points(found) - transform(from_atlas, theirs)
    return Matches(rows, transform(from_atlas, ours) + sameness * errors, sameness[:, 0])


def vote(
    query: Features, reference: Reference, hemisphere: Hemisphere | None, model: Model
) -> Votes:
    """Fit a pose to a query's matches, and let the slices around it confirm, move or doubt it."""
    if query.placement is None or reference.to_atlas is None:
        return no_votes(reference)
    side, matches = _match_either_side(query, reference, hemisphere)
    if len(matches.rows) < max(3, MIN_MATCHED_SHARE * len(query.points)):
        return no_votes(reference)
    atlas_pose = query.placement.pose if side > 0 else mirrored(query.placement.pose)
    prior = through(np.linalg.inv(reference.to_atlas), atlas_pose)[:, :2]
    weights = query.placement.weights[matches.rows]
    stiffness = 10 / float(np.sum(prior**2))  # (2 mm)^2, in pixels
    fit = fit_affine(query.points[matches.rows], matches.targets, weights, prior, stiffness)
    centre = model.brain.centre(through(reference.to_atlas, fit.matrix), query.image.size)
    centre = np.append(query.points.mean(0), 1) if centre is None else centre
    belief = Belief.of(query.placement.error_mm, *likeness(query, fit.matrix, reference))
    pose, grid = fit.matrix.copy(), reference.grid
    chances = belief.at(reference.heights_mm - _height_mm(pose, centre, reference))
    pose[:, 2] += grid.affine[:3, 2] * belief.offset_mm / grid.spacing_mm
    error_mm = model.calibration.widening * belief.error_mm
    return _answer(len(query.points) * chances, pose, centre, error_mm, reference)


def votes_at(
    pose: Floats, centre: Floats, fit: Fit, error_mm: float, reference: Reference
) -> Votes:
    """Let each match of a whole stack vote for the level that it implies for one of its slices."""
    misses_mm = fit.residuals @ reference.grid.inverse[2, :3] * reference.grid.spacing_mm
    weights = fit.weights * (len(fit.weights) / fit.weights.sum())
    implied_mm = _height_mm(pose, centre, reference) + misses_mm
    votes = level_votes(implied_mm, weights, reference.heights_mm)
    return _answer(votes, pose, centre, error_mm, reference)


def _height_mm(pose: Floats, centre: Floats, reference: Reference) -> float:
    return float(
        reference.grid.inverse[2] @ np.append(pose @ centre, 1) * reference.grid.spacing_mm
    )


def _answer(
    votes: Floats, pose: Floats, centre: Floats, error_mm: float, reference: Reference
) -> Votes:
    """The error covers the best slice as well as the level, so it allows for their spacing."""
    grid, height_mm = reference.grid, _height_mm(pose, centre, reference)
    if np.abs(reference.heights_mm - height_mm).min() > grid.spacing_mm + 3:
        return no_votes(reference)
    error_mm = float(np.hypot(error_mm, grid.spacing_mm / 2))
    is_sure = error_mm <= CONFIDENT_WITHIN_MM and grid.reaches(height_mm / grid.spacing_mm)
    return Votes(series(votes, reference.heights_mm), bool(is_sure), pose, centre, error_mm)


def no_votes(reference: Reference) -> Votes:
    """Return the answer of a query that matches nothing."""
    return Votes(series(np.zeros(len(reference.grid)), reference.heights_mm), confident=False)


def _match_either_side(
    query: Features, reference: Reference, hemisphere: Hemisphere | None
) -> tuple[int, Matches]:
    """Without a hemisphere, keep to the right, unless the left shows the very same tissue."""
    side = -1 if query.plane == "sagittal" and hemisphere == "left" else 1
    matches = match(query, reference, side, query.atlas_pose)
    if query.plane == "sagittal" and hemisphere is None:
        left = match(query, reference, -1, query.atlas_pose)
        gain = (left.sameness.sum() - matches.sameness.sum()) / len(query.points)
        if gain > OTHER_SIDE_MARGIN or len(left.rows) > 2 * len(matches.rows):
            return -1, left
    return side, matches


def _list_numbers(descriptors: Grey, is_left: bool | np.ndarray) -> Ints:
    cubes = np.ravel_multi_index(tuple((descriptors[:, cells.COORDINATES] // CUBE_MM).T), _CUBES)
    numbers: Ints = 2 * cubes + is_left
    return numbers


def _lists(reference: Reference) -> InvertedLists:
    if "lists" not in reference.memo:
        descriptors = reference.descriptors
        is_sagittal = reference.grid.plane == "sagittal"
        is_left = (reference.from_midline_mm < 0)[reference.slices] if is_sagittal else False
        lists = InvertedLists.empty(descriptors.shape[1], 2 * int(np.prod(_CUBES)))
        lists.add(descriptors, _list_numbers(descriptors, is_left), np.arange(len(descriptors)))
        reference.memo["lists"] = lists
    found: InvertedLists = reference.memo["lists"]
    return found


def very_slice(descriptors: Grey, reference: Reference, near: int) -> int | None:
    """Return the slice that a query is a copy of, if it is one.

    Poses place a slice to a millimetre or two. Its own descriptors place it exactly.
    """
    reach = int(COPY_REACH_MM / reference.grid.spacing_mm)
    first, end = reference.starts[
        [max(near - reach, 0), min(near + reach + 1, len(reference.grid))]
    ]
    some = descriptors[:: max(len(descriptors) // COPY_SAMPLE, 1)]
    if end - first < 2 or not len(some):
        return None
    distances, rows = two_nearest(some, reference.descriptors[first:end], "l1")
    is_copy = distances[:, 0] < COPY_DISTANCE
    votes = np.bincount(reference.slices[first + rows[is_copy, 0]], minlength=1) / len(some)
    return int(votes.argmax()) if votes.max() > 0.5 else None
