"""What every way of ranking provides."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from cbir.core.arrays import Floats
from cbir.core.parameters import SearchParameters
from cbir.model.appearance import VoteMap
from cbir.retrieval.candidates import Candidates
from cbir.retrieval.query import QuerySlice


class Match(NamedTuple):
    """A stack's best slice, its score from 0 to 1, and whether its level can be relied on."""

    entry: int
    slice: int
    score: float
    confident: bool


class Explanation(NamedTuple):
    """Where the votes for a hit fell: on the query, and on the hit."""

    query: VoteMap
    hit: VoteMap


class Scorer(Protocol):
    """Compares one slice of a query with the stacks of an index.

    Attributes:
        needs_pose: Whether a slice that is not located has no hits.
        weight: How much the slice has to say, beside the others of its scan. 0 for nothing.
        alike_above: The score below which a hit is not really alike, if that is calibrated.
    """

    needs_pose: ClassVar[bool]
    weight: float
    alike_above: float

    def __init__(
        self, query: QuerySlice, candidates: Candidates, parameters: SearchParameters
    ) -> None: ...

    def guesses(self, count: int) -> Floats:
        """Return a quick estimate for every entry, good enough to pick the best `count`."""
        ...

    def matches(self, entries: Sequence[int]) -> list[Match]:
        """Let descriptors vote. A stack with no admitted slice in reach has no match."""
        ...

    def explain(self, entry: int, number: int) -> Explanation | None:
        """Return the votes of a match, if they are of local descriptors."""
        ...
