"""How much of the lateral and third ventricles a slice shows, by its descriptors."""

import numpy as np

from cbir.core.arrays import Floats, Grey
from cbir.model import cells

CENTRE_MM, REACH_MM = np.array([0, -14, 14]), np.array([34, 48, 30])
TISSUE, FLUID = 0.85, 0.0  # a patch's mean when it holds no fluid, and nothing else
CELL_CM2 = 0.64
SLACK_CM2, SLACK_SHARE = 0.8, 0.35  # sizes this far apart are half as alike


def zone(points: Floats) -> Floats:
    """Return 1 at (n, 3) atlas points where ventricles may reach, and 0 well away from there."""
    offsets = (points - CENTRE_MM) / REACH_MM
    squares = np.einsum("ij,ij->i", offsets, offsets)
    weights: Floats = np.exp(-np.square(squares * squares))
    return weights


def area_cm2(descriptors: Grey) -> float:
    """Return the area of what is darker than tissue there, at the atlas's scale."""
    means = cells.anatomy_of(descriptors)[:, 0] / cells.PATCHES[0].sum()
    fluid = ((TISSUE - means) / (TISSUE - FLUID)).clip(0, 1)
    return float(CELL_CM2 * zone(cells.coordinates_of(descriptors)) @ fluid)


def alike(ours_cm2: float, theirs_cm2: Floats) -> Floats:
    """Return 1 for equal sizes, falling to 0."""
    gaps: Floats = (theirs_cm2 - ours_cm2) / (SLACK_CM2 + SLACK_SHARE * ours_cm2)
    return np.asarray(1 / (1 + gaps**2))
