"""The default method: a learned descriptor every 8 mm, which states its atlas coordinates."""

from typing import Any, ClassVar

from cbir.core.errors import UsageError
from cbir.core.images import Slice
from cbir.core.options import Hemisphere
from cbir.localisation import votes
from cbir.matching.method import Features, Traits, Votes
from cbir.matching.reference import Reference
from cbir.model import coordinates
from cbir.model.model import load, shipped


class Dense:
    """Its weights are a whole Model, and its descriptors those that every index has."""

    name: ClassVar[str] = "dense"
    traits = Traits("anatomy", finds_pose=True, ranking="appearance", lacking=coordinates.NO_BRAIN)

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None:
        if preprocess.lower() not in ("", "none"):
            raise UsageError("the method dense takes no preprocessing: choose another --method")
        self.preprocess = ""
        self.model = shipped() if weights is None else load(weights)
        self.weights: bytes | None = self.model.content

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ("", self.weights)

    def describe(self, image: Slice) -> Features:
        """Find the slice's orientation, its descriptors and its pose in the atlas."""
        return coordinates.locate(self.model, image)

    def vote(self, query: Features, reference: Reference, hemisphere: Hemisphere | None) -> Votes:
        """Fit a pose to the matches, and let the reference's slices vote on its level."""
        return votes.vote(query, reference, hemisphere, self.model)
