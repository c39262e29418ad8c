"""Refining the affine of a volume, or the pose of a slice, on mutual information."""

from functools import cache, reduce

import cv2
import numpy as np

from cbir.core.arrays import Bools, Floats, Grey
from cbir.core.brain import HIGHEST_MM, LOWEST_MM, brain_pixels, in_brain
from cbir.core.geometry import homogeneous, pixel_size_mm, through, transform, voxel_size_mm
from cbir.core.images import Volume
from cbir.data import MEAN_HEAD, TEMPLATE
from cbir.data.volumes import small_volume
from cbir.matching.information import interpolate, maximise

VOXEL_MM = 2.0
MARGIN_MM = 4  # around the brain: its edge says much of its size
QUICK, THOROUGH = (18_000, 12), (50_000, 20)  # points and steps, for a volume
SLICE_POINTS, SLICE_STEPS, SLICE_MARGIN = 1200, 3, 1.1
MAX_CHANGE_MM = 10.0  # on average: further than this, the search has lost its way
MIN_COVER = 0.4  # of the brain: a thinner slab does not hold twelve parameters


class Fixed:
    """A volume to register others to: its intensities at random points in and around its brain."""

    def __init__(self, voxels: Grey, affine: Floats, to_atlas: Floats) -> None:
        box = LOWEST_MM - MARGIN_MM, HIGHEST_MM + MARGIN_MM
        in_atlas = np.random.default_rng(0).uniform(*box, (2 * THOROUGH[0], 3))
        around = MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
        in_atlas = in_atlas[in_brain((in_atlas + around[:, None]).T).any(1)]
        points = transform(np.linalg.inv(to_atlas @ affine)[:3], in_atlas)
        points = points[_are_inside(points, voxels)]
        self._values = interpolate(voxels, points.T.astype(np.float32))[0]
        self._points = homogeneous(transform(affine[:3], points))

    def refine(
        self, moving: Volume, start: Floats, effort: tuple[int, int] = THOROUGH
    ) -> Floats | None:
        """Improve the 4x4 from a volume's RAS space to this one's, or return None if that fails."""
        count, steps = effort
        voxels, affine = coarse(moving)
        to_voxel = np.linalg.inv(start @ affine)[:3]
        points = self._points[:count]
        seen = _are_inside(points @ to_voxel.T, voxels)
        if seen.sum() < max(MIN_COVER * len(seen), 500):
            return None
        improved = maximise(points[seen].T, self._values[:count][seen], voxels, to_voxel, steps)
        change = (start @ affine)[:3, :3] @ (improved - to_voxel) @ points[::20].T
        if not np.linalg.norm(change, axis=0).mean() < MAX_CHANGE_MM:
            return None
        return np.linalg.inv(affine @ np.vstack([improved, [0, 0, 0, 1]]))


@cache
def atlas() -> Fixed:
    """Return the built-in atlas, ready to be registered to."""
    return Fixed(*small_volume(TEMPLATE), np.eye(4))


def refined(volume: Volume, to_atlas: Floats) -> Floats:
    """Return a quickly refined affine to the atlas, or the same one if it cannot be."""
    found = atlas().refine(volume, to_atlas, QUICK)
    return to_atlas if found is None else found


def refined_pose(pixels: Grey, atlas_pose: Floats) -> Floats:
    """Return the pose nearby at which a slice best fits the mean head, or the same if none does.

    The atlas is sharp everywhere, and would draw a slice to wherever its own landmarks lie. A mean
    under affines is sharp only where people agree, so it trusts just those edges.
    """
    points = brain_pixels(atlas_pose, np.array(pixels.shape[::-1], float))
    if points.shape[1] < 100:
        return atlas_pose
    points = points[
        :, np.linspace(0, points.shape[1] - 1, min(points.shape[1], SLICE_POINTS), dtype=int)
    ]
    points = SLICE_MARGIN * points + (1 - SLICE_MARGIN) * points.mean(1, keepdims=True)
    width = 2 * int(1.5 / pixel_size_mm(atlas_pose).mean()) + 1
    columns, rows = points.astype(np.float32)[:, None]
    values = cv2.remap(cv2.blur(pixels, (width, width)), columns, rows, cv2.INTER_LINEAR)[0]
    voxels, affine = small_volume(MEAN_HEAD)
    points = homogeneous(points.T).T
    found = through(
        affine,
        maximise(points, values, voxels, through(np.linalg.inv(affine), atlas_pose), SLICE_STEPS),
    )
    change_mm = np.linalg.norm((found - atlas_pose) @ points[:, ::20], axis=0).mean()
    return found if change_mm < MAX_CHANGE_MM else atlas_pose


def _are_inside(points: Floats, voxels: Grey) -> Bools:
    inside: Bools = ((points > 0) & (points < np.array(voxels.shape) - 1)).all(1)
    return inside


def coarse(volume: Volume) -> tuple[Grey, Floats]:
    """Average a volume down to about `VOXEL_MM`; return contiguous voxels and their affine."""
    volume = volume.evenly_spaced()
    voxels, affine = volume.voxels, volume.affine.copy()
    factors = (
        (1.1 * VOXEL_MM // voxel_size_mm(affine)).clip(1, np.array(voxels.shape) // 2).astype(int)
    )
    for axis in np.argsort(voxels.strides)[::-1]:
        if (factor := int(factors[axis])) > 1:
            end = voxels.shape[axis] // factor * factor
            parts = (
                voxels[(slice(None),) * axis + (slice(i, end, factor),)] for i in range(factor)
            )
            voxels = np.asarray(reduce(np.add, parts, np.uint16(0)) // factor, np.uint8)
            affine[:3, 3] += affine[:3, axis] * (factor - 1) / 2
            affine[:3, axis] *= factor
    return np.asfortranarray(voxels), affine
