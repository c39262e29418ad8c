"""Small JPEG copies of indexed slices, so that hits can be shown when their scans have moved."""

import cv2
import numpy as np

from cbir.core.geometry import about
from cbir.core.images import Slice
from cbir.core.resampling import View

MAX_SIDE = 256
QUALITY = 80


def encode(image: Slice) -> bytes:
    """Return the preview of a slice, whose pixels lie as the slice's do."""
    view = View.of(image.pixels).resized(np.minimum(MAX_SIDE / image.size, 1))
    return cv2.imencode(".jpg", view.pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


def decode(content: bytes, shape: tuple[int, int]) -> View:
    """Return a preview as a view of its slice of (columns, rows). A slice with none is black."""
    pixels = np.zeros((2, 2), np.uint8)
    if content:
        pixels = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE))
    size = np.array(pixels.shape[::-1])
    full = np.array(shape)
    return View(pixels, about(np.diag(full / size), (size - 1) / 2, (full - 1) / 2))
