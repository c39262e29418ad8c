"""What every method provides: it describes a slice, and its descriptors vote."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, Protocol

from cbir.core.arrays import Array, Floats
from cbir.core.images import Slice
from cbir.core.options import Hemisphere, Plane
from cbir.matching.reference import Reference
from cbir.matching.series import Series

CONFIDENT_WITHIN_MM = 6.0


@dataclass(frozen=True, eq=False)
class Placement:
    """Where descriptors that state their atlas coordinates put a slice.

    Attributes:
        pose: The plane through those coordinates. A sagittal one is in the right hemisphere.
        weights: How far each descriptor is to be trusted.
        evidence: What the next two were read from.
        plausibility: The probability that this is a brain, read the right way up.
        error_mm: The distance within which the true level lies, nine times in ten.
    """

    pose: Floats
    weights: Floats = field(repr=False)
    evidence: tuple[float, ...]
    plausibility: float
    error_mm: float

    @property
    def confident(self) -> bool:
        """Whether the level can be relied on."""
        return self.error_mm <= CONFIDENT_WITHIN_MM

    @property
    def merit(self) -> float:
        """From 0 to 1, for choosing among readings. Half is lost at three times that limit."""
        return self.plausibility / (1 + (self.error_mm / (3 * CONFIDENT_WITHIN_MM)) ** 2)


@dataclass(frozen=True, eq=False)
class Features:
    """The (n, d) descriptors of a slice, at (n, 2) `points` in its own pixels.

    `atlas_pose` is the placement's pose after it has been refined on the slice's intensities.
    """

    image: Slice
    plane: Plane
    points: Floats = field(repr=False)
    descriptors: Array = field(repr=False)
    placement: Placement | None = None
    atlas_pose: Floats | None = None


@dataclass(frozen=True, eq=False)
class Votes:
    """What a query's descriptors say of a reference.

    A method that finds a `pose`, in the reference's RAS space, also gives the (column, row, 1) of
    the query at which the level is read, its `centre`, and the level's `error_mm`.
    """

    series: Series
    confident: bool
    pose: Floats | None = None
    centre: Floats | None = None
    error_mm: float | None = None


@dataclass(frozen=True)
class Traits:
    """What a method provides. Callers ask this, and never test for a class.

    Attributes:
        vectors: The set of an index that holds its descriptors.
        finds_pose: Whether it finds the plane and the pose of a slice, and so of a whole stack.
        ranking: The scorer that ranks an index of it, unless the user names another.
        lacking: What a slice lacks, if it has no descriptors.
    """

    vectors: str = "method"
    finds_pose: bool = False
    ranking: Literal["appearance", "counts", "embedding"] = "counts"
    lacking: str = "it has no keypoints"


class Method(Protocol):
    """A way to describe and match slices. An index keeps its name, steps and weights.

    It may declare `traits`, a `Traits`, if those are not the usual ones.
    """

    name: ClassVar[str]
    preprocess: str
    weights: bytes | None

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None: ...

    def describe(self, image: Slice) -> Features:
        """Return a slice's descriptors, bytes or float32: none, if there is nothing to describe."""
        ...

    def vote(self, query: Features, reference: Reference, hemisphere: Hemisphere | None) -> Votes:
        """Match a query's descriptors with a reference's, and let the matches vote."""
        ...


def traits(method: Method | type[Method]) -> Traits:
    """Return what a method provides."""
    return getattr(method, "traits", Traits())
