"""BRISK."""

from functools import cached_property

import cv2

from cbir.baselines.opencv import OpenCVMethod


class Brisk(OpenCVMethod):
    """Corners over several scales, with binary descriptors."""

    name = "brisk"
    metric = "hamming"

    @cached_property
    def detector(self) -> cv2.Feature2D:
        """OpenCV's, with its defaults."""
        return cv2.xfeatures2d.BRISK.create()
