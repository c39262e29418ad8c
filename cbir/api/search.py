"""Searching an index for the slices that are most like a query."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Unpack

import cv2
import numpy as np

from cbir.api.hints import Hints
from cbir.api.hits import Hit, SearchResult
from cbir.api.index import IndexLike, open_index
from cbir.api.location import no_brain
from cbir.api.parameters import SearchOptions, SearchParameters
from cbir.archive.archive import Archive
from cbir.baselines import tissue
from cbir.core.arrays import Bools, Floats
from cbir.core.atlas_grid import SIDE, AtlasGrid
from cbir.core.errors import InputError, UsageError
from cbir.core.geometry import AXES, mirrored
from cbir.core.images import Slice
from cbir.core.options import Plane, split_options
from cbir.core.workers import Workers, each
from cbir.io.readers import PathLike, Scan, each_scan
from cbir.localisation.dense import Dense, placer
from cbir.matching.method import Features
from cbir.model.confidence import CONFIDENT_ABOVE
from cbir.retrieval import by_anatomy, by_counts, by_tissue
from cbir.retrieval.candidates import Candidates, Scored
from cbir.retrieval.correlation import Probe

RERANK_SHORTLIST = 20


def search(query: Scan, index: IndexLike, **options: Unpack[SearchOptions]) -> SearchResult:
    """Find the slices of other patients that are at a query's level and look most like it.

    A volume is represented by its slice `slice`, or else by the one through its middle.

    >>> [hit.volume for hit in search("slice.png", "archive", where="age > 60")]  # doctest: +SKIP
    """
    searcher = Searcher.of(index, options)
    first, *others = searcher.slices(query)
    if others:
        raise UsageError(f"{query} holds pictures of no one head: give slice=, or call search_all")
    return searcher.search(first)


def search_all(
    queries: PathLike | Iterable[Scan],
    index: IndexLike,
    *,
    cluster: Workers | None = None,
    **options: Unpack[SearchOptions],
) -> Iterator[SearchResult | InputError]:
    """Search for many queries in parallel, in order. A bad file yields its error.

    A folder of pictures that make no one head yields a result for each.
    """
    found = each(Searcher.of(index, options), each_scan(queries), cluster)
    return chain.from_iterable([item] if isinstance(item, InputError) else item for item in found)


@dataclass(frozen=True, eq=False)
class Searcher:
    """An index, hints and parameters, ready for any number of queries on any worker."""

    archive: Archive
    hints: Hints
    parameters: SearchParameters

    @classmethod
    def of(cls, index: IndexLike, options: SearchOptions) -> "Searcher":
        """Check the options."""
        hints, parameters = split_options(options, Hints, SearchParameters)
        archive = open_index(index).archive
        parameters.check(archive)
        return cls(archive, hints, parameters)

    def __call__(self, query: Scan) -> list[SearchResult]:
        """Read a query, and search for it."""
        return [self.search(image) for image in self.slices(query)]

    def slices(self, query: Scan) -> list[Slice]:
        """Return the slice that stands for a query, or every picture of a loose folder."""
        if isinstance(scan := self.hints.read(query), Slice):
            return [scan]
        opened = self.hints.open(scan, placer(self.archive.method), self.archive.planes)
        if opened.is_loose and self.hints.slice is None:
            return [opened.slice(number) for number in range(len(opened.stack))]
        return [opened.chosen()]

    def search(self, image: Slice) -> SearchResult:
        """Search for one slice."""
        method = self.archive.method
        planes = self.archive.planes
        is_dense = isinstance(method, Dense)
        if not is_dense:
            image = replace(image, plane=image.plane or min(planes, default="axial"))
        placed = placer(method).describe(image)
        if is_dense and not placed.placement:
            return SearchResult(image, reason=no_brain(image))

        poses = _atlas_poses(placed)
        probes = [self._probe(pose, placed) for pose in poses]
        result = SearchResult(image, plane=placed.plane)
        if placed.placement:
            level_mm = probes[0].frame.pose[AXES[placed.plane][2]] @ probes[0].centre
            sure = placed.placement.chance > CONFIDENT_ABOVE
            result = replace(result, level_mm=float(level_mm), confident=sure, atlas_pose=poses[0])
        if self.parameters.region and not any(probe.weights.any() for probe in probes):
            return replace(result, reason=f"it does not show the {self.parameters.region}")

        candidates = self._candidates(result)
        if not is_dense:
            region = probes[0] if self.parameters.region else None
            scored, sure = by_counts.rank(method.describe(image), region, candidates)
            result = replace(result, confident=sure)
        elif self.parameters.rank == "tissue":
            scored = self._by_tissue(placed, poses[0], probes[0], candidates)
        else:
            scored = self._by_anatomy(placed, probes, candidates)
        hits = self._reranked(self._hits(scored), result)[: self.parameters.top]
        return replace(result, hits=hits, reason=None if hits else self._why_none(placed.plane))

    def _why_none(self, plane: Plane) -> str:
        if plane not in self.archive.planes:
            return f"no patient is indexed in the {plane} plane"
        matching = "that meets the condition" if self.parameters.where else "to match it"
        return f"no other patient has a slice {matching} at this level"

    @property
    def _length(self) -> int:
        return max(self.parameters.top, RERANK_SHORTLIST if self.parameters.rerank else 0)

    def _probe(self, atlas_pose: Floats, placed: Features) -> Probe:
        probe = Probe.of(atlas_pose, placed.points, placed.descriptors)
        region = self.parameters.region
        if not region:
            return probe
        return probe.within(_region_mask(self.archive, region, probe.frame, placed.image))

    def _candidates(self, result: SearchResult) -> Candidates:
        assert result.plane
        own = self.archive.own_patients(result.image.origin, result.image.fingerprint)
        own.add(self.parameters.patient or "")
        without = () if self.parameters.own_patient else own
        candidates = Candidates.of(
            self.archive, result.plane, result.level_mm, self.parameters.where, without
        )
        candidates.allowed[self._marks(result.plane)[1]] = False
        return candidates

    def _marks(self, plane: Plane) -> tuple[list[int], list[int]]:
        entries = self.archive.entries
        liked, unliked = (
            [entries[name, plane] for name in names if (name, plane) in entries]
            for names in self.parameters.marks
        )
        return liked, unliked

    def _by_tissue(
        self, placed: Features, pose: Floats, probe: Probe, candidates: Candidates
    ) -> list[Scored]:
        query = tissue.of_slices([placed], [pose]).features[0]
        point = probe.frame.pose @ probe.centre
        reduction = by_tissue.parse_reduction(self.parameters.reduce)
        return by_tissue.rank(
            query, point, candidates, self.parameters.distance, reduction, self._marks(placed.plane)
        )

    def _by_anatomy(
        self, placed: Features, probes: list[Probe], candidates: Candidates
    ) -> list[Scored]:
        marks = [list(map(self.archive.reference, m)) for m in self._marks(placed.plane)]
        if any(marks):
            probes = [by_anatomy.refined(probe, *marks) for probe in probes]
        top = None if self.parameters.exhaustive else self._length
        return by_anatomy.with_copies(by_anatomy.rank(probes, candidates, top), placed, candidates)

    def _hits(self, scored: list[Scored]) -> list[Hit]:
        best: dict[object, Scored] = {}
        for found in sorted(scored, key=lambda found: -found.score):
            patient = self.archive.scan_of[found.entry].patient
            best.setdefault(found.entry if self.parameters.every_scan else patient, found)
        return [Hit.of(self.archive, *found) for found in list(best.values())[: self._length]]

    def _reranked(self, hits: list[Hit], result: SearchResult) -> list[Hit]:
        if not self.parameters.rerank:
            return hits
        from cbir.api.compare import rerank

        return rerank(result, hits, self.parameters.rerank)


def _atlas_poses(placed: Features) -> list[Floats]:
    """Return where a query may lie in the atlas: a sagittal one on either side, unless told."""
    if placed.atlas_pose is None:
        return []
    pose, side = placed.atlas_pose, placed.image.hemisphere
    if placed.plane != "sagittal" or side == "right":
        return [pose]
    return [mirrored(pose)] if side == "left" else [pose, mirrored(pose)]


def _region_mask(archive: Archive, region: str, frame: AtlasGrid, image: Slice) -> Bools:
    """Return the pixels of a frame in or just around a structure."""
    label_map, chosen, side = archive.region(region)
    if side and not (image.hemisphere if frame.plane == "sagittal" else image.side_known):
        cause = f"does not show which side is {side}: give --convention or --hemisphere"
        raise InputError(image.origin.label, cause)
    pixels = np.arange(SIDE, dtype=float)
    inside = np.isin(label_map.cut(frame.pose, pixels, pixels), chosen)
    return np.asarray(cv2.dilate(inside.view(np.uint8), np.ones((5, 5), np.uint8)), bool)
