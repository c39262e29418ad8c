"""Robust affine fits from points of a slice or a stack to the 3-D points that they match."""

from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Floats

AGREEMENT_MM = 5.0  # a match this far from the fit has half its weight
ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """A (3, d + 1) matrix, each match's (n, 3) miss, and its weight after the fit."""

    matrix: Floats
    residuals: Floats
    weights: Floats

    @property
    def spread_mm(self) -> float:
        """The weighted root mean square of the misses."""
        squares = np.einsum("ij,ij->i", self.residuals, self.residuals)
        return float(np.sqrt(squares @ self.weights / self.weights.sum()))


def fit_affine(
    source: Floats,
    target: Floats,
    weights: Floats,
    prior: Floats | None = None,
    stiffness: float = 1e-3,
) -> Fit:
    """Fit (n, d) points to (n, 3) ones by least squares, reweighted so that outliers fade.

    Along a direction in which the variance of `source` is not well above `stiffness`, as across a
    single slice, the linear part falls back on the (3, d) `prior`, by default zero.
    """
    dimensions = source.shape[1]
    middle = source.mean(0)
    design = np.ones((len(source), dimensions + 1))
    design[:, :-1] = source - middle
    expected = np.zeros((dimensions + 1, 3))
    if prior is not None:
        expected[:-1] = prior.T
    ridge = np.diag([stiffness] * dimensions + [0])
    fitted_weights = weights
    for _ in range(ROUNDS):
        weighted = design.T * (fitted_weights / fitted_weights.sum())
        solution = np.linalg.solve(weighted @ design + ridge, weighted @ target + ridge @ expected)
        residuals = target - design @ solution
        misfit = 1 + np.einsum("ij,ij->i", residuals, residuals) / AGREEMENT_MM**2
        fitted_weights = weights / (misfit * np.sqrt(misfit))
    solution[-1] -= middle @ solution[:-1]
    return Fit(solution.T, residuals, fitted_weights)


def sides(heights_mm: Floats, distances_mm: Floats, scale: float) -> Floats:
    """Tell on which side of the midline each sagittal slice of a stack lies: -1 or 1.

    A slice shows only its distance from the midline. Over `heights_mm`, which rise to the right,
    these distances make a V whose arms have the slope `scale`; its tip is the midline.
    """
    tips = np.concatenate([heights_mm - distances_mm / scale, heights_mm + distances_mm / scale])
    misses = np.abs(scale * np.abs(heights_mm - tips[:, None]) - distances_mm)
    return np.where(heights_mm < tips[np.minimum(misses, 10).sum(1).argmin()], -1.0, 1.0)
