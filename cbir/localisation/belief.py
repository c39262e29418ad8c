"""Where the level lies, given the pose's own error and the votes of the reference's slices.

The pose is a prior with heavy tails, and the votes are a likelihood. So votes that agree narrow the
peak, and votes for another level flatten or split it.
"""

from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Floats
from cbir.model.calibration import COVERAGE

OFFSETS_MM = np.arange(-40, 40.1, 0.25)
VOTE_NOISE = 0.08  # how far the right slice of a stranger falls short of the best, by chance
ERRORS_PER_SCALE = 2.92  # nine in ten draws from Student's t with 2 degrees of freedom are smaller


@dataclass(frozen=True, eq=False)
class Belief:
    """The probability of each of `OFFSETS_MM` from a pose."""

    chances: Floats

    @classmethod
    def of(cls, error_mm: float, offsets_mm: Floats, votes: Floats) -> "Belief":
        """Weigh the `votes` at some offsets against a pose that is within `error_mm`."""
        prior = (2 + (OFFSETS_MM * ERRORS_PER_SCALE / error_mm) ** 2) ** -1.5
        shortfall = np.interp(OFFSETS_MM, offsets_mm, votes.max() - votes) / VOTE_NOISE
        chances = prior * np.exp(-0.5 * shortfall**2)
        return cls(chances / chances.sum())

    @property
    def offset_mm(self) -> float:
        """The middle of the highest peak."""
        top = (self.chances - self.chances.max() / 2).clip(0)
        top *= np.abs(OFFSETS_MM - OFFSETS_MM[top.argmax()]) < 4
        return float(top @ OFFSETS_MM / top.sum())

    @property
    def error_mm(self) -> float:
        """The distance from that within which the level lies, nine times in ten."""
        distances = np.abs(OFFSETS_MM - self.offset_mm)
        order = distances.argsort()
        return float(np.interp(COVERAGE, self.chances[order].cumsum(), distances[order]))

    def at(self, offsets_mm: Floats) -> Floats:
        """Return the probability that each of some rising offsets is the nearest to the level."""
        ends = 2 * offsets_mm[[0, -1]] - offsets_mm[[1, -2]] if len(offsets_mm) > 1 else offsets_mm
        padded = np.r_[ends[0], offsets_mm, ends[-1]]
        below = self.chances.cumsum() - self.chances / 2
        return np.asarray(np.diff(np.interp((padded[1:] + padded[:-1]) / 2, OFFSETS_MM, below)))
