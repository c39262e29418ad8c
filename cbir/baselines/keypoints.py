"""The base of the methods that detect keypoints and count matches, as the survey's do."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from cbir.baselines import preprocessing
from cbir.core.arrays import Array, Floats, Grey
from cbir.core.errors import UsageError
from cbir.core.geometry import transform
from cbir.core.images import Slice
from cbir.core.options import Hemisphere
from cbir.core.resampling import View
from cbir.matching.method import Features, Votes
from cbir.matching.ratio import Metric, ratio_counts
from cbir.matching.reference import Reference
from cbir.matching.series import WINDOW_MM, series

MIN_SIDE = 16  # pixels; OpenCV's pyramids fail on less
SAME_PICTURE_SHARE, SAME_PICTURE_COUNT = 0.5, 4
PEAK_MARGIN = 1.4  # the least at which under 1% of answers are confident and 10 mm out


def peak_threshold(slices: int) -> float:
    """Return the SNR above which a count is confident, for a series of this length.

    The highest of n values of pure noise grows as sqrt(2 ln n).
    """
    return PEAK_MARGIN * math.sqrt(2 * math.log(max(slices, 2)))


class KeypointMethod(ABC):
    """A method made of one function, `detect`, with the survey's ratio test and smoothing.

    Descriptors of an `l2` method are stored as floats; the others must be bytes.
    """

    name: ClassVar[str]
    metric: ClassVar[Metric]
    takes_weights: ClassVar[bool] = False

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None:
        if weights is not None and not self.takes_weights:
            raise UsageError(f"the method {self.name} takes no weights")
        self.preprocess = preprocessing.normalise(preprocess)
        self.weights = weights

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.preprocess, self.weights)

    @abstractmethod
    def detect(self, picture: Grey) -> tuple[Floats, Array]:
        """Return the (n, 2) positions and (n, d) descriptors in an upright 1 mm picture."""

    def describe(self, image: Slice) -> Features:
        """Describe a slice. Unless it says otherwise it is taken as axial, upright and 1 mm."""
        plane = image.plane or "axial"
        view = preprocessing.apply(View.upright(image), self.preprocess, plane)
        padding = [(0, max(MIN_SIDE - length, 0)) for length in view.pixels.shape]
        points, descriptors = self.detect(np.pad(view.pixels, padding))
        stored = np.ascontiguousarray(descriptors, np.float32 if self.metric == "l2" else np.uint8)
        return Features(image, plane, transform(view.to_original[:2], points), stored)

    def count(self, query: Features, reference: Reference) -> Array:
        """Return the number of matches in each slice of the reference."""
        return ratio_counts(query.descriptors, reference.descriptors, reference.starts, self.metric)

    def vote(self, query: Features, reference: Reference, hemisphere: Hemisphere | None) -> Votes:
        """Turn the counts into a smoothed SNR series."""
        eligible = reference.eligible(hemisphere)
        counts = np.where(eligible, self.count(query, reference), np.nan)
        # When most of the query matches one slice, it is that slice: smoothing could only move it.
        enough = max(SAME_PICTURE_SHARE * len(query.points), SAME_PICTURE_COUNT)
        window_mm = 0 if (counts >= enough).any() else WINDOW_MM
        found = series(counts, reference.heights_mm, window_mm)
        peak = 0 if found.best is None else found.snr[found.best]
        return Votes(found, confident=bool(peak > peak_threshold(int(eligible.sum()))))
