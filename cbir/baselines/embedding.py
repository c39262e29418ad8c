"""The base of methods that give one vector for a whole slice."""

from abc import ABC, abstractmethod

import numpy as np

from cbir.baselines.keypoints import KeypointMethod
from cbir.core.arrays import Array, Floats, Grey
from cbir.matching.method import Features, Traits
from cbir.matching.reference import Reference


class EmbeddingMethod(KeypointMethod, ABC):
    """A method of one function, `embed`. Slices are as alike as the cosine of their vectors."""

    metric = "l2"
    takes_weights = True
    traits = Traits(ranking="embedding", lacking="it is blank")

    @abstractmethod
    def embed(self, picture: Grey) -> Array:
        """Return the (d,) vector of an upright 1 mm picture."""

    def detect(self, picture: Grey) -> tuple[Floats, Array]:
        """Return that vector, of unit length, as the one descriptor of the middle of the slice."""
        vectors = np.asarray(self.embed(picture), np.float32).reshape(1, -1)
        length = np.linalg.norm(vectors)
        count = int(picture.any() and 0 < length < np.inf)
        return np.array([picture.shape[::-1]])[:count] / 2, vectors[:count] / length

    def count(self, query: Features, reference: Reference) -> Array:
        """Return the cosine with each slice of the reference; NaN for a blank one."""
        cosines = np.full(len(reference.grid), np.nan)
        if len(query.descriptors):
            cosines[reference.slices] = reference.descriptors @ query.descriptors[0]
        return cosines
