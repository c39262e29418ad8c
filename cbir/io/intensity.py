"""From whatever numbers a file holds to 8-bit grey, so that one head always looks the same."""

import cv2
import numpy as np

from cbir.arrays import Array, Grey

WHITE_PERCENTILE = 99.5
BLACK_PERCENTILE = 0.1
SAMPLE_SIZE = 20_000


def to_grey(values: Array) -> Grey:
    """Window an array of any shape: its background to 0, its brightest tissue to 255.

    NaN and infinite values count as background, and a few extreme ones do not move the window.
    A constant array comes out black.
    """
    sample = _sample(values)
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample) or sample[0] == sample[-1]:
        return np.zeros(values.shape, np.uint8)
    black = float(sample[int(len(sample) * BLACK_PERCENTILE / 100)])
    # A z-scored brain lies on a background of exact zeros, which is then not its lowest value.
    zero_background = black < 0 and np.mean(sample == 0) > 0.25
    tissue = sample[sample != 0] if zero_background else sample[sample > black]
    white = float(tissue[int(len(tissue) * WHITE_PERCENTILE / 100)]) if len(tissue) else black + 1
    gain = 255 / (white - black or 1)
    if values.dtype == np.uint8 and values.ndim == 2:
        return np.asarray(cv2.addWeighted(values, gain, values, 0, -black * gain), np.uint8)
    scaled = np.subtract(values, black - 0.5 / gain, dtype=np.float32)
    scaled *= gain
    if values.dtype.kind == "f":
        scaled[~np.isfinite(scaled)] = 0
    if zero_background:
        scaled[values == 0] = 0
    return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def _sample(values: Array) -> Array:
    """Take a regular grid of values, centred so that no flip or transpose changes it much."""
    step = max(1, int((values.size / SAMPLE_SIZE) ** (1 / values.ndim)))
    grid = tuple(slice((length - 1) % step // 2, None, step) for length in values.shape)
    return values[grid].astype(np.float32).ravel()
