"""Fit the figures of cbir/matching/confidence.py. Run it after the weights change."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.optimize import minimize

import cbir
import corpus
from cbir.core.brain import brain_centre, brain_pixels
from cbir.core.geometry import AXES, mirrored, plane_of
from cbir.core.options import PLANES
from cbir.io.manifest import read_manifest
from cbir.localisation.dense import shipped
from cbir.model import confidence
from cbir.model.canvas import Resampler
from cbir.training import cutting, heads, textures
from cbir.training import synthesis as painting

WRONG_READING_MM = 25
rng = np.random.default_rng(0)


def pictures(options) -> Iterator[tuple[np.ndarray, float | None, np.ndarray | None]]:
    """Yield pictures with their pixel size, if it is told, and their pose, if they are brain."""
    scans = corpus.members(options.manifest, options.split)
    for query in (q for plane in PLANES for q in corpus.queries(scans, plane)):
        yield query.pixels, 1, query.pose
        yield (
            query.pixels
            + rng.normal(0, rng.uniform(0, 30), query.pixels.shape).clip(-query.pixels.astype(int)),
            None,
            query.pose,
        )
    for member in corpus.members(options.manifest, options.split, "healthy"):
        stack = member.stack("axial")
        for number in range(0, len(stack), 2):
            neck = corpus.cut(member, stack, number)
            if neck.centre[2] < -100:
                yield neck.pixels, rng.choice([1, None]), None
    for head in heads.prepare(read_manifest(options.manifest, options.split)):
        for _ in range(80):
            piece = painting.repaint(cutting.cut(head, rng), rng, is_t1=head.contrast == "T1")
            corner = piece.mni[0, 0]
            pose = np.column_stack(
                [piece.mni[0, 1] - corner, piece.mni[1, 0] - corner, corner]
            ).astype(float)
            image = piece.image.astype(np.float32)
            if brain_pixels(pose, np.full(2, 112)).shape[1] > 150:
                yield painting.degrade(image, rng), 2, pose
            if rng.random() < 0.6:
                yield textures.not_a_brain(rng, image), rng.choice([2, None]), None


def errors_mm(features, truth: np.ndarray | None) -> tuple[float, float]:
    """Return a reading's error of level, and its mean error of place."""
    if truth is None or plane_of(truth) != features.plane:
        return np.inf, np.inf
    pose = features.atlas_pose
    size = features.image.size
    across = AXES[features.plane][2]
    centre = brain_centre(pose, size)
    true_centre = brain_centre(truth, size)
    if centre is None or true_centre is None:
        return np.inf, np.inf
    truth = mirrored(truth) if across == 0 and truth[0] @ true_centre < 0 else truth
    misses = (pose - truth)[:, :2] @ features.points.T + (pose - truth)[:, 2:]
    return abs(pose[across] @ centre - truth[across] @ true_centre), np.linalg.norm(
        misses, axis=0
    ).mean()


def fitted(rows: list[tuple], right: list[bool]) -> tuple[float, ...]:
    """Fit a logistic model in which more cells can only help, and all else can only harm."""
    design = np.column_stack([np.ones(len(rows)), rows]) * np.where(right, -1, 1)[:, None]
    bounds = [(None, None), (0, None)] + [(None, 0)] * (design.shape[1] - 2)
    found = minimize(
        lambda w: np.logaddexp(0, design @ w).sum() + 0.1 * w[1:] @ w[1:],
        np.zeros(len(bounds)),
        bounds=bounds,
    )
    return tuple(found.x.round(2).tolist())


def dense(options) -> None:
    """Every first reading trains the model of a right reading; the best one, that of the level."""
    readings, answers = [], []
    for pixels, pixel_mm, truth in pictures(options):
        image = replace(cbir.read(pixels), pixel_mm=pixel_mm and np.full(2, float(pixel_mm)))
        best = shipped().best_reading(image)
        resampler = Resampler(image)
        others = (
            [shipped().read(image, resampler.draw(g), g) for g in list(resampler.readings())[1:4]]
            if pixel_mm
            else []
        )
        readings += [
            (f.placement.evidence, errors_mm(f, truth)[1] < WRONG_READING_MM)
            for f in [best, *others]
            if f
        ]
        if best and truth is not None:
            answers.append((best.placement.evidence, errors_mm(best, truth)[0]))
    evidence, errors = zip(*answers, strict=True)
    errors = np.array(errors)
    level = fitted(evidence, errors <= 5)
    corpus.report(
        "dense",
        IS_BRAIN=fitted(*zip(*readings, strict=True)),
        IS_WITHIN_5_MM=level,
        readings=len(readings),
    )
    chances = np.array([confidence.chance(level, e) for e in evidence])
    for low, high in zip(
        (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9), (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 1), strict=True
    ):
        chosen = errors[(chances > low) & (chances <= high)]
        corpus.report(
            f"chance {low} to {high}",
            n=len(chosen),
            within_5mm=np.mean(chosen <= 5),
            over_10mm=np.mean(chosen > 10),
        )


def counts(options) -> None:
    """Find how high a count method's peak must be, over references of three lengths."""
    reference, *others = corpus.members(options.manifest, options.split, "healthy")
    asked = list(corpus.queries(others, step_mm=32))
    margins = []
    errors = []
    image = nib.load(corpus.path(reference))
    axis = cbir.read(image).axis("axial")
    for method, step in (
        ("orb", 1),
        ("akaze", 1),
        ("akaze", 2),
        ("gftt", 2),
        ("gftt", 4),
        ("brisk", 4),
    ):
        with tempfile.TemporaryDirectory() as folder:
            index = cbir.Index(Path(folder), method=method)
            index.add(
                image.slicer[(slice(None),) * axis + (slice(None, None, step),)], planes="axial"
            )
            grid = index.archive.grid(0)
            for query, stack in zip(
                asked, cbir.locate_all([q.pixels for q in asked], index), strict=True
            ):
                if (found := stack.locations[0]).slice is not None:
                    expected = grid.position_of(np.append(query.centre, 1), reference.to_mni)
                    margins.append(
                        found.snr * confidence.PEAK_MARGIN / confidence.peak_threshold(len(grid))
                    )
                    errors.append(abs(found.slice - expected) * grid.spacing_mm)
    margins, errors = np.array(margins), np.array(errors)
    for margin in (0, 0.8, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6):
        sure = margins > margin
        corpus.report(
            f"PEAK_MARGIN {margin}",
            confident=sure.mean(),
            confident_over_10mm=np.mean(sure & (errors > 10)),
        )


if __name__ == "__main__":
    options = corpus.arguments(__doc__, split="valid", part="dense")
    {"dense": dense, "counts": counts}[options.part](options)
