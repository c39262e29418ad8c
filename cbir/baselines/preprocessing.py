"""The survey's preprocessing steps, on an upright slice with 1 mm pixels.

The survey names them and does not say how they were done. None of these uses the learned model,
so the methods that they serve stay a fair baseline.
"""

from dataclasses import replace

import cv2
import numpy as np

from cbir.core.errors import UsageError
from cbir.core.geometry import about
from cbir.core.options import Plane
from cbir.core.outline import head_mask
from cbir.core.resampling import View, rotation

MAX_TURN_DEG = 30
HEAD_SIZE_MM = 160  # the side of a square as large as a head's widest axial slice
MAX_ENLARGEMENT = 2.0
SCALP_MM, BRIDGE_MM = 8, 4


def normalise(steps: str) -> str:
    """Check a combination of steps, and spell it in the order in which they are applied."""
    letters = "" if steps.lower() == "none" else steps.lower()
    if set(letters) - set("rsbe"):
        raise UsageError(
            f"preprocessing must be 'none' or letters out of r, s, b, e, not {steps!r}"
        )
    return "".join(step for step in "rbse" if step in letters)


def apply(view: View, steps: str, plane: Plane) -> View:
    """Apply the steps, given as `normalise` spells them."""
    for step in steps:
        if not (head := head_mask(view.pixels)).any():
            break
        if step == "r" and plane != "sagittal":
            view = _turned_upright(view, head)
        elif step == "b":
            view = _without_skull(view, head)
        elif step == "s":
            factor = min(HEAD_SIZE_MM / np.sqrt(head.sum()), MAX_ENLARGEMENT)
            view = view.resized(np.full(2, factor))
        elif step == "e":
            pixels = np.zeros_like(view.pixels)
            pixels[head > 0] = cv2.equalizeHist(view.pixels[head > 0]).ravel()
            view = replace(view, pixels=pixels)
    return view


def _turned_upright(view: View, head: np.ndarray) -> View:
    """Turn the slice so that it is most like its mirror image, which no sagittal one is."""
    middle = np.argwhere(head).mean(0)[::-1]
    smooth = replace(view, pixels=np.asarray(cv2.GaussianBlur(view.pixels, (0, 0), 2), np.uint8))

    def asymmetry(degrees: int) -> float:
        small = smooth.warped(about(3 * rotation(degrees), np.full(2, 39.5), middle), (80, 80))
        return cv2.norm(small.pixels, cv2.flip(small.pixels, 1))

    turn = min(sorted(range(-MAX_TURN_DEG, MAX_TURN_DEG + 1), key=abs), key=asymmetry)
    rows, columns = view.pixels.shape
    return view.warped(about(rotation(turn), middle, middle), (columns, rows))


def _without_skull(view: View, head: np.ndarray) -> View:
    """Keep the tissue that lies below the scalp and stays large when thin bridges are cut."""
    depth = cv2.distanceTransform(np.pad(head, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    smooth = cv2.GaussianBlur(view.pixels, (0, 0), 1)
    tissue = (smooth > 0.6 * np.median(smooth[depth >= depth.max() / 2])) & (depth > SCALP_MM)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * BRIDGE_MM + 1,) * 2)
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(cv2.erode(tissue.view(np.uint8), disc))
    areas = np.asarray(stats)[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    core = (areas > areas.max() / 5)[np.asarray(pieces, int)].view(np.uint8)
    brain = cv2.erode(cv2.dilate(core, disc, iterations=3), disc, iterations=2)
    return replace(
        view, pixels=view.pixels * head_mask(np.asarray(brain, np.uint8) * np.uint8(255))
    )
