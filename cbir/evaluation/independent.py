"""Truth from a whole-volume registration that owes nothing to any method under test."""

from functools import cache
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy.spatial.transform import Rotation

from cbir.atlas.atlas import ICBM152
from cbir.core.arrays import Floats
from cbir.core.brain import HEAD_SCALE, MIDDLE_MM
from cbir.core.errors import InputError
from cbir.core.geometry import transform, voxel_size_mm
from cbir.core.images import Volume
from cbir.io import itk

SAMPLES, MAX_STEPS, BRAIN_MM3 = 25_000, 100, 2e6
LEVER_MM = 40.0  # from the centre, where a change of the linear part equals one of the shift
PITCHES_DEG = (0, 15, 30, -15)
UPPER_HEAD_MM = 110
UPPER_HEAD_CENTRE_MM = np.array([0, -17, 24])  # of a head in the atlas
STAGES = ((6.0, 5.0), (4.0, 2.0), (2.0, 1.0))  # the voxel size and the first step, in millimetres


def register(volume: Volume) -> Floats:
    """Return the affine to the atlas: mutual information, coarse to fine, from several tilts."""
    if not volume.oriented:
        raise InputError(volume.origin.label, "has no orientation to start a registration from")
    volume = volume.evenly_spaced()
    sample = volume.voxels[::2, ::2, ::2]
    points = transform(volume.affine[:3], 2 * np.argwhere(sample > sample.mean()))
    if not len(points):
        raise InputError(volume.origin.label, "is blank")
    centre = points[points[:, 2] > np.percentile(points[:, 2], 99.9) - UPPER_HEAD_MM].mean(0)
    guesses: list[Floats] = []
    for pitch in PITCHES_DEG:
        guess = np.eye(4)
        guess[:3, :3] = HEAD_SCALE * Rotation.from_euler("x", -pitch, degrees=True).as_matrix()
        guess[:3, 3] = UPPER_HEAD_CENTRE_MM - guess[:3, :3] @ centre
        guesses.append(guess)
    for keep, (voxel_mm, step_mm) in zip((2, 1, 1), STAGES, strict=True):
        moving = _coarse(volume, voxel_mm)
        found = [_maximise(moving, guess, voxel_mm, step_mm) for guess in guesses]
        guesses = [matrix for _, matrix in sorted(filter(None, found), key=lambda f: -f[0])[:keep]]
    if not guesses:
        raise InputError(volume.origin.label, "could not be registered to the atlas")
    return guesses[0]


@cache
def _atlas(voxel_mm: float) -> tuple[Any, Any]:
    """Return the atlas as an ITK image, and the mask of its brain and a rim around that."""
    image = _coarse(ICBM152.image, voxel_mm)
    return image, sitk.BinaryDilate(image > 0, [int(voxel_mm < 5)] * 3)


def _maximise(
    moving: Any, start: Floats, voxel_mm: float, step_mm: float
) -> tuple[float, Floats] | None:
    """Return the peak of the mutual information nearest to `start`, and its affine."""
    fixed, mask = _atlas(voxel_mm)
    affine = itk.to_transform(np.linalg.inv(start), MIDDLE_MM[:3])
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricFixedMask(mask)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(SAMPLES * voxel_mm**3 / BRAIN_MM3, 1), seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(step_mm, step_mm / 30, MAX_STEPS, 0.6, 1e-9)
    method.SetOptimizerScales([LEVER_MM**2] * 9 + [1] * 3)
    method.SetInitialTransform(affine, inPlace=True)
    method.SetSmoothingSigmasPerLevel([0])
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # the images no longer overlap
        return None
    return -method.GetMetricValue(), np.linalg.inv(itk.from_transform(affine))


def _coarse(volume: Volume, voxel_mm: float) -> Any:
    factors = (1.1 * voxel_mm // voxel_size_mm(volume.affine)).clip(1, volume.voxels.shape)
    return sitk.Cast(
        sitk.BinShrink(itk.to_image(volume), factors.astype(int).tolist()), sitk.sitkFloat32
    )
