"""From the votes for each slice of a reference to its SNR series and its best slice."""

from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Floats

WINDOW_MM = 7.0
VOTE_WIDTH_MM = 3.0


@dataclass(frozen=True, eq=False)
class Series:
    """One value for each slice of a reference. Slices that were ruled out have NaN.

    `snr` is the series that is shown and whose peak is the answer: `raw_snr` after the moving
    average, if the method takes one.
    """

    votes: Floats
    raw_snr: Floats
    snr: Floats

    @property
    def best(self) -> int | None:
        """The slice at the peak, or None for a constant series. Ties go to the raw count."""
        if np.isnan(self.snr).all():
            return None
        return int(np.where(self.snr >= np.nanmax(self.snr) - 1e-9, self.votes, -np.inf).argmax())


def series(votes: Floats, heights_mm: Floats, window_mm: float = 0) -> Series:
    """Standardise votes over the slices at `heights_mm`, and average them over `window_mm`."""
    counted = ~np.isnan(votes)
    values = votes[counted]
    if not len(values) or values.min() == values.max():
        return Series(votes, *np.full((2, len(votes)), np.nan))
    raw = (votes - values.mean()) / values.std()
    smooth = raw.copy()
    if window_mm:
        smooth[counted] = moving_average(raw[counted], heights_mm[counted], window_mm)
    return Series(votes, raw, smooth)


def moving_average(values: Floats, heights_mm: Floats, window_mm: float) -> Floats:
    """Average each value with those of the slices that exist within half a window of it."""
    reach = window_mm / 2 - 1e-3
    first, end = (np.searchsorted(heights_mm, heights_mm + side * reach) for side in (-1, 1))
    totals = np.concatenate([[0], np.cumsum(values)])
    averaged: Floats = (totals[end] - totals[first]) / (end - first)
    return averaged


def level_votes(implied_mm: Floats, weights: Floats, heights_mm: Floats) -> Floats:
    """Let each match vote for the slices near the height that it implies."""
    votes = np.zeros(len(heights_mm))
    near = np.abs(heights_mm - implied_mm @ weights / weights.sum()) < 8 * VOTE_WIDTH_MM
    gaps = (heights_mm[near, None] - implied_mm).astype(np.float32)
    votes[near] = np.exp(gaps * gaps * np.float32(-0.5 / VOTE_WIDTH_MM**2)) @ weights
    return votes
