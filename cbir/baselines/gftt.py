"""Good features to track (Shi and Tomasi) with SIFT descriptors."""

from functools import cached_property

import cv2

from cbir.baselines.opencv import OpenCVMethod


class Gftt(OpenCVMethod):
    """The survey's best method that needs no weights."""

    name = "gftt"
    metric = "l1"

    @cached_property
    def detector(self) -> cv2.Feature2D:
        """OpenCV's, with its defaults."""
        return cv2.GFTTDetector.create()
