"""Random fields, and pictures that are not brains."""

import cv2
import numpy as np

from cbir.core.arrays import Floats
from cbir.model.cells import CANVAS_PIXELS

_SIZE = (CANVAS_PIXELS, CANVAS_PIXELS)
_ROWS, _COLUMNS = np.indices(_SIZE, np.float32)


def smooth_noise(
    rng: np.random.Generator, knots: int, channels: int = 1, side: int = CANVAS_PIXELS
) -> Floats:
    """Return a canvas of noise of about unit spread, with `knots` bumps to a side."""
    coarse = rng.standard_normal((knots, knots, channels), np.float32)
    return np.asarray(cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC))


def blob(rng: np.random.Generator, centre: Floats, radius: float, roughness: float) -> Floats:
    """Return a soft mask of a ragged ellipse about a (column, row)."""
    width, height = radius * np.exp(rng.normal(0, 0.25, 2))
    distance = np.hypot((_COLUMNS - centre[0]) / width, (_ROWS - centre[1]) / height)
    distance += roughness * smooth_noise(rng, int(rng.integers(5, 20)))
    return np.asarray(np.clip((1 - distance) * radius, 0, 1), np.float32)


def not_a_brain(rng: np.random.Generator, head: Floats) -> Floats:
    """Return noise, a made-up body of nested organs, or `head` torn out of shape."""
    kind = rng.integers(4)
    if kind == 0:
        return np.clip(
            0.5 + rng.uniform(0.1, 0.6) * smooth_noise(rng, int(rng.integers(4, 90))), 0, 2
        )
    middle = np.full(2, CANVAS_PIXELS / 2)
    if kind == 1:
        shift = rng.uniform(10, 22) * smooth_noise(rng, int(rng.integers(5, 10)), channels=2)
        torn = cv2.remap(head, _COLUMNS + shift[..., 0], _ROWS + shift[..., 1], cv2.INTER_LINEAR)
        return np.asarray(torn)
    radius = rng.uniform(18, 65)
    body = blob(rng, middle, radius, rng.uniform(0, 0.08))
    image = np.full(_SIZE, rng.uniform(0.2, 1), np.float32)
    for _ in range(rng.integers(0, 14)):
        centre = middle + rng.normal(0, radius / 2.5, 2)
        organ = blob(rng, centre, radius * rng.uniform(0.08, 0.6), rng.uniform(0, 0.25))
        texture = rng.uniform(0, 0.3) * smooth_noise(rng, int(rng.integers(8, 60)))
        image += organ * (rng.uniform(0, 1.5) + texture - image)
    if rng.random() < 0.5:
        image = np.maximum(image, np.fliplr(image))
    skin = body - cv2.erode(body, np.ones((rng.integers(3, 12),) * 2))
    return np.asarray(np.clip(body * image + rng.uniform(-0.5, 1.5) * skin, 0, None), np.float32)
