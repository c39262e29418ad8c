"""Ranking the slices at a query's level by their stored tissue features."""

import re
from collections.abc import Sequence

import faiss
import numpy as np

from cbir.baselines.tissue import FEATURES, SHARES
from cbir.core.arrays import Bools, Floats
from cbir.core.errors import UsageError
from cbir.retrieval.by_anatomy import moved
from cbir.retrieval.candidates import LEVEL_SLACK_MM, Candidates, Scored

MINKOWSKI_POWER = 3
_SHARE_COLUMNS = [FEATURES.index(name) for name in SHARES]


def distances(query: Floats, others: Floats, distance: str) -> Floats:
    """Return the distance from a (d,) vector to each of (n, d); histograms, for Bhattacharyya."""
    if distance == "bhattacharyya":
        return np.asarray(-np.log(np.sqrt(others * query).sum(1).clip(1e-12, 1)))
    from scipy.spatial.distance import cdist

    options = {"p": MINKOWSKI_POWER} if distance == "minkowski" else {}
    name = "cityblock" if distance == "manhattan" else distance
    return np.asarray(cdist(query[None], others, name, **options)[0])


def parse_reduction(text: str | None) -> tuple[str, int] | None:
    """Read `pca:8` or `random:8`."""
    if text is None:
        return None
    found = re.fullmatch(r"(pca|random):(\d+)", text.lower())
    if not found or not 0 < int(found[2]) <= len(FEATURES):
        raise UsageError(
            f"--reduce must be pca:N or random:N, N from 1 to {len(FEATURES)}, not {text!r}"
        )
    return found[1], int(found[2])


def rank(
    query: Floats,
    atlas_point: Floats,
    candidates: Candidates,
    distance: str,
    reduction: tuple[str, int] | None,
    marks: tuple[Sequence[int], Sequence[int]],
) -> list[Scored]:
    """Score each stack's slice through a point. `marks` are the entries liked and unliked."""
    archive, slices = candidates.archive, {}
    for entry in {*candidates.entries, *marks[0], *marks[1]}:
        grid = archive.grid(entry)
        to_atlas = archive.scan_of[entry].to_atlas
        number, gap_mm = grid.nearest(grid.position_of(np.append(atlas_point, 1), to_atlas))
        if gap_mm < LEVEL_SLACK_MM:
            slices[entry] = number
    columns = archive.snapshot.columns(
        f"SELECT entry, {', '.join(FEATURES)} FROM slices "
        "JOIN (SELECT unnest(?::BIGINT[]) AS entry, unnest(?::INTEGER[]) AS slice) "
        "USING (entry, slice) WHERE descriptors > 0 ORDER BY entry",
        [list(slices), list(slices.values())],
    )
    entries = columns["entry"]
    if not len(entries):
        return []
    table = np.vstack([query, np.column_stack([columns[name] for name in FEATURES])])
    if distance == "bhattacharyya":
        table = table[:, _SHARE_COLUMNS]
    else:
        table = table / np.maximum(table.std(0), 0.05 * np.abs(table).mean(0) + 1e-6)
    liked, unliked = (np.append(False, np.isin(entries, marked)) for marked in marks)
    table = _with_feedback(table, liked, unliked, distance)
    if reduction and distance != "bhattacharyya":
        table = _reduced(table.astype(np.float32), *reduction)
    scores = 1 / (1 + distances(table[0], table[1:], distance))
    scored = (
        Scored(entry, slices[entry], score)
        for entry, score in zip(entries.tolist(), scores.tolist(), strict=True)
    )
    return [
        s for s in scored if candidates.allowed[s.entry] and candidates.admits(s.entry, s.slice)
    ]


def _with_feedback(table: Floats, liked: Bools, unliked: Bools, distance: str) -> Floats:
    """Move the query, the first row, and weigh up the features on which the liked hits agree."""
    query = moved(table[0], table[liked], table[unliked])
    good = np.vstack([table[:1], table[liked]])
    if distance == "bhattacharyya":
        return np.vstack([query.clip(0) / max(query.clip(0).sum(), 1e-9), table[1:]])
    weighted: Floats = np.vstack([query, table[1:]]) / (1 + 2 * good.std(0))
    return weighted


def _reduced(table: Floats, kind: str, size: int) -> Floats:
    if kind == "pca":
        projection = faiss.PCAMatrix(table.shape[1], min(size, len(table)))
    else:
        projection = faiss.RandomRotationMatrix(table.shape[1], size)
    projection.train(table)
    return np.asarray(projection.apply(table))
