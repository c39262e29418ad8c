"""Small JPEG copies of indexed slices, which stand in for scans that have moved."""

from collections.abc import Mapping

import cv2
import numpy as np

from cbir.core.arrays import Grey
from cbir.core.geometry import about
from cbir.core.images import Grid, Origin, Stack, Volume
from cbir.core.resampling import View

MAX_SIDE = 256
QUALITY = 80


def pack(pictures: Mapping[int, Grey], count: int) -> Grey:
    """Return the previews of some of `count` slices, end to end behind a table of offsets."""
    files = [_encode(pictures[number]) if number in pictures else b"" for number in range(count)]
    offsets = np.cumsum([8 * (count + 1), *map(len, files)], dtype="<i8")
    return np.frombuffer(b"".join([offsets.tobytes(), *files]), np.uint8)


def _encode(pixels: Grey) -> bytes:
    view = View.of(pixels)
    small = view.resized(np.minimum(MAX_SIDE / view.size, 1)).pixels
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


def view(packed: Grey, grid: Grid, number: int) -> View:
    """Return a preview as a view of its slice. A slice with none is black."""
    start, end = np.frombuffer(packed[8 * number : 8 * number + 16].tobytes(), "<i8")
    pixels = np.zeros((2, 2), np.uint8)
    if end > start:
        pixels = np.asarray(cv2.imdecode(packed[start:end], cv2.IMREAD_GRAYSCALE))
    size, full = np.array(pixels.shape[::-1]), np.array(grid.shape)
    return View(pixels, about(np.diag(full / size), (size - 1) / 2, (full - 1) / 2))


def pixels_of(packed: Grey, grid: Grid, number: int) -> Grey:
    """Return a preview at the size of its slice."""
    small = view(packed, grid, number).pixels
    return np.asarray(cv2.resize(small, grid.shape, interpolation=cv2.INTER_CUBIC), np.uint8)


def as_stack(pixels: Grey, grid: Grid, origin: Origin, side_known: bool) -> Stack:
    """Return (slices, rows, columns) pixels as a stack with a stored geometry."""
    positions = None if grid.is_even else grid.positions
    known = {"side_known": side_known, "positions": positions}
    return Stack(Volume(pixels.T, pixels.T, grid.affine, origin, **known), grid, pixels)  # type: ignore[arg-type]
