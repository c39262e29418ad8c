"""Finding the head in a picture, among noise, lettering and borders."""

import cv2
import numpy as np

from cbir.core.arrays import Floats, Grey

MIN_SHARE = 0.15  # of the largest piece's area, for another piece to count
MIN_FILL = 0.12  # of its box: a border's is less
_SQUARE = np.ones((3, 3), np.uint8)


def foreground(pixels: Grey) -> Grey:
    """Return 1 where a picture with pixels of about 2 mm is brighter than its background."""
    smooth = cv2.blur(pixels, (3, 3))
    split, _ = cv2.threshold(smooth, 0, 1, cv2.THRESH_OTSU)
    _, mask = cv2.threshold(smooth, 0.6 * split, 1, cv2.THRESH_BINARY)
    return np.asarray(mask, np.uint8)


def head_box(pixels: Grey) -> Floats | None:
    """Return the first and the last (column, row) of the head, or None if the picture is blank."""
    solid = cv2.morphologyEx(foreground(pixels), cv2.MORPH_OPEN, _SQUARE, iterations=2)
    pieces = np.asarray(cv2.connectedComponentsWithStats(solid)[2])[1:]
    pieces = pieces[pieces[:, 4] > MIN_FILL * pieces[:, 2] * pieces[:, 3]]
    if not len(pieces):
        return None
    pieces = pieces[pieces[:, 4] >= MIN_SHARE * pieces[:, 4].max()]
    return np.array([pieces[:, :2].min(0), (pieces[:, :2] + pieces[:, 2:4]).max(0) - 1], float)


def head_mask(pixels: Grey) -> Grey:
    """Return 1 inside the outline of the head."""
    outlines, _ = cv2.findContours(foreground(pixels), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(outline) for outline in outlines]
    large = [o for o, area in zip(outlines, areas, strict=True) if area >= MIN_SHARE * max(areas)]
    return np.asarray(
        cv2.drawContours(np.zeros_like(pixels), large, -1, (1,), cv2.FILLED), np.uint8
    )
