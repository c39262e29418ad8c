"""How far an answer may be trusted. `benchmarks/calibrate.py` fits the models on `valid`."""

import math
from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
    """What one reading of a picture by the dense method shows of its own quality."""

    log_cells: float  # how many cells it takes for brain
    doubt: float  # the network's own, averaged over them
    log_spread: float  # how far they lie from one plane through the atlas
    misfit: float  # 1 - Dice of them and the atlas's brain on that plane


# Logistic models: an intercept, then a weight for each field of `Evidence`.
IS_BRAIN = (-0.77, 1.88, -2.65, -3.73, -1.39)
IS_WITHIN_5_MM = (1.88, 1.75, -5.33, -3.49, -0.93)
LOCATED_ABOVE = 0.6
CONFIDENT_ABOVE = 0.85

PEAK_MARGIN = 1.4  # the least at which under 1% of answers are confident and 10 mm out


def chance(model: tuple[float, ...], evidence: Evidence) -> float:
    """Return the probability that one of the two models gives."""
    return 0.5 + 0.5 * math.tanh(float(np.dot(model, (1, *evidence))) / 2)


def peak_threshold(slices: int) -> float:
    """Return the SNR above which a count method is confident, for a series of this length.

    The highest of n values of pure noise grows as sqrt(2 ln n).
    """
    return PEAK_MARGIN * math.sqrt(2 * math.log(max(slices, 2)))
