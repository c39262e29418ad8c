"""The default ranking: a shortlist from the inverted lists, then full votes on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from cbir.arrays import Floats
from cbir.features.method import Features
from cbir.matching.dense import very_slice
from cbir.matching.reference import Reference
from cbir.similarity import sketch
from cbir.similarity.candidates import Candidates, Scored
from cbir.similarity.frame import render
from cbir.similarity.likeness import Probe, likeness

SHORTLIST_BASE, SHORTLIST_PER_HIT = 20, 2
SCANS_PER_PATIENT = 3  # that take up room on the shortlist
TILE_RADIUS = 2.0 * sketch.WHITE**2  # a squared distance between codes
COPY_SUSPECTS = 3
TOWARDS_LIKED, AWAY_FROM_UNLIKED = 0.6, 0.25


def rank(probes: Sequence[Probe], candidates: Candidates, top: int | None) -> list[Scored]:
    """Score enough stacks to find the `top` best; with None, score all of them.

    A sagittal query of unknown side has a probe for each side, and a stack keeps its better one.
    """
    archive, order = candidates.archive, candidates.entries
    wanted = len(order) if top is None else SHORTLIST_BASE + SHORTLIST_PER_HIT * top
    if len(order) > wanted:
        tally = archive.snapshot.tally
        votes = np.max([tally(*p.sketch(), TILE_RADIUS, candidates.allowed) for p in probes], 0)
        order = np.array(order)[np.argsort(-votes[order], kind="stable")].tolist()
    scored, seen = [], Counter[str]()
    for entry in order:
        found = [like for probe in probes if (like := likeness(probe, archive.reference(entry)))]
        found = [like for like in found if candidates.admits(entry, like.slice)]
        if best := max(found, key=lambda like: like.score, default=None):
            scored.append(Scored(entry, best.slice, best.score))
            seen[archive.scan_of[entry].patient] += 1
            wanted -= seen[archive.scan_of[entry].patient] <= SCANS_PER_PATIENT
        if wanted <= 0 and top is not None and len(seen) >= top:
            break
    return scored


def with_copies(scored: list[Scored], query: Features, candidates: Candidates) -> list[Scored]:
    """Where the query is a slice of one of the best stacks, answer with that very slice."""
    scored = sorted(scored, key=lambda found: -found.score)
    for rank, (entry, number, score) in enumerate(scored[:COPY_SUSPECTS]):
        copy = very_slice(query.descriptors, candidates.archive.reference(entry), number)
        if copy and candidates.admits(entry, copy[0]):
            scored[rank] = Scored(entry, copy[0], max(score, copy[1]))
    return scored


def refined(probe: Probe, liked: Sequence[Reference], unliked: Sequence[Reference]) -> Probe:
    """Rocchio's feedback: move the query, and weigh up the places that tell good hits from bad."""
    good = [probe.tissue, *_seen_in(probe, liked)]
    bad = _seen_in(probe, unliked)
    tissue, telling = probe.tissue, np.ones_like(probe.tissue)
    if len(good) > 1:
        tissue = tissue + TOWARDS_LIKED * (np.mean(good[1:], 0) - probe.tissue)
    if bad:
        tissue = tissue + AWAY_FROM_UNLIKED * (np.mean(good, 0) - np.mean(bad, 0))
        gap, spread = (
            _smooth(x) for x in ((np.mean(good, 0) - np.mean(bad, 0)) ** 2, np.var(good, 0))
        )
        telling = ((gap + 0.003) / (spread + 0.003)).clip(0.3, 10)
    return replace(
        probe,
        tissue=tissue.astype(np.float32),
        weights=(probe.weights * telling).astype(np.float32),
    )


def _seen_in(probe: Probe, references: Sequence[Reference]) -> list[Floats]:
    """Return each stack's tissue on the probe's plane, and the probe's where it has none."""
    pictures = []
    for reference in references:
        if found := likeness(probe, reference):
            tissue, cover = render(found.points, reference.descriptors[found.rows])
            pictures.append(np.where(cover > 0.3, tissue, probe.tissue))
    return pictures


def _smooth(image: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 3))
