"""What the survey's five OpenCV methods share."""

from abc import abstractmethod
from functools import cached_property

import cv2
import numpy as np

from cbir.baselines.keypoints import KeypointMethod
from cbir.core.arrays import Array, Floats, Grey


class OpenCVMethod(KeypointMethod):
    """A detector with its own binary descriptor or, if the metric is L1, with SIFT's."""

    @cached_property
    @abstractmethod
    def detector(self) -> cv2.Feature2D:
        """What finds the keypoints."""

    def detect(self, picture: Grey) -> tuple[Floats, Array]:
        """Run OpenCV. SIFT's values are whole numbers below 256, so bytes hold them exactly."""
        if self.metric == "hamming":
            extractor = self.detector
            keypoints, descriptors = extractor.detectAndCompute(picture, None)
        else:
            extractor = cv2.SIFT.create()
            keypoints, descriptors = extractor.compute(picture, self.detector.detect(picture))
        if not keypoints:
            return np.zeros((0, 2)), np.zeros((0, extractor.descriptorSize()), np.uint8)
        return np.asarray(cv2.KeyPoint.convert(keypoints), float), np.asarray(descriptors)
