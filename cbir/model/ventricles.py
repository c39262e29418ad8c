"""How much of the lateral and third ventricles a slice shows, by its descriptors."""

import numpy as np

from cbir.core.arrays import Floats
from cbir.matching.method import Features
from cbir.model import cells
from cbir.model.appearance import Appearance

CENTRE_MM, REACH_MM = np.array([0, -14, 14]), np.array([34, 48, 30])
TISSUE, FLUID = 0.85, 0.0  # a patch's mean when it holds no fluid, and nothing else
CELL_CM2 = 0.64


def zone(points: Floats) -> Floats:
    """Return 1 at (n, 3) atlas points where ventricles may reach, and 0 well away from there."""
    offsets = (points - CENTRE_MM) / REACH_MM
    squares = np.einsum("ij,ij->i", offsets, offsets)
    weights: Floats = np.exp(-np.square(squares * squares))
    return weights


def area_cm2(features: Features, seen: Appearance | None) -> float:
    """Return the area of fluid there, at the atlas's scale. What `seen` finds unusual is none."""
    descriptors = features.descriptors
    means = cells.anatomy_of(descriptors)[:, 0] / cells.PATCHES[0].sum()
    fluid = ((TISSUE - means) / (TISSUE - FLUID)).clip(0, 1)
    if seen:
        fluid *= 1 - seen.weights_near(features.points)
    return float(CELL_CM2 * zone(cells.coordinates_of(descriptors)) @ fluid)
