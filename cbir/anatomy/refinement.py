"""Refining an affine between two volumes on their mutual information, with SimpleITK."""

from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from cbir.anatomy.mask import in_brain
from cbir.arrays import Floats
from cbir.geometry import transform, voxel_size_mm
from cbir.io.scan import Volume

VOXEL_MM = 2.0
BINS = 32
SAMPLES = 25_000
FIRST_STEP_MM, LAST_STEP_SHARE, MAX_STEPS = 1.0, 0.04, 60
LEVER_MM = 40.0  # from the centre, where a change of the linear part equals one of the shift
MAX_CHANGE_MM = 12.0  # on average: further than this, the search has lost its way
_FLIP = np.diag([-1.0, -1, 1, 1])  # between RAS and ITK's LPS


def to_itk(fixed_to_moving: Floats) -> Any:
    """Return the transform with which ITK resamples the moving image onto the fixed one."""
    lps = _FLIP @ fixed_to_moving @ _FLIP
    return sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist())


class Fixed:
    """A volume to register others to, inside its brain, with voxels of about `voxel_mm`."""

    def __init__(self, volume: Volume, to_atlas: Floats, voxel_mm: float = VOXEL_MM) -> None:
        self._voxel_mm = voxel_mm
        self._image = _coarse(volume, voxel_mm)
        affine, shape = _affine_of(self._image), self._image.GetSize()[::-1]
        voxels = np.indices(shape, np.float32)[::-1].reshape(3, -1).T
        inside = in_brain(transform((to_atlas @ affine)[:3], voxels).T)
        self._points = transform(affine[:3], voxels[inside][::50])
        self._share = min(SAMPLES / max(inside.sum(), 1), 1)
        self._mask = sitk.GetImageFromArray(inside.reshape(shape).view(np.uint8))
        self._mask.CopyInformation(self._image)

    def refine(self, moving: Volume, start: Floats) -> Floats | None:
        """Improve the 4x4 from a volume's RAS space to this one's, or return None if that fails."""
        if not (found := self.search(moving, start, FIRST_STEP_MM)):
            return None
        change = transform((found[1] @ np.linalg.inv(start) - np.eye(4))[:3], self._points)
        return found[1] if np.linalg.norm(change, axis=1).mean() < MAX_CHANGE_MM else None

    def search(self, moving: Volume, start: Floats, step_mm: float) -> tuple[float, Floats] | None:
        """Climb from `start` to a peak of the mutual information; return that and its 4x4."""
        backwards, centre = np.linalg.inv(start), self._points.mean(0)
        affine = to_itk(backwards)
        affine.SetCenter((_FLIP[:3, :3] @ centre).tolist())
        affine.SetTranslation(
            (_FLIP[:3, :3] @ (transform(backwards[:3], centre) - centre)).tolist()
        )
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(BINS)
        method.SetMetricFixedMask(self._mask)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(self._share, seed=1)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            step_mm, step_mm * LAST_STEP_SHARE, MAX_STEPS, 0.6, 1e-9
        )
        method.SetOptimizerScales([LEVER_MM**2] * 9 + [1] * 3)
        method.SetInitialTransform(affine, inPlace=True)
        method.SetSmoothingSigmasPerLevel([0])
        try:
            method.Execute(self._image, _coarse(moving, self._voxel_mm))
        except RuntimeError:
            return None
        lps = np.eye(4)
        lps[:3, :3], lps[:3, 3] = (
            np.reshape(affine.GetMatrix(), (3, 3)),
            affine.TransformPoint((0, 0, 0)),
        )
        return -method.GetMetricValue(), np.linalg.inv(_FLIP @ lps @ _FLIP)


def _coarse(volume: Volume, voxel_mm: float) -> Any:
    """Return a volume as an ITK image, averaged down to voxels of about that size."""
    volume = volume.evenly_spaced()
    lps, size_mm = _FLIP @ volume.affine, voxel_size_mm(volume.affine)
    image = sitk.GetImageFromArray(volume.voxels.T)
    image.SetSpacing(size_mm.tolist())
    image.SetDirection((lps[:3, :3] / size_mm).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    factors = (1.1 * voxel_mm // size_mm).clip(1, volume.voxels.shape).astype(int).tolist()
    return sitk.Cast(sitk.BinShrink(image, factors), sitk.sitkFloat32)


def _affine_of(image: Any) -> Floats:
    lps = np.eye(4)
    lps[:3, :3], lps[:3, 3] = (
        np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(),
        image.GetOrigin(),
    )
    return _FLIP @ lps
