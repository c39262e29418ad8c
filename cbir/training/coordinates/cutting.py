"""Random oblique slices of a head, with the MNI position of every pixel."""

from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import voxel_sizes
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample

from cbir.core.arrays import Floats
from cbir.core.geometry import AXES, nearest_rotation, transform, upright_axes
from cbir.core.options import PLANES, Plane
from cbir.model.cells import CANVAS_PIXELS, PIXEL_MM
from cbir.training.heads import FAR_MM, Head
from cbir.training.textures import smooth_noise

LEVELS_MM = {"axial": (-72, 84), "coronal": (-108, 74), "sagittal": (-74, 74)}
NECK_MM = (-150, -75)
HEAD_CENTRE_MM = (0.0, -15.0, 0.0)
VENTRICLES_MM, VENTRICLES_REACH_MM = np.array([0, -15, 14]), np.array([24, 38, 20])
SHARP_MM = 2.5

_MIRROR = np.diag([-1.0, 1, 1, 1])
_OFFSETS_MM = (
    np.indices((CANVAS_PIXELS,) * 2)[::-1].T.swapaxes(0, 1) - CANVAS_PIXELS / 2
) * PIXEL_MM


@dataclass(frozen=True)
class Cut:
    """A slice on the canvas: the three layers of `Head`, and (rows, columns, 3) MNI positions."""

    plane: Plane
    image: Floats
    tissue: Floats
    depth_mm: Floats
    mni: Floats

    @property
    def pose(self) -> Floats:
        """In MNI space."""
        corner = self.mni[0, 0].astype(float)
        return np.column_stack([self.mni[0, 1] - corner, self.mni[1, 0] - corner, corner])


def cut(head: Head, rng: np.random.Generator) -> Cut:
    """Cut a slice of a plausible variant of `head`: mirrored, resized, warped, thick."""
    affine, to_mni = head.affine, head.to_mni
    if rng.random() < 0.5:
        affine = _MIRROR @ affine
        to_mni = _MIRROR @ to_mni @ _MIRROR
    plane = _choose_plane(affine, rng)
    axes = to_mni[:3, :3] @ _axes(plane, to_mni, rng)
    anchor = np.array(HEAD_CENTRE_MM)
    is_neck = plane == "axial" and rng.random() < 0.06
    anchor[AXES[plane][2]] = rng.uniform(*(NECK_MM if is_neck else LEVELS_MM[plane]))
    mni = ((_OFFSETS_MM + rng.normal(0, (7, 11))) @ axes.T + anchor).astype(np.float32)

    # The picture is warped and the truth is not: people differ from the atlas in just this way.
    seen = mni + rng.uniform(0, 1.8) * smooth_noise(rng, 6, channels=3)
    if rng.random() < 0.3:
        offset = mni - VENTRICLES_MM
        nearness = np.exp(-0.5 * (offset**2 @ VENTRICLES_REACH_MM**-2.0))
        seen -= rng.uniform(-0.15, 0.62) * nearness[..., None] * offset
    if rng.random() < 0.12:  # a mass pushes the brain aside
        offset = mni - mni[tuple(rng.integers(25, CANVAS_PIXELS - 25, 2))]
        nearness = np.exp(-0.5 * (offset**2).sum(2) / rng.uniform(15, 32) ** 2)
        seen -= rng.uniform(0.2, 0.7) * nearness[..., None] * offset
    if rng.random() < 0.35:
        across = np.eye(3)[AXES[plane][2]] * rng.uniform(0.8, 2.6)
        seen = np.stack([seen - across, seen + across])
    layers = sample(head.layers, to_mni @ affine, seen).reshape(3, -1, *mni.shape[:2]).mean(1)
    return Cut(plane, layers[0], layers[1], layers[2] - FAR_MM, mni)


def sample(layers: Floats, voxel_to_mni: Floats, points: Floats) -> Floats:
    """Interpolate (c, i, j, k) layers at (..., 3) points, giving (c, ...), and 0 outside."""
    to_unit = np.linalg.inv(voxel_to_mni)[:3] * (2 / (np.array(layers.shape[1:]) - 1))[:, None]
    to_unit[:, 3] -= 1
    grid = torch.from_numpy(transform(to_unit[::-1], points.reshape(-1, 3)).astype(np.float32))
    values = grid_sample(torch.from_numpy(layers)[None], grid[None, None, None], align_corners=True)
    return values.numpy().reshape(-1, *points.shape[:-1])


def _choose_plane(affine: Floats, rng: np.random.Generator) -> Plane:
    """Choose any plane, but for a thick stack mostly the one that it was acquired in."""
    sizes = voxel_sizes(affine)
    if sizes.max() > SHARP_MM and rng.random() < 0.9:
        return PLANES[2 - int(np.abs(affine[:3, sizes.argmax()]).argmax())]
    return PLANES[rng.choice(3, p=(0.48, 0.27, 0.25))]


def _axes(plane: Plane, to_mni: Floats, rng: np.random.Generator) -> Floats:
    """Choose the slice's 3x2 axes in scanner space: as the head lay, or nearer to the atlas's."""
    to_aligned = Rotation.from_matrix(nearest_rotation(to_mni[:3, :3]).T).as_rotvec()
    straightening = rng.uniform(0, 1.2) * (rng.random() < 0.5) * to_aligned
    wobble = np.radians(rng.normal(0, (5, 2.5, 2.5))) * (2.5 if rng.random() < 0.15 else 1)
    turn = np.radians(rng.uniform(-25, 25) if rng.random() < 0.15 else rng.normal(0, 3))
    rotation = Rotation.from_rotvec([straightening, wobble, turn * np.eye(3)[AXES[plane][2]]])
    log_scale = rng.normal(0.02, 0.2) if rng.random() < 0.25 else rng.normal(0, 0.04)
    scales = np.exp(log_scale + rng.normal(0, 0.05 if rng.random() < 0.2 else 0.02, 2))
    turned: Floats = (rotation[0] * rotation[1] * rotation[2]).as_matrix() @ upright_axes(plane)
    return turned * scales
