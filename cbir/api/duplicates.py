"""Finding scans that are probably of one person, by the pattern of their folds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cbir.api.index import IndexLike, open_index
from cbir.archive.archive import Archive
from cbir.core.errors import UsageError
from cbir.core.geometry import AXES
from cbir.core.progress import Progress, silent
from cbir.core.workers import each
from cbir.localisation.dense import Dense
from cbir.retrieval.by_anatomy import sketched_folds
from cbir.retrieval.candidates import Candidates
from cbir.retrieval.correlation import Probe, likeness

LEVELS_MM = {
    "axial": (-8, 8, 22, 36, 50),
    "coronal": (-66, -44, -20, 4, 28),
    "sagittal": (-40, -20, 20, 40),
}
SUSPECTS = 8  # for each stack
SAME_PERSON = 0.23


@dataclass(frozen=True)
class Duplicate:
    """Two volumes, filed under different patients, and how alike their folds are, up to 1."""

    a: str
    b: str
    score: float


def duplicates(
    index: IndexLike, *, threshold: float = SAME_PERSON, progress: Progress = silent
) -> list[Duplicate]:
    """List the pairs that are probably one person, likeliest first.

    Two scans are compared only if they are indexed in a common plane.
    """
    archive = open_index(index).archive
    if archive.method_name != Dense.name:
        raise UsageError("finding duplicates needs an index of the default method")
    entries = [entry for entry, scan in archive.scan_of.items() if not scan.is_atlas]
    best: dict[tuple[str, ...], float] = {}
    for found in progress(each(partial(_suspects, archive), entries), len(entries), "Comparing"):
        assert isinstance(found, dict)
        for pair, score in found.items():
            best[pair] = max(score, best.get(pair, 0))
    pairs = (Duplicate(a, b, score) for (a, b), score in best.items() if score > threshold)
    return sorted(pairs, key=lambda pair: -pair.score)


def _suspects(archive: Archive, entry: int) -> dict[tuple[str, ...], float]:
    """Compare a few slices of a stack with the stacks whose sketches are most like them."""
    scan = archive.scan_of[entry]
    plane = archive.grid(entry).plane
    candidates = Candidates.of(archive, plane, None, None, [scan.patient])
    probes = _probes(archive, entry)
    others = np.flatnonzero(candidates.allowed)
    if not len(others):
        return {}
    guesses = np.sum([sketched_folds(probe, candidates) for probe in probes], 0)
    suspects = others[np.argsort(-guesses)[:SUSPECTS]].tolist()
    scores = {}
    for other in suspects:
        found = [
            like.folds for probe in probes if (like := likeness(probe, archive.reference(other)))
        ]
        if len(found) >= 2:
            scores[tuple(sorted([scan.name, archive.scan_of[other].name]))] = float(np.mean(found))
    return scores


def _probes(archive: Archive, entry: int) -> list[Probe]:
    reference = archive.reference(entry)
    poses = {
        k: pose
        for k in np.unique(reference.slices).tolist()
        if (pose := reference.atlas_pose(k)) is not None
    }
    middle = reference.centre(list(poses)[len(poses) // 2])
    levels_mm = np.array([pose[AXES[reference.grid.plane][2]] @ middle for pose in poses.values()])
    numbers = {
        list(poses)[np.abs(levels_mm - level).argmin()] for level in LEVELS_MM[reference.grid.plane]
    }
    rows = {k: reference.rows(k) for k in sorted(numbers)}
    return [
        Probe.of(poses[k], reference.points(r), reference.descriptors[r]) for k, r in rows.items()
    ]
