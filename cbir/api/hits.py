"""The answer to "which slices of other patients are like this one?"."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cbir.api.location import Target
from cbir.archive.archive import Archive
from cbir.core.arrays import Floats
from cbir.core.images import Slice
from cbir.core.options import Plane


@dataclass(frozen=True, eq=False)
class Hit:
    """A slice of an indexed scan.

    Attributes:
        volume: The scan's name in the index.
        slice: Counted from 0 along the scan's own voxel axis; for DICOM, in order of position.
        score: From 0 to 1. It compares hits of one query, not of different queries.
        patient: Whose scan it is.
        file: The file that held the slice when it was indexed.
        metadata: The scan's row of the user's table.
        tissue: The share of each tissue class in the slice.
        measure: The value of the measure that the hits were reordered by, if any.
    """

    volume: str
    slice: int
    score: float
    patient: str
    file: str
    metadata: dict[str, str]
    tissue: dict[str, float]
    target: Target = field(repr=False)
    measure: float | None = None

    @classmethod
    def of(cls, archive: Archive, entry: int, number: int, score: float) -> "Hit":
        """Gather what an index knows of a slice."""
        scan = archive.scan_of[entry]
        return cls(
            volume=scan.name,
            slice=number,
            score=score,
            patient=scan.patient,
            file=archive.file_of(entry, number),
            metadata=dict(scan.metadata),
            tissue=archive.slices.shares(entry, number),
            target=Target(archive, entry),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the hit as `cbir search --json` prints it."""
        return {name: value for name, value in vars(self).items() if name != "target"}


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The hits of one query, best first. If there are none, `reason` says why.

    `confident` and `level_mm` are of the query's own place in the atlas: when that is unsure, the
    hits may be at the wrong level.
    """

    image: Slice = field(repr=False)
    hits: list[Hit] = field(default_factory=list)
    plane: Plane | None = None
    level_mm: float | None = None
    confident: bool = False
    reason: str | None = None
    atlas_pose: Floats | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, rank: int) -> Hit:
        return self.hits[rank]

    @property
    def side_known(self) -> bool:
        """If not, the sign of a sagittal level is assumed, and its hits are of either side."""
        return self.image.has_side(self.plane)

    @property
    def query(self) -> str:
        """The query's path, as given."""
        return self.image.origin.label

    def to_dict(self) -> dict[str, Any]:
        """Return what `cbir search --json` prints."""
        return {
            "query": self.query,
            "query_slice": self.image.number,
            **{
                name: getattr(self, name)
                for name in ("plane", "level_mm", "confident", "side_known", "reason")
            },
            "hits": [hit.to_dict() for hit in self.hits],
        }
