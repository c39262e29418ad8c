"""What every method provides: it describes a slice, and its descriptors vote."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

from cbir.core.arrays import Array, Floats
from cbir.core.images import Slice
from cbir.core.options import Hemisphere, Plane
from cbir.matching.reference import Reference
from cbir.matching.series import Series
from cbir.model.confidence import IS_BRAIN, IS_WITHIN_5_MM, Evidence, chance
from cbir.registration.refinement import refined_pose
from cbir_indexes.flat import Kind


@dataclass(frozen=True, eq=False)
class Placement:
    """Where descriptors that know their place put a slice in the atlas.

    A sagittal slice is put in the right hemisphere. `weights` says how far each descriptor is to
    be trusted.
    """

    pose: Floats
    weights: Floats = field(repr=False)
    evidence: Evidence

    @cached_property
    def plausibility(self) -> float:
        """The probability that this is a brain, read the right way up."""
        return chance(IS_BRAIN, self.evidence)

    @cached_property
    def chance(self) -> float:
        """The probability that the level is within 5 mm."""
        return self.plausibility * chance(IS_WITHIN_5_MM, self.evidence)


@dataclass(frozen=True, eq=False)
class Features:
    """The (n, d) descriptors of a slice, at (n, 2) `points` in its own pixels."""

    image: Slice
    plane: Plane
    points: Floats = field(repr=False)
    descriptors: Array = field(repr=False)
    placement: Placement | None = None

    @cached_property
    def atlas_pose(self) -> Floats | None:
        """Halfway from the placement's pose to the nearest that fits the mean head's intensities.

        The two err about equally and for different reasons, so their mean beats both.
        """
        if self.placement is None:
            return None
        return (self.placement.pose + refined_pose(self.image.pixels, self.placement.pose)) / 2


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
