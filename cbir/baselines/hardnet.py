"""SIFT keypoints with HardNet descriptors, verified by epipolar geometry."""

import io
from pathlib import Path

import cv2
import numpy as np

from cbir.baselines.keypoints import KeypointMethod
from cbir.core.arrays import Array, Floats, Grey, Ints
from cbir.core.errors import CbirError, needs_extra, reading
from cbir.core.geometry import voxel_size_mm
from cbir.matching.method import Features
from cbir.matching.ratio import two_nearest
from cbir.matching.reference import Reference

with needs_extra("hardnet", "the method hardnet"):
    import kornia.feature
    import torch

MAX_KEYPOINTS = 8000
PATCH_PIXELS, PATCH_SPAN = 32, 6  # the span is in keypoint sizes
RATIO = 0.95
MIN_MATCHES = 8
RANSAC_MM = 0.75
BATCH = 256
PUBLISHED = "checkpoint_liberty_with_aug.pth"


class HardNet(KeypointMethod):
    """Runs the weights it is given, or the published ones if kornia has already fetched them."""

    name = "hardnet"
    metric = "l2"
    takes_weights = True

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None:
        weights = _published_weights() if weights is None else weights
        super().__init__(preprocess, weights)
        self._network = kornia.feature.HardNet(pretrained=False).eval()
        with reading("the HardNet weights"):
            saved = torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True)
            self._network.load_state_dict(saved.get("state_dict", saved))

    def detect(self, picture: Grey) -> tuple[Floats, Array]:
        """Cut an oriented patch at each SIFT keypoint, and describe it."""
        keypoints = cv2.SIFT.create(MAX_KEYPOINTS).detect(picture)
        if not keypoints:
            return np.zeros((0, 2)), np.zeros((0, 128), np.float32)
        found = torch.tensor([(*k.pt, k.size * PATCH_SPAN / 2, -k.angle) for k in keypoints])[None]
        frames = kornia.feature.laf_from_center_scale_ori(
            found[..., :2], found[..., 2, None, None], found[..., 3:]
        )
        image = torch.from_numpy(picture / np.float32(255))[None, None]
        with torch.inference_mode():
            patches = kornia.feature.extract_patches_from_pyramid(image, frames, PATCH_PIXELS)[0]
            descriptors = torch.cat([self._network(batch) for batch in torch.split(patches, BATCH)])
        return found[0, :, :2].double().numpy(), descriptors.numpy()

    def count(self, query: Features, reference: Reference) -> Ints:
        """Count the mutual matches in each slice that one fundamental matrix explains."""
        query_mm = query.points * (1 if query.image.pixel_mm is None else query.image.pixel_mm)
        pixel_mm = voxel_size_mm(reference.grid.affine)[:2]
        counts = np.zeros(len(reference.grid), np.int64)
        for number in range(len(counts)):
            rows = reference.rows(number)
            ours, theirs = _mutual_matches(query.descriptors, reference.descriptors[rows])
            if len(ours) >= MIN_MATCHES:
                counts[number] = _inliers(query_mm[ours], reference.points(rows)[theirs] * pixel_mm)
        return counts


def _published_weights() -> bytes:
    """Return the copy in torch's cache. cbir opens no connection that the user did not name."""
    path = Path(torch.hub.get_dir(), "checkpoints", PUBLISHED)
    if not path.is_file():
        raise CbirError(
            f"HardNet needs its published weights, {PUBLISHED}: name a copy with --weights, or "
            'fetch them once with python -c "import kornia; kornia.feature.HardNet(True)"'
        )
    return path.read_bytes()


def _mutual_matches(ours: Array, theirs: Array) -> tuple[Ints, Ints]:
    """Return the rows of the pairs that are each other's nearest and pass the test both ways."""
    if min(len(ours), len(theirs)) < MIN_MATCHES:
        return np.zeros(0, int), np.zeros(0, int)

    def passing(queries: Array, candidates: Array) -> Ints:
        distances, rows = two_nearest(queries, candidates, "l2")
        return np.where(distances[:, 0] < RATIO * distances[:, 1], rows[:, 0], -1)

    forth = passing(ours, theirs)
    back = passing(theirs, ours)
    mutual = np.flatnonzero((forth >= 0) & (back[forth] == np.arange(len(ours))))
    return mutual, forth[mutual]


def _inliers(ours: Floats, theirs: Floats) -> int:
    # Points that a mere shift explains fit any such matrix, and RANSAC then finds none.
    shifts = theirs - ours
    shifted = int((np.abs(shifts - np.median(shifts, 0)).max(1) < RANSAC_MM / 2).sum())
    matrix, inliers = cv2.findFundamentalMat(ours, theirs, cv2.FM_RANSAC, RANSAC_MM, 0.99)
    return max(shifted, 0 if matrix is None else int(inliers.sum()))
