"""ORB."""

from functools import cached_property

import cv2

from cbir.baselines.opencv import OpenCVMethod


class Orb(OpenCVMethod):
    """Oriented FAST corners, with binary descriptors."""

    name = "orb"
    metric = "hamming"

    @cached_property
    def detector(self) -> cv2.Feature2D:
        """OpenCV's, with its defaults."""
        return cv2.ORB.create()
