"""Finding scans that are probably of one person, by the pattern of their folds."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cbir.api.index import IndexLike, open_index
from cbir.api.location import Target
from cbir.archive.archive import Archive
from cbir.core.errors import UsageError
from cbir.core.options import PLANES, Plane
from cbir.core.progress import Progress, silent
from cbir.core.workers import each
from cbir.model.correlation import sameness
from cbir.retrieval.by_anatomy import coarse_correlations, ordinary_probes

SUSPECTS = 8  # for each stack, each way round
MIN_SLICES = 2  # that two stacks must both reach: one slice proves nothing


@dataclass(frozen=True)
class Duplicate:
    """Two volumes, filed under different patients, and the evidence that they are one, up to 1.

    `mirrored` says that one is the other with left and right exchanged.
    """

    a: str
    b: str
    score: float
    mirrored: bool = False
    targets: tuple[Target, ...] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `cbir duplicates --json` prints."""
        return {"a": self.a, "b": self.b, "score": self.score, "mirrored": self.mirrored}


def duplicates(
    index: IndexLike, *, threshold: float | None = None, progress: Progress = silent
) -> list[Duplicate]:
    """List the pairs that are probably one person, likeliest first.

    Two scans are compared only if they are indexed in a common plane. The default `threshold`
    rises with the number of pairs, so that a large archive gives no more false ones than a small.
    """
    if threshold is not None and not -1 <= threshold <= 1:
        raise UsageError(f"the threshold is a score, from -1 to 1, and not {threshold}")
    archive = open_index(index).archive
    stacks = archive.stacks
    entries = [
        e for e in np.flatnonzero(stacks.is_patient).tolist() if len(stacks.grid(e)) >= MIN_SLICES
    ]
    counts = np.unique(stacks.planes[entries], return_counts=True)[1]
    pairs = int(counts @ (counts - 1))  # each both ways round
    fitted = {plane: archive.model.calibration.same_person(plane, pairs) for plane in PLANES}
    compare = partial(
        _suspects, archive, fitted if threshold is None else dict.fromkeys(PLANES, threshold)
    )
    best: dict[tuple[str, str], Duplicate] = {}
    for found in progress(each(compare, entries), len(entries), "Comparing"):
        assert isinstance(found, list)
        for pair in found:
            best[pair.a, pair.b] = max(
                best.get((pair.a, pair.b), pair), pair, key=lambda p: p.score
            )
    return sorted(best.values(), key=lambda pair: -pair.score)


def _suspects(archive: Archive, thresholds: dict[Plane, float], entry: int) -> list[Duplicate]:
    """Compare a few slices of a stack with the stacks whose coarse codes are most like them.

    A pair that passes is compared the other way too, which luck seldom passes as well.
    """
    stacks = archive.stacks
    allowed = stacks.is_patient & (stacks.planes == stacks.planes[entry])
    allowed &= ~stacks.of_patient(stacks.scans[entry].patient)
    probes, others = ordinary_probes(archive, entry), np.flatnonzero(allowed)
    if not (probes and len(others)):
        return []
    least = thresholds[stacks.planes[entry]]
    suspects, found = set[int](), []
    for side in (probes, [probe.mirrored for probe in probes]):
        guesses = np.sum([coarse_correlations(probe, archive, allowed) for probe in side], 0)
        suspects.update(others[np.argsort(-guesses[others])[:SUSPECTS]].tolist())
    for other in sorted(suspects):
        score, is_mirrored, count = sameness(probes, archive.reference(other))
        if count >= MIN_SLICES and score > least:
            back = sameness(ordinary_probes(archive, other), archive.reference(entry))
            score = (score + back.score) / 2 if back.slices >= MIN_SLICES else score
            (a, ours), (b, theirs) = sorted((stacks.scans[e].name, e) for e in (entry, other))
            targets = Target(archive, ours), Target(archive, theirs)
            found.append(Duplicate(a, b, score, is_mirrored, targets))
    return [pair for pair in found if pair.score > least]
