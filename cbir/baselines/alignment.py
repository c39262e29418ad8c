"""Aligning one picture with another by mutual information: globally, then elastically."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import RBFInterpolator
from scipy.optimize import minimize

from cbir.baselines.measures import Pair, binned, information
from cbir.core.arrays import Bools, Floats, Grey
from cbir.core.geometry import about
from cbir.core.resampling import View

SEARCH_BINS = 32
LEVER = 60  # pixels from the middle at which a change of the linear part equals one of the shift
WINDOW, WINDOW_STEP, MAX_SHIFT = 24, 8, 6  # pixels
WINDOW_BINS = 10
MIN_INFORMATION, MIN_PEAK = 0.35, 0.1  # bits, for a window to become a marker
SMOOTHING = 300.0
MIN_MARKERS = 6


def globally(fixed: Grey, mask: Bools, moving: View, start: Floats) -> Floats:
    """Improve the 3x3 from the fixed pixels to the moving view's, by a simplex search."""
    middle, matrix = np.argwhere(mask).mean(0)[::-1], start
    for shrink, step in ((3, 4.0), (2, 1.0)):
        small = View.of(fixed).resized(np.full(2, 1 / shrink))
        inside = View.of(mask.view(np.uint8)).resized(np.full(2, 1 / shrink)).pixels > 0
        blurred = View(
            np.asarray(cv2.GaussianBlur(moving.pixels, (0, 0), shrink / 3), np.uint8), np.eye(3)
        )

        def changed(change: Floats, matrix: Floats = matrix) -> Floats:
            return matrix @ about(
                np.eye(2) + change[2:].reshape(2, 2) / LEVER, middle, middle + change[:2]
            )

        def cost(
            change: Floats, small: View = small, inside: Bools = inside, blurred: View = blurred
        ) -> float:
            moved = blurred.warped(changed(change) @ small.to_original, inside.shape[::-1])
            return -Pair(small.pixels, moved.pixels, inside, SEARCH_BINS).measure("mi")

        options = {
            "initial_simplex": np.vstack([np.zeros(6), step * np.eye(6)]),
            "xatol": step / 20,
            "maxfev": 400,
        }
        matrix = changed(minimize(cost, np.zeros(6), method="Nelder-Mead", options=options).x)
    return matrix


def elastically(fixed: Grey, mask: Bools, moved: Grey) -> tuple[Floats, int]:
    """Return the (rows, columns, 2) shift from each fixed pixel to its match in `moved`.

    Windows whose best shift stands out become markers, which are counted too, and a thin-plate
    spline spreads their shifts. With too few markers there is no shift.
    """
    markers, shifts = _markers(fixed, mask, moved)
    if len(markers) < MIN_MARKERS or np.linalg.matrix_rank(markers - markers[0]) < 2:
        return np.zeros((*fixed.shape, 2), np.float32), len(markers)
    spline = RBFInterpolator(markers, shifts, smoothing=SMOOTHING)
    kept = np.linalg.norm(spline(markers) - shifts, axis=1) < MAX_SHIFT / 3
    if kept.sum() >= 3 * MIN_MARKERS:
        spline = RBFInterpolator(markers[kept], shifts[kept], smoothing=SMOOTHING)
    coarse = View.of(fixed).resized(np.full(2, 0.25))
    nodes = (
        np.indices(coarse.pixels.shape)[::-1].reshape(2, -1).T @ coarse.to_original[:2, :2]
        + coarse.to_original[:2, 2]
    )
    field = (
        spline(nodes)
        .clip(-MAX_SHIFT, MAX_SHIFT)
        .reshape(*coarse.pixels.shape, 2)
        .astype(np.float32)
    )
    return np.asarray(cv2.resize(field, fixed.shape[::-1], interpolation=cv2.INTER_CUBIC)), len(
        markers
    )


def _markers(fixed: Grey, mask: Bools, moved: Grey) -> tuple[Floats, Floats]:
    """Return the (column, row) of each window that passes, and its best shift."""
    size, span = (WINDOW, WINDOW), 2 * MAX_SHIFT + 1
    if min(fixed.shape) < WINDOW:
        return np.zeros((0, 2)), np.zeros((0, 2))
    filled = sliding_window_view(mask, size)[::WINDOW_STEP, ::WINDOW_STEP].mean((2, 3)) > 0.5
    rows, columns = np.array(np.nonzero(filled)) * WINDOW_STEP
    ours = sliding_window_view(_levels(fixed, mask), size)[rows, columns]
    ours = (np.arange(len(rows))[:, None, None] * WINDOW_BINS + ours) * WINDOW_BINS
    theirs = sliding_window_view(np.pad(_levels(moved, mask), MAX_SHIFT, "edge"), size)
    scores = np.empty((len(rows), span, span))
    for y, x in np.ndindex(span, span):
        joint = np.bincount(
            (ours + theirs[rows + y, columns + x]).ravel(), minlength=len(rows) * WINDOW_BINS**2
        )
        scores[:, y, x] = information(joint.reshape(-1, WINDOW_BINS, WINDOW_BINS))
    flat = scores.reshape(len(rows), span * span)
    best = flat.max(1, keepdims=True)
    passes = (best[:, 0] > MIN_INFORMATION) & (best[:, 0] - np.median(flat, 1) > MIN_PEAK)
    near_peak = np.exp((flat - best) / (0.04 * best + 1e-6))  # its centroid is finer than a pixel
    shifts = (
        near_peak
        @ (np.indices((span, span))[::-1].reshape(2, -1).T - MAX_SHIFT)
        / near_peak.sum(1, keepdims=True)
    )
    return (np.column_stack([columns, rows]) + (WINDOW - 1) / 2)[passes], shifts[passes]


def _levels(picture: Grey, mask: Bools) -> Grey:
    """Bin by rank, so that a few bins resolve the tissues of any contrast."""
    ranks = np.cumsum(np.bincount(picture[mask], minlength=256)) / mask.sum()
    return binned((255 * ranks).astype(np.uint8), WINDOW_BINS).astype(np.uint8)[picture]
