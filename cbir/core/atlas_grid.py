"""The frame: a picture of fixed size in which any slice of a plane lies as the atlas does.

A pixel of the frame has the same two in-plane atlas coordinates for every slice, so slices of
different people are compared pixel by pixel, and a left-right flip mirrors the brain.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cbir.core.arrays import Floats, Grey
from cbir.core.geometry import AXES, about, pixel_size_mm, plane_of, transform
from cbir.core.options import Plane
from cbir.core.resampling import View
from cbir.model import cells

SIDE = 96
PIXEL_MM = 2.0
CENTRE_MM = np.array([0.0, -16, 6])

_PATCH = cells.PATCHES.shape[1]
_TAPER = np.sin((np.arange(_PATCH) + 0.5) * np.pi / _PATCH) ** 2
_WINDOW = np.outer(_TAPER, _TAPER).ravel().astype(np.float32)
_TAPERED_PATCHES = 4 * cells.PATCHES.reshape(-1, _PATCH**2) * _WINDOW
_PADDED = SIDE + 2 * _PATCH
_PATCH_OFFSETS = (np.arange(_PATCH)[:, None] * _PADDED + np.arange(_PATCH)).ravel()


@dataclass(frozen=True, eq=False)
class AtlasGrid:
    """A slice's frame: its `pose` in the atlas, and the 3x3 from its pixels to the slice's."""

    plane: Plane
    pose: Floats
    to_slice: Floats

    @classmethod
    def of(cls, atlas_pose: Floats) -> "AtlasGrid":
        """Return the frame of a slice that has this pose in the atlas."""
        plane = plane_of(atlas_pose)
        along = list(AXES[plane][:2])
        to_mm = about(-PIXEL_MM * np.eye(2), np.full(2, (SIDE - 1) / 2), CENTRE_MM[along])
        to_slice = np.linalg.solve(np.vstack([atlas_pose[along], [0, 0, 1]]), to_mm)
        return cls(plane, atlas_pose @ to_slice, to_slice)

    @cached_property
    def from_atlas(self) -> Floats:
        """The 4x4 from the atlas to (column, row, millimetres off the plane, 1)."""
        across = np.eye(3)[AXES[self.plane][2]]
        return np.linalg.inv(np.vstack([np.insert(self.pose, 2, across, 1), [0, 0, 0, 1]]))

    def from_slice(self, points: Floats) -> Floats:
        """Return where (n, 2) pixels of the slice lie in the frame."""
        return transform(np.linalg.inv(self.to_slice)[:2], points)

    def picture(self, view: View) -> Grey:
        """Draw a view of the slice in the frame."""
        to_view = np.linalg.solve(view.to_original, self.to_slice)
        if (step := pixel_size_mm(to_view[:2]).min()) > 1.5:
            view = view.resized(np.full(2, 1 / step))
            to_view = np.linalg.solve(view.to_original, self.to_slice)
        return view.warped(to_view, (SIDE, SIDE)).pixels


def render(points: Floats, descriptors: Grey) -> tuple[Floats, Floats]:
    """Paint the tissue that descriptors at (n, 2) points of a frame describe.

    Return it, as a clean T1 scan would show it, and how fully each pixel is covered, from 0 to 1.
    """
    corners = np.rint(points + (_PATCH + 1) / 2).clip(0, SIDE + _PATCH).astype(np.intp)
    where = ((corners[:, 1] * _PADDED + corners[:, 0])[:, None] + _PATCH_OFFSETS).ravel()
    paint = (cells.anatomy_of(descriptors) @ _TAPERED_PATCHES).ravel()
    total, cover = (
        np.bincount(where, values, _PADDED**2).reshape(_PADDED, -1)[_PATCH:-_PATCH, _PATCH:-_PATCH]
        for values in (paint, np.tile(_WINDOW, len(points)))
    )
    smooth_cover = cv2.blur(cover.astype(np.float32), (5, 5))
    return (total / np.maximum(cover, 0.02)).astype(np.float32), np.minimum(smooth_cover * 1.3, 1)
