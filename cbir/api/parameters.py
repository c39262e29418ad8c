"""What a user may ask of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from cbir.api.hints import HintOptions
from cbir.api.hits import Hit
from cbir.archive.archive import Archive
from cbir.core.errors import UsageError
from cbir.core.options import DISTANCES, MEASURES, RANKINGS, check_choice, unknown_name
from cbir.localisation.dense import Dense
from cbir.retrieval import by_tissue


class SearchOptions(HintOptions, total=False):
    """The keywords of `search`: those of `Hints` and of `SearchParameters`."""

    top: int
    where: str | None
    region: str | None
    like: Sequence[str | Hit]
    unlike: Sequence[str | Hit]
    patient: str | None
    own_patient: bool
    every_scan: bool
    exhaustive: bool
    rank: str
    distance: str
    reduce: str | None
    rerank: str | None


@dataclass(frozen=True)
class SearchParameters:
    """What a search is to return.

    Attributes:
        top: How many hits.
        where: A condition on metadata and tissue features, as in `age > 60 and csf_share > 0.2`.
        region: Only this structure of the query votes.
        like: Earlier hits, or the names of their volumes, of which more are wanted.
        unlike: Those of which fewer are wanted. They are left out.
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
    like: Sequence[str | Hit] = ()
    unlike: Sequence[str | Hit] = ()
    patient: str | None = None
    own_patient: bool = False
    every_scan: bool = False
    exhaustive: bool = False
    rank: str = "anatomy"
    distance: str = "manhattan"
    reduce: str | None = None
    rerank: str | None = None

    @property
    def marks(self) -> tuple[list[str], list[str]]:
        """The names of the volumes that are liked, and of those that are not."""
        return _names(self.like), _names(self.unlike)

    def check(self, archive: Archive) -> None:
        """Refuse what cannot work, before any query is read."""
        check_choice("rank", self.rank, RANKINGS)
        check_choice("distance", self.distance, DISTANCES)
        check_choice("rerank", self.rerank, MEASURES)
        if self.top < 1:
            raise UsageError(f"top must be at least 1, not {self.top}")
        if self.rank != "tissue" and (
            by_tissue.parse_reduction(self.reduce) or self.distance != SearchParameters.distance
        ):
            raise UsageError("--distance and --reduce go with --rank tissue")
        if self.reduce and self.distance == "bhattacharyya":
            raise UsageError("--reduce does not go with bhattacharyya, which compares four shares")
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
        for name in chain(*self.marks):
            archive.scan(name)
        if self.where:
            archive.slices_where(self.where)
        if self.region:
            archive.region(self.region)


def _names(marks: str | Hit | Sequence[str | Hit]) -> list[str]:
    given = [marks] if isinstance(marks, str | Hit) else marks
    return [mark.volume if isinstance(mark, Hit) else mark for mark in given]
