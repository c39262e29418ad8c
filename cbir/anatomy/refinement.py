"""Refining an affine between two volumes on their mutual information.

Every indexed scan goes through this, so it has some tens of milliseconds, a tenth of what
SimpleITK takes. It can be that quick because it starts a few millimetres from the answer, where
Fisher scoring converges in a dozen steps.
"""

from functools import cache

import numpy as np

from cbir.anatomy.mask import HIGHEST_MM, LOWEST_MM, in_brain
from cbir.arrays import Floats, Grey, Ints
from cbir.data import ATLAS
from cbir.geometry import homogeneous, transform, voxel_size_mm
from cbir.io.readers import read_volume
from cbir.io.scan import Volume

VOXEL_MM = 2.0
BINS = 32
MARGIN_MM = 4  # around the brain: its edge says much of its size
QUICK, THOROUGH = (18_000, 12), (50_000, 20)  # points and steps
STRIDE, MOMENTUM = 2.5, 0.5  # noise makes Fisher's steps too short
MAX_CHANGE_MM = 10.0  # on average: further than this, the search has lost its way
MIN_COVER = 0.4  # of the brain: a thinner slab does not hold twelve parameters

_SMOOTHING = np.exp(-0.5 * np.subtract.outer(np.arange(BINS), np.arange(BINS)) ** 2 / 0.8**2)


class Fixed:
    """A volume to register others to: its intensities at random points of its brain."""

    def __init__(self, volume: Volume, to_atlas: Floats) -> None:
        voxels, affine = _coarse(volume)
        box = LOWEST_MM - MARGIN_MM, HIGHEST_MM + MARGIN_MM
        in_atlas = np.random.default_rng(0).uniform(*box, (3 * THOROUGH[0], 3))
        around = MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
        in_atlas = in_atlas[in_brain((in_atlas + around[:, None]).T).any(1)]
        points = transform(np.linalg.inv(to_atlas @ affine)[:3], in_atlas)
        points = points[((points > 0) & (points < np.array(voxels.shape) - 1)).all(1)]
        values = _interpolate(voxels, points.T.astype(np.float32))[0]
        self._bins = (values * (BINS / (values.max(initial=0) + 1))).astype(np.intp)
        self._points = transform(affine[:3], points)

    def refine(
        self, moving: Volume, start: Floats, effort: tuple[int, int] = THOROUGH
    ) -> Floats | None:
        """Improve the 4x4 from a volume's RAS space to this one's, or return None if that fails."""
        (count, steps), (voxels, affine) = effort, _coarse(moving)
        to_voxel = np.linalg.inv(start @ affine)[:3]
        points = homogeneous(self._points[:count])
        seen = ((points @ to_voxel.T > 0) & (points @ to_voxel.T < np.array(voxels.shape) - 1)).all(
            1
        )
        if seen.sum() < max(MIN_COVER * len(seen), 500):
            return None
        points, bins = np.ascontiguousarray(points[seen].T, np.float32), self._bins[:count][seen]
        step = np.zeros((3, 4))
        for _ in range(steps):
            values, slopes = _interpolate(voxels, to_voxel.astype(np.float32) @ points)
            scores = (
                ((slopes * _pull(bins, values))[:, None] * points).reshape(12, -1).astype(float)
            )
            newton = np.linalg.lstsq(scores @ scores.T, scores.sum(1))[0].reshape(3, 4)
            step = MOMENTUM * step + STRIDE * newton
            to_voxel = to_voxel + step
        found = np.linalg.inv(affine @ np.vstack([to_voxel, [0, 0, 0, 1]]))
        change_mm = np.linalg.norm(
            (start @ np.linalg.inv(found) - np.eye(4)) @ points, axis=0
        ).mean()
        return found if change_mm < MAX_CHANGE_MM else None


@cache
def atlas() -> tuple[Volume, Fixed]:
    """Return the built-in atlas, and it ready to be registered to."""
    volume = read_volume(ATLAS)
    return volume, Fixed(volume, np.eye(4))


def refined(volume: Volume, to_atlas: Floats) -> Floats:
    """Return a quickly refined affine to the atlas, or the same one if it cannot be."""
    found = atlas()[1].refine(volume, to_atlas, QUICK)
    return to_atlas if found is None else found


def _pull(bins: Ints, values: Floats) -> Floats:
    """Return how much a brighter moving value would raise each point's log p(fixed | moving)."""
    scaled = np.minimum(
        values * np.float32((BINS - 1) / (values.mean() + 3 * values.std() + 1e-3)), BINS - 1.001
    )
    lower = scaled.astype(np.intp)
    cells, share = bins * BINS + lower, scaled - lower
    joint = np.bincount(cells, 1 - share, BINS**2) + np.bincount(cells + 1, share, BINS**2)
    joint = _SMOOTHING @ joint.reshape(BINS, BINS) @ _SMOOTHING + 1
    slopes = np.diff(np.log(joint / joint.sum(0)), axis=1, append=0) * (
        scaled.mean() / (values.mean() + 1e-3)
    )
    return slopes.astype(np.float32).ravel()[cells]


def _interpolate(voxels: Grey, points: Floats) -> tuple[Floats, Floats]:
    """Return the trilinear values at (3, n) voxel coordinates, and their (3, n) gradients."""
    points = points.clip(0, np.array(voxels.shape, np.float32)[:, None] - np.float32(1.001))
    corner = points.astype(np.intp)
    x, y, z = points - corner.astype(np.float32)
    strides = np.array(voxels.strides)
    offsets = np.tensordot(strides, np.indices((2, 2, 2)), 1)[..., None]
    cube = voxels.ravel("K")[strides @ corner + offsets].astype(np.float32)
    along_x = cube[1] - cube[0]
    square = cube[0] + x * along_x
    along_y, along_x = square[1] - square[0], along_x[0] + y * (along_x[1] - along_x[0])
    line = square[0] + y * along_y
    along_x, along_y = (pair[0] + z * (pair[1] - pair[0]) for pair in (along_x, along_y))
    return line[0] + z * (line[1] - line[0]), np.array([along_x, along_y, line[1] - line[0]])


def _coarse(volume: Volume) -> tuple[Grey, Floats]:
    """Average a volume down to voxels of about `VOXEL_MM`; return them, compact, and their affine."""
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
            voxels = (sum(part.astype(np.uint16) for part in parts) // factor).astype(np.uint8)  # type: ignore[attr-defined]
            affine[:3, 3] += affine[:3, axis] * (factor - 1) / 2
            affine[:3, axis] *= factor
    return np.asfortranarray(voxels), affine
