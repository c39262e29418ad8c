"""What every method provides: it describes a slice, and its descriptors vote."""

from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from cbir.arrays import Array, Floats
from cbir.io.scan import Slice
from cbir.matching.confidence import Evidence
from cbir.matching.reference import Reference
from cbir.matching.series import Series
from cbir.options import Hemisphere, Plane
from cbir_indexes.flat import Kind


@dataclass(frozen=True, eq=False)
class Placement:
    """Where descriptors that know their place put a slice in the atlas.

    A sagittal slice is put in the right hemisphere. `weights` says how far each descriptor is to
    be trusted, and `chance` is the probability that the level is within 5 mm.
    """

    pose: Floats
    weights: Floats = field(repr=False)
    evidence: Evidence
    chance: float


@dataclass(frozen=True, eq=False)
class Features:
    """The (n, d) descriptors of a slice, at (n, 2) `points` in its own pixels."""

    image: Slice
    plane: Plane
    points: Floats = field(repr=False)
    descriptors: Array = field(repr=False)
    placement: Placement | None = None


@dataclass(frozen=True, eq=False)
class Votes:
    """What a query's descriptors say of a reference.

    A method that finds a `pose`, in the reference's RAS space, also gives the (column, row, 1) of
    the query at which the level is read, its `centre`.
    """

    series: Series
    confident: bool
    pose: Floats | None = None
    centre: Floats | None = None


class Method(Protocol):
    """A way to describe and match slices. An index keeps its name, steps and weights."""

    name: ClassVar[str]
    preprocess: str
    weights: bytes | None

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None: ...

    @property
    def kind(self) -> Kind:
        """How its descriptors are stored."""
        ...

    def describe(self, image: Slice) -> Features:
        """Return a slice's descriptors: none, if there is nothing to describe."""
        ...

    def vote(self, query: Features, reference: Reference, hemisphere: Hemisphere | None) -> Votes:
        """Match a query's descriptors with a reference's, and let the matches vote."""
        ...
