"""Fitting a Model's calibration to scans and pictures that it has not learned from."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.optimize import linprog, minimize

from cbir.api.hints import Hints
from cbir.api.index import Index
from cbir.api.locate import Locator
from cbir.api.search import search
from cbir.archive.archive import Archive
from cbir.atlas.atlas import ICBM152
from cbir.core.arrays import Floats
from cbir.core.options import PLANES, Plane
from cbir.core.progress import Progress
from cbir.io.manifest import ManifestRow
from cbir.io.pictures import decode
from cbir.localisation.dense import Dense
from cbir.model.calibration import COVERAGE, Calibration
from cbir.model.correlation import correlate, sameness
from cbir.model.model import Model
from cbir.retrieval.by_anatomy import ordinary_probes
from cbir.training import trials
from cbir.training.pictures import BODIES

MIN_SCANS, MIN_PICTURES, MIN_PAIRS = 10, 50, 10
NO_OLD_LESION = "unusual_cm2 < 0.5"  # which a mask of the acute one would not show
UNLIKE_SHARE = 0.75  # any more, and two healthy brains from two scanners would not be alike
VISIBLE = 0.01  # the share of a picture from which a lesion is plain to see
STRANGERS = 12  # of each contrast
ERROR_FLOOR_MM = 0.3  # the truth itself is no better


def fitted(
    model: Model,
    unseen: Sequence[ManifestRow],
    pictures: Sequence[ManifestRow],
    seen: Sequence[ManifestRow],
    progress: Progress,
) -> Model:
    """Return the Model with what these rows suffice to fit. The rest is inherited.

    The scans that it has `seen` serve only as more pairs of strangers in the rarer contrasts.
    """
    if len(unseen) >= MIN_SCANS:
        model = model.replace(calibration=_of_poses(model, unseen, pictures, progress))
        model = model.replace(calibration=_of_votes(model, unseen, progress))
        model = model.replace(calibration=_of_stacks(model, unseen, progress))
        model = model.replace(calibration=_of_strangers(model, [*unseen, *seen], progress))
    heads = [row for row in pictures if row.columns.get("set") != BODIES]
    return model.replace(calibration=_of_hits(model, heads, progress))


def logistic(evidence: Floats, is_right: Sequence[bool]) -> list[float]:
    """Fit a logistic model in which more cells can only help, and the three faults only harm."""
    design = (
        np.column_stack([np.ones(len(evidence)), evidence]) * np.where(is_right, -1, 1)[:, None]
    )
    bounds = [(None, None), (0, None), *[(None, 0)] * 3, (0, 0), (0, 0)]
    found = minimize(
        lambda weights: np.logaddexp(0, design @ weights).sum() + 0.1 * weights[1:] @ weights[1:],
        np.zeros(len(bounds)),
        bounds=bounds,
    )
    return list(found.x.round(3).tolist())


def quantile_regression(evidence: Floats, values: Floats, share: float) -> list[float]:
    """Fit the linear bound that `share` of the values lie under, by its dual linear program."""
    design = np.column_stack([np.ones(len(evidence)), evidence])
    found = linprog(-values, A_eq=design.T, b_eq=(1 - share) * design.sum(0), bounds=(0, 1))
    return list((-found.eqlin.marginals).round(3).tolist())


def _of_poses(
    model: Model, scans: Sequence[ManifestRow], pictures: Sequence[ManifestRow], progress: Progress
) -> Calibration:
    readings, answers = trials.of_slices(model, scans, pictures, progress)
    errors_mm = np.array([abs(answer.error_mm) for answer in answers]) + ERROR_FLOOR_MM
    stated, found = np.transpose(
        [(a.stated_mm, a.error_mm) for a in answers if abs(a.error_mm) < 8]
    )
    return replace(
        model.calibration,
        is_brain=logistic(np.array([r.evidence for r in readings]), [r.is_right for r in readings]),
        log_error=quantile_regression(
            np.array([a.evidence for a in answers]), np.log(errors_mm), COVERAGE
        ),
        residual_in_pose=round(float(stated @ found / (stated @ stated)), 3),
    )


def _of_votes(model: Model, scans: Sequence[ManifestRow], progress: Progress) -> Calibration:
    plain = model.replace(calibration=replace(model.calibration, widening=1))
    locator = Locator(Dense(weights=plain.content), None, ICBM152.name, Hints())
    ratios = [
        r for scan in progress(scans, len(scans), "Voting") for r in trials.of_votes(locator, scan)
    ]
    return replace(model.calibration, widening=round(float(np.quantile(ratios, COVERAGE)), 3))


def _of_stacks(model: Model, scans: Sequence[ManifestRow], progress: Progress) -> Calibration:
    ratios = [
        r for scan in progress(scans, len(scans), "Stacks") for r in trials.of_stack(model, scan)
    ]
    return replace(model.calibration, stack_share=round(float(np.quantile(ratios, COVERAGE)), 3))


def _of_strangers(model: Model, scans: Sequence[ManifestRow], progress: Progress) -> Calibration:
    by_contrast = defaultdict[str, list[ManifestRow]](list)
    for scan in scans:
        by_contrast[scan.contrast].append(scan)
    chosen = [scan for some in by_contrast.values() for scan in some[:STRANGERS]]
    singles, strangers = list[float](), dict(model.calibration.strangers)
    with tempfile.TemporaryDirectory() as folder:
        archive = _index(model, Path(folder), chosen, PLANES, progress)
        owners = {str(scan.path.resolve()): scan for scan in chosen}
        for plane in progress(PLANES, len(PLANES), "Comparing strangers"):
            means = defaultdict[frozenset[str], list[float]](list)
            stacks = [
                (
                    owners[archive.stacks.scan_of(e).source],
                    ordinary_probes(archive, e),
                    archive.reference(e),
                )
                for e in np.flatnonzero(archive.stacks.planes == plane).tolist()
            ]
            for (ours, probes, _), (theirs, _, reference) in combinations(stacks, 2):
                values = [found.value for p in probes if (found := correlate(p, reference))]
                if ours.subject != theirs.subject and len(values) > 1:
                    singles += values
                    means[frozenset([ours.contrast, theirs.contrast])].append(
                        sameness(probes, reference).score
                    )
            if groups := [np.array(v) for v in means.values() if len(v) >= MIN_PAIRS]:
                deviation = np.concatenate([group - group.mean() for group in groups]).std()
                highest = max(group.mean() for group in groups)
                strangers[plane] = np.round([highest, deviation], 4).tolist()
    single = round(float(np.quantile(singles, 0.999)), 3)
    return replace(model.calibration, stranger_slice=single, strangers=strangers)


def _of_hits(model: Model, pictures: Sequence[ManifestRow], progress: Progress) -> Calibration:
    clear = [row for row in pictures if not row.mask]
    ill = [
        row for row in pictures if row.mask and decode(row.mask)[0].astype(bool).mean() > VISIBLE
    ]
    if min(len(clear), len(ill)) < MIN_PICTURES:
        return model.calibration
    best = defaultdict[str, list[float]](list)
    with tempfile.TemporaryDirectory() as folder:
        index = _index(model, Path(folder), clear, (), progress).folder
        for row in progress(ill, len(ill), "Searching"):
            for scope in model.calibration.alike:
                hits = search(row.path, index, scope=scope, top=1, where=NO_OLD_LESION)
                best[scope] += [hit.score for hit in hits]
    alike = {scope: round(float(np.quantile(v, UNLIKE_SHARE)), 3) for scope, v in best.items()}
    return replace(model.calibration, alike=alike)


def _index(
    model: Model,
    folder: Path,
    rows: Sequence[ManifestRow],
    planes: Sequence[Plane],
    progress: Progress,
) -> Archive:
    (weights := folder / "weights").write_bytes(model.content)
    index = Index(folder / "index", weights=weights)
    index.add([row.path.resolve() for row in rows], planes=planes, progress=progress)
    return index.archive
