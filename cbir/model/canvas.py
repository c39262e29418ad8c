"""Putting a slice on the network's canvas: upright, at 2 mm, with the head in the middle."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.geometry import about, transform
from cbir.core.images import Slice
from cbir.core.outline import head_box
from cbir.core.resampling import View, rotation
from cbir.model.cells import CANVAS_PIXELS, CELL_PIXELS, PIXEL_MM

HEAD_SIZES_MM = (195, 150, 240, 115)  # tried in turn when the pixel size is unknown
THUMBNAIL_PIXELS = 160
# With the skull removed, a slice of the cerebellum or of a pole is not the middle of its head.
PART_MM, DROPS_MM = 135, (42, -22)
SMALL_HEAD = 1.18  # tried last when the pixel size is known
SQUEEZED = 1.4  # a head that is this much longer than wide may have pixels that are not square
CROWN_MM = 98  # from the top of the head to the middle of the canvas, at most
TURNS_DEG = (0, 180, 90, 270)
_MIDDLE = np.full(2, CANVAS_PIXELS / 2)
_SIZE = (CANVAS_PIXELS, CANVAS_PIXELS)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A guess at how a picture lies: its pixel size, and the 2x2 turn that stands it upright.

    Only a sagittal slice may be read `mirrored`: any other looks as plausible either way.
    """

    pixel_mm: Floats
    turn: Floats
    mirrored: bool = False
    drop_mm: float = 0  # how far below the middle of the canvas the head is drawn


class Resampler:
    """Draws one slice under any orientation hypothesis."""

    def __init__(self, image: Slice) -> None:
        self._image = image
        self._original = View.of(image.pixels)
        self._shrunk: dict[bytes, View] = {}
        pixel_mm = image.pixel_mm
        if pixel_mm is None:
            pixel_mm = np.full(2, PIXEL_MM * THUMBNAIL_PIXELS / image.size.max())
        thumbnail = self._at_canvas_scale(pixel_mm)
        box = head_box(thumbnail.pixels)
        self._box = None if box is None else transform(thumbnail.to_original[:2], box)

    def hypotheses(self) -> Iterator[Hypothesis]:
        """Yield the hypotheses that what is known of the slice allows, likeliest first."""
        image = self._image
        if self._box is None:
            return
        extent = self._box[1] - self._box[0] + 1
        sizes = [np.full(2, size_mm / extent.max()) for size_mm in HEAD_SIZES_MM]
        if image.pixel_mm is not None:
            sizes = [image.pixel_mm, image.pixel_mm * SMALL_HEAD]
        elif extent.max() > SQUEEZED * extent.min():
            sizes.append(HEAD_SIZES_MM[0] / extent)
        is_loose = image.axes is None
        turns = [(1, degrees) for degrees in (TURNS_DEG if is_loose else (0,))]
        if is_loose and image.plane in (None, "sagittal"):
            turns += [(-1, degrees) for degrees in TURNS_DEG]
        for pixel_mm in sizes:
            drops_mm = DROPS_MM if (extent * pixel_mm).max() < PART_MM else ()
            for mirror, degrees in turns:
                turn = np.diag([mirror, 1]) @ rotation(degrees) @ image.to_upright
                for drop_mm in (0, *drops_mm) if mirror > 0 else (0,):
                    yield Hypothesis(pixel_mm, turn, mirror < 0, drop_mm)

    def draw(self, guess: Hypothesis, centre: Floats | None = None) -> View:
        """Return the canvas around a pixel of the slice, by default the middle of the head."""
        shrunk = self._at_canvas_scale(guess.pixel_mm)
        to_upright = np.linalg.inv(shrunk.to_original @ about(guess.turn.T, *np.zeros((2, 2))))
        if centre is None:
            assert self._box is not None
            box = transform(to_upright[:2], self._box)
            middle = np.minimum(box.mean(0), [np.inf, box[:, 1].min() + CROWN_MM / PIXEL_MM])
            middle[1] -= guess.drop_mm / PIXEL_MM
        else:
            middle = transform(to_upright[:2], centre)
        # Whole cells from the middle of the picture: no blur, and one lattice for a whole stack.
        anchor = np.floor(guess.turn @ (shrunk.size - 1) / 2 + 1e-6)
        middle = anchor + np.rint((middle - anchor) / CELL_PIXELS + 1e-6) * CELL_PIXELS
        return shrunk.warped(about(guess.turn.T, _MIDDLE, guess.turn.T @ middle), _SIZE)

    def _at_canvas_scale(self, pixel_mm: Floats) -> View:
        key = pixel_mm.tobytes()
        if key not in self._shrunk:
            self._shrunk[key] = self._original.resized(pixel_mm / PIXEL_MM)
        return self._shrunk[key]
