"""AGAST corners with SIFT descriptors."""

from functools import cached_property

import cv2

from cbir.baselines.opencv import OpenCVMethod


class Agast(OpenCVMethod):
    """Many cheap corners."""

    name = "agast"
    metric = "l1"

    @cached_property
    def detector(self) -> cv2.Feature2D:
        """OpenCV's, with its defaults."""
        return cv2.xfeatures2d.AgastFeatureDetector.create()
