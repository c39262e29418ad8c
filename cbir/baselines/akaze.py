"""AKAZE."""

from functools import cached_property

import cv2

from cbir.baselines.opencv import OpenCVMethod


class Akaze(OpenCVMethod):
    """Blobs of a non-linear scale space, with binary descriptors."""

    name = "akaze"
    metric = "hamming"

    @cached_property
    def detector(self) -> cv2.Feature2D:
        """OpenCV's, with its defaults."""
        return cv2.xfeatures2d.AKAZE.create()
