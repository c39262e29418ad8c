"""From whatever numbers a file holds to 8-bit grey, so that one head always looks the same."""

import cv2
import numpy as np

from cbir.core.arrays import Array, Grey

WHITE_PERCENTILE = 99.5
BLACK_PERCENTILE = 0.1
SAMPLE_SIZE = 12_000
PADDING_GAP = 0.25  # of the range of the other values
LABEL_MAP_SAMENESS = 0.5
BACKGROUND_SHARE = 0.25
CHUNK_VALUES = 1 << 21  # scaled at a time


def to_grey(values: Array) -> Grey:
    """Window an array of any shape: its background to 0, its brightest tissue to 255.

    NaN, infinite values and padding count as background, and a few extreme values do not move the
    window. A constant array comes out black.
    """
    sample = _sample(values)
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample) or sample[0] == sample[-1]:
        return np.zeros(values.shape, np.uint8)
    sample = _without_padding(sample)
    black = float(sample[int(len(sample) * BLACK_PERCENTILE / 100)])
    background = _constant_background(values, sample, black)
    tissue = sample[sample > black] if background is None else sample[sample != background]
    white = float(tissue[int(len(tissue) * WHITE_PERCENTILE / 100)]) if len(tissue) else black + 1
    gain = 255 / (white - black or 1)
    if values.dtype == np.uint8 and values.ndim == 2:
        return np.asarray(cv2.addWeighted(values, gain, values, 0, -black * gain), np.uint8)
    grey = np.empty_like(values, np.uint8)
    axis, parts = np.abs(values.strides).argmax(), values.size // CHUNK_VALUES + 1
    for part, out in zip(*(np.array_split(a, parts, axis) for a in (values, grey)), strict=True):
        with np.errstate(all="ignore"):
            scaled = np.subtract(part, black - 0.5 / gain, dtype=np.float32)
            scaled *= gain
        if values.dtype.kind == "f":
            scaled[~np.isfinite(scaled)] = 0
        out[...] = scaled.clip(0, 255, out=scaled)
    if background is not None:
        is_background = values == values.dtype.type(background)
        if background and values.dtype.kind != "f":  # some tissue has that whole number too
            rows = np.ascontiguousarray(is_background).reshape(-1, values.shape[-1]).view(np.uint8)
            is_background = cv2.morphologyEx(rows, cv2.MORPH_OPEN, np.ones((3, 3))) > 0
        grey[is_background.reshape(values.shape)] = 0
    return grey


def _constant_background(values: Array, ordered: Array, black: float) -> float | None:
    """Return the value around a stripped brain, if z-scoring has lifted it above the darkest."""
    if black < 0 and np.mean(ordered == 0) > BACKGROUND_SHARE:
        return 0
    corner = float(values.flat[0])
    is_lifted = corner - black > 0.1 * (float(ordered[-len(ordered) // 200]) - black)
    is_common = np.mean(ordered == np.float32(corner)) > BACKGROUND_SHARE
    return corner if values.ndim == 3 and is_lifted and is_common else None


def unwrapped(values: Array) -> Array:
    """Undo the saving of unsigned values as signed ones, which turns the brightest negative."""
    if values.dtype.kind != "i" or values.dtype.itemsize > 2:
        return values
    sample, edge = _sample(values), 0.9 * np.iinfo(values.dtype).max
    if sample.min() > -edge or sample.max() < edge:
        return values
    unsigned = values.astype(f"u{values.dtype.itemsize}")
    jumps = [np.abs(np.diff(a[::2, ::2].astype(np.int32))).sum() for a in (unsigned, values)]
    return unsigned if jumps[0] < 0.95 * jumps[1] else values


def _without_padding(ordered: Array) -> Array:
    """Raise a negative filler, such as -32768 outside the field of view, to the true background."""
    rest = ordered[np.searchsorted(ordered, ordered[0], "right") :]
    is_padded = ordered[0] < 0 < PADDING_GAP * (rest[-1] - rest[0]) < rest[0] - ordered[0]
    return ordered.clip(min(rest[0], 0)) if is_padded else ordered


def _sample(values: Array) -> Array:
    """Take a grid of values that is the same however the array is flipped or transposed."""
    step = max(1, int((values.size / SAMPLE_SIZE) ** (1 / values.ndim)))
    halves = (np.arange((length - 1) // 2, -1, -step) for length in values.shape)
    axes = (
        np.r_[half, length - 1 - half] for half, length in zip(halves, values.shape, strict=True)
    )
    for axis, indices in enumerate(axes):
        values = values[(slice(None),) * axis + (indices,)]
    return values.astype(np.float32).ravel()


def is_label_map(grey: Grey) -> bool:
    """Tell a mask or a label map from a scan: nearly all of its voxels equal their neighbours.

    So do those of a scan enlarged by repeating voxels, but not across every gap between rows.
    """
    middle = np.moveaxis(grey, np.argmin(grey.shape), 0)[:: max(1, min(grey.shape) // 12)]
    if np.count_nonzero(np.bincount(middle[:, ::2, ::2].ravel())) <= 2:
        return True
    filled = (middle[:, 1:] > 0) & (middle[:, :-1] > 0)
    equal = (filled & (middle[:, 1:] == middle[:, :-1])).sum((0, 2))
    count = filled.sum((0, 2))
    busy = count > count.max() / 4
    return bool(busy.any() and np.percentile(equal[busy] / count[busy], 5) > LABEL_MAP_SAMENESS)
