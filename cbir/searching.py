"""Searching an index for the slices that are most like a query."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import cv2
import numpy as np

from cbir.anatomy import labels
from cbir.archive.archive import Archive
from cbir.arrays import Bools, Floats
from cbir.errors import InputError, UsageError
from cbir.features.dense import Dense, placer
from cbir.features.method import Features
from cbir.geometry import AXES, mirrored
from cbir.hits import Hit, SearchResult
from cbir.index import IndexLike, open_index
from cbir.io.readers import Scan, each_scan
from cbir.io.scan import Slice, Volume
from cbir.location import NO_BRAIN, Target
from cbir.matching.confidence import CONFIDENT_ABOVE
from cbir.options import (
    DISTANCES,
    MEASURES,
    RANKINGS,
    Plane,
    check_choice,
    split_options,
    unknown_name,
)
from cbir.parallel import Workers, each
from cbir.query import HintOptions, Hints
from cbir.similarity import by_anatomy, by_tissue, tissue
from cbir.similarity.candidates import Candidates, Scored
from cbir.similarity.frame import SIDE, Frame
from cbir.similarity.likeness import Probe

RERANK_SHORTLIST = 20


class SearchOptions(HintOptions, total=False):
    """The keywords of `search`: those of `Hints` and of `Wishes`."""

    top: int
    where: str | None
    region: str | None
    like: Sequence[str]
    unlike: Sequence[str]
    patient: str | None
    own_patient: bool
    every_scan: bool
    exhaustive: bool
    rank: str
    distance: str
    reduce: str | None
    rerank: str | None


@dataclass(frozen=True)
class Wishes:
    """What a search is to return.

    Attributes:
        top: How many hits.
        where: A condition on metadata and tissue features, as in `age > 60 and csf_share > 0.2`.
        region: Only this structure of the query votes.
        like: Volumes, among earlier hits, of which more are wanted.
        unlike: Volumes of which fewer are wanted. They are left out.
        patient: Whose the query is, when its file does not say.
        own_patient: Let the query's own patient be a hit.
        every_scan: A hit for each scan, not one for each patient.
        exhaustive: Let every scan vote, with no shortlist.
        rank: `anatomy`, or `tissue` for the stored features.
        distance: Between tissue features.
        reduce: `pca:N` or `random:N`, applied to tissue features.
        rerank: Align the best hits with the query, and reorder them by this measure.
    """

    top: int = 10
    where: str | None = None
    region: str | None = None
    like: Sequence[str] = ()
    unlike: Sequence[str] = ()
    patient: str | None = None
    own_patient: bool = False
    every_scan: bool = False
    exhaustive: bool = False
    rank: str = "anatomy"
    distance: str = "manhattan"
    reduce: str | None = None
    rerank: str | None = None

    def check(self, archive: Archive) -> None:
        """Refuse what cannot work, before any query is read."""
        check_choice("rank", self.rank, RANKINGS)
        check_choice("distance", self.distance, DISTANCES)
        check_choice("rerank", self.rerank, MEASURES)
        if self.top < 1:
            raise UsageError(f"top must be at least 1, not {self.top}")
        if self.rank != "tissue" and (
            by_tissue.parse_reduction(self.reduce) or self.distance != Wishes.distance
        ):
            raise UsageError("--distance and --reduce go with --rank tissue")
        if self.rank == "tissue" and self.region:
            raise UsageError(
                "--region goes with --rank anatomy: tissue features are of whole slices"
            )
        if archive.method_name != Dense.name and (
            self.like or self.unlike or self.rank == "tissue"
        ):
            raise UsageError("feedback and --rank tissue need an index of the default method")
        if self.patient not in (None, *archive.entries_of_patient):
            raise unknown_name(
                "the index has no patient", str(self.patient), archive.entries_of_patient
            )
        for name in (*self.like, *self.unlike):
            archive.scan(name)
        if self.where:
            archive.slices_where(self.where)
        if self.region:
            labels.built_in().find(self.region)


def search(query: Scan, index: IndexLike, **options: Unpack[SearchOptions]) -> SearchResult:
    """Find the slices of other patients that are at a query's level and look most like it.

    A volume is represented by its slice `slice`, or else by the one through its middle.

    >>> [hit.volume for hit in search("slice.png", "archive", where="age > 60")]  # doctest: +SKIP
    """
    return Searcher.of(index, options)(query)


def search_all(
    queries: Iterable[Scan],
    index: IndexLike,
    *,
    cluster: Workers | None = None,
    **options: Unpack[SearchOptions],
) -> Iterator[SearchResult | InputError]:
    """Search for many queries in parallel, in order. A bad file yields its error."""
    return each(Searcher.of(index, options), each_scan(queries), cluster)


@dataclass(frozen=True, eq=False)
class Searcher:
    """An index, hints and wishes, ready for any number of queries on any worker."""

    archive: Archive
    hints: Hints
    wishes: Wishes

    @classmethod
    def of(cls, index: IndexLike, options: SearchOptions) -> "Searcher":
        """Check the options."""
        hints, wishes = split_options(options, Hints, Wishes)
        marks = {
            key: [v] for key in ("like", "unlike") if isinstance(v := getattr(wishes, key), str)
        }
        archive, wishes = open_index(index).archive, replace(wishes, **marks)
        wishes.check(archive)
        return cls(archive, hints, wishes)

    def __call__(self, query: Scan) -> SearchResult:
        """Read a query, and search for it."""
        method, image = self.archive.method, self.hints.read(query)
        planes = self.archive.planes
        if isinstance(image, Volume):
            image = self.hints.for_planes(planes, image).slice_of(image, placer(method))
        placed = placer(method).describe(image)
        if isinstance(method, Dense) and not placed.placement:
            return SearchResult(image, reason=NO_BRAIN)
        if not isinstance(method, Dense):
            image = replace(image, plane=image.plane or min(planes, default="axial"))
        features = placed if isinstance(method, Dense) else method.describe(image)
        poses = _atlas_poses(placed) if placed.plane == features.plane else []
        probes = [self._probe(pose, placed) for pose in poses]
        result = SearchResult(image, plane=features.plane)
        if placed.placement and probes:
            level_mm = probes[0].frame.pose[AXES[placed.plane][2]] @ probes[0].centre
            sure = placed.placement.chance > CONFIDENT_ABOVE
            result = replace(result, level_mm=float(level_mm), confident=sure, atlas_pose=poses[0])
        if self.wishes.region and not any(probe.weights.any() for probe in probes):
            return replace(result, reason=f"it does not show the {self.wishes.region}")

        candidates = self._candidates(result)
        if not isinstance(method, Dense):
            scored, sure = self._by_counts(features, probes, candidates)
            result = replace(result, confident=sure)
        elif self.wishes.rank == "tissue":
            scored = self._by_tissue(placed, poses[0], probes[0], candidates)
        else:
            marks = [list(map(self.archive.reference, m)) for m in self._marks(features.plane)]
            probes = [by_anatomy.refined(p, *marks) for p in probes] if any(marks) else probes
            scored = by_anatomy.rank(
                probes, candidates, None if self.wishes.exhaustive else self._length
            )
            scored = by_anatomy.with_copies(scored, placed, candidates)
        hits = self._reranked(self._hits(scored), result)[: self.wishes.top]
        reason = None if hits else f"no other patient has a matching {features.plane} slice"
        return replace(result, hits=hits, reason=reason)

    @property
    def _length(self) -> int:
        return max(self.wishes.top, RERANK_SHORTLIST if self.wishes.rerank else 0)

    def _probe(self, atlas_pose: Floats, placed: Features) -> Probe:
        probe = Probe.of(atlas_pose, placed.points, placed.descriptors)
        region = self.wishes.region
        return probe.within(_region_mask(region, probe.frame, placed.image)) if region else probe

    def _candidates(self, result: SearchResult) -> Candidates:
        assert result.plane
        own = self.archive.own_patients(result.image.origin, result.image.fingerprint) | {
            self.wishes.patient or ""
        }
        without = () if self.wishes.own_patient else own
        candidates = Candidates.of(
            self.archive, result.plane, result.level_mm, self.wishes.where, without
        )
        candidates.allowed[self._marks(result.plane)[1]] = False
        return candidates

    def _marks(self, plane: Plane) -> tuple[list[int], list[int]]:
        entries = self.archive.entries
        liked, unliked = (
            [entries[name, plane] for name in names if (name, plane) in entries]
            for names in (self.wishes.like, self.wishes.unlike)
        )
        return liked, unliked

    def _by_tissue(
        self, placed: Features, pose: Floats, probe: Probe, candidates: Candidates
    ) -> list[Scored]:
        query, point = (
            tissue.of_slices([placed], [pose]).features[0],
            probe.frame.pose @ probe.centre,
        )
        reduction = by_tissue.parse_reduction(self.wishes.reduce)
        return by_tissue.rank(
            query, point, candidates, self.wishes.distance, reduction, self._marks(placed.plane)
        )

    def _by_counts(
        self, query: Features, probes: list[Probe], candidates: Candidates
    ) -> tuple[list[Scored], bool]:
        """Score each stack by the share of the query's descriptors that match around its peak."""
        if self.wishes.region:
            column, row = (
                probes[0].frame.from_slice(query.points).round().clip(0, SIDE - 1).astype(int).T
            )
            inside = probes[0].weights[row, column] > 0
            query = replace(
                query, points=query.points[inside], descriptors=query.descriptors[inside]
            )
        scored, sure = [], []
        for entry in candidates.entries:
            votes = self.archive.method.vote(
                query, self.archive.reference(entry), query.image.hemisphere
            )
            series = votes.series
            if series.best is not None and candidates.admits(entry, series.best):
                count = np.nanmean(series.votes) + np.nanstd(series.votes) * series.snr[series.best]
                scored.append(Scored(entry, series.best, float(count / len(query.points))))
                sure.append(votes.confident)
        return scored, 2 * sum(sure) > len(sure)

    def _hits(self, scored: list[Scored]) -> list[Hit]:
        archive, best = self.archive, dict[object, Scored]()
        for found in sorted(scored, key=lambda found: -found.score):
            best.setdefault(
                found.entry if self.wishes.every_scan else archive.scan_of[found.entry].patient,
                found,
            )
        hits = []
        for entry, number, score in list(best.values())[: self._length]:
            scan, file, shares = (
                archive.scan_of[entry],
                archive.file_of(entry, number),
                archive.slices.shares(entry, number),
            )
            hits.append(
                Hit(
                    scan.name,
                    number,
                    score,
                    scan.patient,
                    file,
                    dict(scan.metadata),
                    shares,
                    Target(archive, entry),
                )
            )
        return hits

    def _reranked(self, hits: list[Hit], result: SearchResult) -> list[Hit]:
        if not self.wishes.rerank:
            return hits
        from cbir.similarity.comparison import rerank

        return rerank(result, hits, self.wishes.rerank)


def _atlas_poses(placed: Features) -> list[Floats]:
    """Return where a query may lie in the atlas: a sagittal one on either side, unless told."""
    if placed.atlas_pose is None:
        return []
    pose, side = placed.atlas_pose, placed.image.hemisphere
    if placed.plane != "sagittal" or side == "right":
        return [pose]
    return [mirrored(pose)] if side == "left" else [pose, mirrored(pose)]


def _region_mask(region: str, frame: Frame, image: Slice) -> Bools:
    """Return the pixels of a frame in or just around a structure."""
    chosen, side = labels.built_in().find(region)
    if side and not (image.hemisphere if frame.plane == "sagittal" else image.side_known):
        cause = f"does not show which side is {side}: give --convention or --hemisphere"
        raise InputError(image.origin.label, cause)
    pixels = np.arange(SIDE, dtype=float)
    inside = np.isin(labels.built_in().cut(frame.pose, pixels, pixels), chosen)
    return np.asarray(cv2.dilate(inside.view(np.uint8), np.ones((5, 5), np.uint8)), bool)
