"""Trying a Model on pictures whose truth is known, to see what its evidence is worth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from cbir.api.locate import Locator
from cbir.core.arrays import Floats
from cbir.core.geometry import AXES, homogeneous, mirrored, plane_of, through, turn_deg
from cbir.core.images import THICK_MM, Slice
from cbir.core.options import PLANES
from cbir.core.progress import Progress
from cbir.io.manifest import ManifestRow
from cbir.io.readers import read, read_volume
from cbir.matching.method import Features
from cbir.model import coordinates
from cbir.model.canvas import Resampler
from cbir.model.model import Model
from cbir.registration.affine import register_volume
from cbir.registration.refinement import refined
from cbir.training import heads
from cbir.training.coordinates.cutting import cut
from cbir.training.coordinates.synthesis import degrade, repaint
from cbir.training.pictures import BODIES
from cbir.training.textures import not_a_brain

STEP_MM, MIN_BRAIN_POINTS, NECK_MM = 10, 150, -100
NOISY_SHARE, REPAINTED = 0.3, 50  # of real slices; for each head
WRONG_READING_MM = 25
WRONG_HYPOTHESES = 3


class Reading(NamedTuple):
    """What one hypothesis gave, and whether it is a brain read the right way up."""

    evidence: Sequence[float]
    is_right: bool


class Answer(NamedTuple):
    """The signed error of a level, and that of the coordinates that the network states."""

    evidence: Sequence[float]
    error_mm: float
    stated_mm: float


def of_slices(
    model: Model, scans: Sequence[ManifestRow], pictures: Sequence[ManifestRow], progress: Progress
) -> tuple[list[Reading], list[Answer]]:
    """Read slices of registered scans, upright pictures, and what is no brain."""
    rng, readings, answers = np.random.default_rng(0), list[Reading](), list[Answer]()
    for scan in progress(scans, len(scans), "Calibrating on scans"):
        for image, truth in (*_real(model, scan, rng), *_repainted(model, scan, rng)):
            found = _readings(model, image)
            readings += [Reading(e, _miss_mm(f, truth) < WRONG_READING_MM) for f, e in found]
            if found and truth is not None and _miss_mm(found[0][0], truth) < WRONG_READING_MM:
                answers += _answer(model, coordinates.posed(model, found[0][0]), truth)
    for row in progress(pictures, len(pictures), "Calibrating on pictures"):
        if isinstance(picture := read(row.path), Slice):
            is_head = row.columns.get("set") != BODIES
            for rank, (features, evidence) in enumerate(_readings(model, picture)):
                assert features.placement
                is_right = is_head and abs(turn_deg(features.placement.pose)) < 45
                if not (is_right and rank):  # being upright does not make a lesser reading right
                    readings.append(Reading(evidence, is_right))
    return readings, answers


def of_votes(locator: Locator, scan: ManifestRow) -> Iterator[float]:
    """Yield the errors of the levels of a scan's slices, over those that `locate` states."""
    for image, truth in _real(locator.model, scan, np.random.default_rng(1)):
        found = locator.locate(image).locations[0]
        if truth is not None and found.features and found.error_mm and found.level_mm is not None:
            centre = locator.model.brain.centre(truth, image.size)
            level_mm = _on_its_side(truth, found.features)[AXES[plane_of(truth)][2]] @ centre
            yield abs(found.level_mm - level_mm) / found.error_mm


def of_stack(model: Model, scan: ManifestRow) -> list[float]:
    """Return the errors of the levels of a registered stack, over what its slices say of theirs."""
    volume = read_volume(scan.path)
    if scan.to_mni is None or not (registered := register_volume(volume, model)):
        return []
    stack = registered.volume.stack(registered.volume.acquired_plane)
    miss = refined(model, registered.volume, registered.to_atlas) - scan.to_mni
    return [
        abs(miss[AXES[stack.grid.plane][2]] @ np.append(middle, 1)) / registered.slice_error_mm
        for number, features in registered.features.items()
        for middle in [stack.grid.pose(number) @ np.append(features.points.mean(0), 1)]
    ]


def _readings(model: Model, image: Slice) -> list[tuple[Features, Sequence[float]]]:
    """Return the best reading, if there is any, and then those under the next few hypotheses."""
    if not (best := coordinates.best_features(model, image)):
        return []
    resampler = Resampler(image)
    guesses = islice(resampler.hypotheses(), 1, 1 + WRONG_HYPOTHESES)
    others = [coordinates.read(model, image, resampler.draw(guess), guess) for guess in guesses]
    return [(f, f.placement.evidence) for f in (best, *others) if f and f.placement]


def _real(
    model: Model, scan: ManifestRow, rng: np.random.Generator
) -> Iterator[tuple[Slice, Floats | None]]:
    assert scan.to_mni is not None
    volume = read_volume(scan.path)
    for stack in map(volume.stack, PLANES):
        for number in range(0, len(stack), max(round(STEP_MM / stack.grid.spacing_mm), 1)):
            image = stack.slice(number).bare(keep_size=rng.random() < 0.7)
            pose = through(scan.to_mni, stack.grid.pose(number))
            if np.linalg.norm(pose[:, :2], axis=0).max() > THICK_MM:
                break
            if rng.random() < NOISY_SHARE:
                noise = rng.normal(0, rng.uniform(0, 30), image.pixels.shape)
                image = replace(image, pixels=(image.pixels + noise).clip(0, 255).astype(np.uint8))
            if model.brain.pixels(pose, image.size).shape[1] > MIN_BRAIN_POINTS:
                yield image, pose
            elif stack.grid.plane == "axial" and pose[2] @ [*image.size / 2, 1] < NECK_MM:
                yield image, None


def _repainted(
    model: Model, scan: ManifestRow, rng: np.random.Generator
) -> Iterator[tuple[Slice, Floats | None]]:
    (head,) = heads.prepare([scan])
    for _ in range(REPAINTED):
        piece = repaint(cut(head, rng), rng, is_t1=head.contrast == "T1")
        pixels = piece.image.astype(np.float32)
        for values, pose in ((degrade(pixels, rng), piece.pose), (not_a_brain(rng, pixels), None)):
            image = read(values)
            assert isinstance(image, Slice)
            if pose is None or model.brain.pixels(pose, image.size).shape[1] > MIN_BRAIN_POINTS:
                yield replace(image, pixel_mm=np.full(2, 2.0)), pose


def _on_its_side(truth: Floats, features: Features) -> Floats:
    is_left = truth[0] @ [*features.points.mean(0), 1] < 0
    return mirrored(truth) if features.plane == "sagittal" and is_left else truth


def _miss_mm(features: Features, truth: Floats | None) -> float:
    """Return the mean error of place, left and right aside."""
    if truth is None or plane_of(truth) != features.plane or not features.placement:
        return np.inf
    points = homogeneous(features.points).T
    misses = ((features.placement.pose - pose) @ points for pose in (truth, mirrored(truth)))
    return float(min(np.linalg.norm(miss, axis=0).mean() for miss in misses))


def _answer(model: Model, features: Features, truth: Floats) -> list[Answer]:
    assert features.placement
    assert features.atlas_pose is not None
    if (centre := model.brain.centre(truth, features.image.size)) is None:
        return []
    truth, across = _on_its_side(truth, features), AXES[features.plane][2]
    found, stated = (
        (p - truth)[across] @ centre for p in (features.atlas_pose, features.placement.pose)
    )
    return [Answer(features.placement.evidence, float(found), float(stated))]
