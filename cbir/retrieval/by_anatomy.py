"""The default ranking: a shortlist from the inverted lists, then full votes on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from cbir.archive.archive import Archive
from cbir.core.arrays import Floats
from cbir.core.atlas_grid import render
from cbir.localisation.votes import very_slice
from cbir.matching.method import Features
from cbir.matching.reference import Reference
from cbir.model import coarse as sketch
from cbir.model import ventricles
from cbir.retrieval.candidates import Candidates, Scored
from cbir.retrieval.correlation import Probe, likeness

SHORTLIST_LEAST, SHORTLIST_PER_HIT = 32, 3
SCANS_PER_PATIENT = 3  # that take up room on the shortlist
SKETCH_GAIN, SKETCH_BASE = 0.45, 0.06  # from a sketch's cosine to the folds of full votes
COPY_SUSPECTS = 3
TOWARDS_LIKED, AWAY_FROM_UNLIKED = 0.75, 0.5


def rank(probes: Sequence[Probe], candidates: Candidates, top: int | None) -> list[Scored]:
    """Score enough stacks to find the `top` best; with None, score all of them.

    A sagittal query of unknown side has a probe, and so a score, for each side.
    """
    archive, order = candidates.archive, candidates.entries
    wanted = len(order) if top is None else max(SHORTLIST_LEAST, SHORTLIST_PER_HIT * top)
    if len(order) > wanted:
        guesses = np.max([_guess_scores(probe, candidates) for probe in probes], 0)
        order = np.array(order)[np.argsort(-guesses, kind="stable")].tolist()
    found: list[list[tuple[int, int, float]]] = [[] for _ in probes]
    seen = Counter[str]()
    for entry in order:
        is_admitted = False
        for probe, rows in zip(probes, found, strict=True):
            like = likeness(probe, archive.reference(entry))
            if like and candidates.admits(entry, like.slice):
                rows.append((entry, like.slice, like.folds))
                is_admitted = True
        if is_admitted:
            seen[archive.scan_of[entry].patient] += 1
            wanted -= seen[archive.scan_of[entry].patient] <= SCANS_PER_PATIENT
        if wanted <= 0 and top is not None and len(seen) >= top:
            break
    return [
        s for probe, rows in zip(probes, found, strict=True) for s in _scored(probe, archive, rows)
    ]


def with_copies(scored: list[Scored], query: Features, candidates: Candidates) -> list[Scored]:
    """Where the query is a slice of one of the best stacks, answer with that very slice."""
    scored = sorted(scored, key=lambda found: -found.score)
    for rank, (entry, number, score) in enumerate(scored[:COPY_SUSPECTS]):
        copy = very_slice(query.descriptors, candidates.archive.reference(entry), number)
        if copy and candidates.admits(entry, copy[0]):
            scored[rank] = Scored(entry, copy[0], max(score, copy[1]))
    return scored


def sketched_folds(probe: Probe, candidates: Candidates) -> Floats:
    """Estimate from the inverted lists how alike the folds of each of the candidates are."""
    codes, lists, weights = sketch.of_query(probe.frame, probe.tissue - probe.usual, probe.weights)
    votes = candidates.archive.snapshot.tally(
        codes, lists, weights, sketch.RADIUS, candidates.allowed
    )
    cosines = votes[candidates.allowed] * (1 - sketch.LEAST_COSINE) / (weights.sum() + 1e-6)
    return np.asarray(cosines - np.median(cosines))


def _guess_scores(probe: Probe, candidates: Candidates) -> Floats:
    sizes_cm2 = candidates.archive.slices.ventricles_at(probe.frame.pose @ probe.centre)
    folds = SKETCH_GAIN * sketched_folds(probe, candidates) + SKETCH_BASE
    return probe.score(folds, sizes_cm2[candidates.allowed], len(candidates.archive.scan_of))


def _scored(probe: Probe, archive: Archive, rows: list[tuple[int, int, float]]) -> list[Scored]:
    sizes_cm2 = np.nan_to_num([archive.slices.value("ventricles_cm2", *row[:2]) for row in rows])
    scores = probe.score(
        np.array([row[2] for row in rows]), sizes_cm2, len(archive.scan_of)
    ).tolist()
    return [Scored(row[0], row[1], score) for row, score in zip(rows, scores, strict=True)]


def refined(probe: Probe, liked: Sequence[Reference], unliked: Sequence[Reference]) -> Probe:
    """Rocchio's feedback: move the query, and weigh up the places that tell good hits from bad."""
    good, bad = (_seen_in(probe, references) for references in (liked, unliked))
    tissue = moved(probe.tissue, [tissue for tissue, _ in good], [tissue for tissue, _ in bad])
    size_cm2, weights = probe.ventricles_cm2, probe.weights
    if size_cm2 is not None:
        size_cm2 = max(
            float(moved(size_cm2, [size for _, size in good], [size for _, size in bad])), 0
        )
    if bad:
        wanted = [probe.tissue, *(tissue for tissue, _ in good)]
        gap = _smooth((np.mean(wanted, 0) - np.mean([tissue for tissue, _ in bad], 0)) ** 2)
        weights = weights * ((gap + 0.003) / (_smooth(np.var(wanted, 0)) + 0.003)).clip(0.5, 2)
    return replace(probe, tissue=tissue, weights=weights, ventricles_cm2=size_cm2)


def moved(query: Any, liked: Sequence[Any] | Floats, unliked: Sequence[Any] | Floats) -> Any:
    """Move any value of a query towards the hits that were liked, and away from the others."""
    if len(liked):
        query = query + TOWARDS_LIKED * (np.mean(liked, 0) - query)
    return query + AWAY_FROM_UNLIKED * (query - np.mean(unliked, 0)) if len(unliked) else query


def _seen_in(probe: Probe, references: Sequence[Reference]) -> list[tuple[Floats, float]]:
    """Return the tissue of each stack on the probe's plane, and the size of its ventricles."""
    seen = []
    for reference in references:
        if found := likeness(probe, reference):
            tissue, cover = render(found.points, reference.descriptors[found.rows])
            size_cm2 = ventricles.area_cm2(reference.descriptors[reference.rows(found.slice)])
            seen.append((np.where(cover > 0.3, tissue, probe.tissue), size_cm2))
    return seen


def _smooth(image: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 3))
