"""Ranking with a count method: every slice of every stack is matched with the query."""

from dataclasses import replace

import numpy as np

from cbir.core.atlas_grid import SIDE
from cbir.matching.method import Features
from cbir.retrieval.candidates import Candidates, Scored
from cbir.retrieval.correlation import Probe


def rank(
    query: Features, region: Probe | None, candidates: Candidates
) -> tuple[list[Scored], bool]:
    """Score each stack by the share of descriptors that match around its peak.

    Only those where `region` has weight take part. Also tell whether most peaks are confident.
    """
    if region:
        column, row = region.frame.from_slice(query.points).round().clip(0, SIDE - 1).astype(int).T
        inside = region.weights[row, column] > 0
        query = replace(query, points=query.points[inside], descriptors=query.descriptors[inside])
    archive, scored, sure = candidates.archive, [], []
    for entry in candidates.entries:
        votes = archive.method.vote(query, archive.reference(entry), query.image.hemisphere)
        series = votes.series
        if series.best is not None and candidates.admits(entry, series.best):
            count = np.nanmean(series.votes) + np.nanstd(series.votes) * series.snr[series.best]
            scored.append(Scored(entry, series.best, float(count / len(query.points))))
            sure.append(votes.confident)
    return scored, 2 * sum(sure) > len(sure)
