"""Resampling a picture while keeping track of where its pixels came from."""

from dataclasses import dataclass

import cv2
import numpy as np

from cbir.core.arrays import Floats, Grey
from cbir.core.geometry import about, pixel_size_mm
from cbir.core.images import Slice


@dataclass(frozen=True, eq=False)
class View:
    """Pixels, and the 3x3 matrix from their (column, row, 1) to those of the original."""

    pixels: Grey
    to_original: Floats

    @classmethod
    def of(cls, pixels: Grey) -> "View":
        """Start from an original."""
        return cls(pixels, np.eye(3))

    @classmethod
    def upright(cls, image: Slice, pixel_mm: float = 1) -> "View":
        """Stand a slice upright, as far as is known, with square pixels if their size is known."""
        view = cls.of(image.pixels)
        if image.pixel_mm is not None:
            view = view.resized(image.pixel_mm / pixel_mm)
        return view.turned(image.to_upright)

    @property
    def size(self) -> Floats:
        """The number of columns and of rows."""
        return np.array(self.pixels.shape[::-1], float)

    def resized(self, factors: Floats) -> "View":
        """Enlarge columns and rows by about these factors, averaging where that shrinks."""
        size = np.rint(self.size * factors).clip(1)
        if (size == self.size).all():
            return self
        blend = cv2.INTER_AREA if (size <= self.size).all() else cv2.INTER_CUBIC
        pixels = cv2.resize(self.pixels, size.astype(int).tolist(), interpolation=blend)
        step = about(np.diag(self.size / size), (size - 1) / 2, (self.size - 1) / 2)
        return View(np.asarray(pixels, np.uint8), self.to_original @ step)

    def turned(self, permutation: Floats) -> "View":
        """Flip or transpose exactly, by a 2x2 signed permutation from old directions to new."""
        pixels = self.pixels if permutation[0, 0] else self.pixels.T
        across, down = permutation.sum(1).astype(int)
        pixels = np.ascontiguousarray(pixels[::down, ::across])
        step = about(permutation.T, (np.array(pixels.shape[::-1]) - 1) / 2, (self.size - 1) / 2)
        return View(pixels, self.to_original @ step)

    def drawn(self, to_original: Floats, side: int) -> Grey:
        """Draw a square picture, given the 3x3 from it to the original, averaging if it shrinks."""
        step = pixel_size_mm(np.linalg.solve(self.to_original, to_original)[:2]).min()
        view = self.resized(np.full(2, 1 / step)) if step > 1.5 else self
        return view.warped(np.linalg.solve(view.to_original, to_original), (side, side)).pixels

    def warped(self, to_old: Floats, size: tuple[int, int]) -> "View":
        """Draw a new picture, given the 3x3 matrix from its pixels to the present ones."""
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(self.pixels, to_old[:2], size, flags=flags)
        return View(np.asarray(pixels, np.uint8), self.to_original @ to_old)


def rotation(degrees: float) -> Floats:
    """Return the 2x2 matrix that turns a picture clockwise."""
    cosine = np.cos(np.radians(degrees))
    sine = np.sin(np.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]]).round(12)
