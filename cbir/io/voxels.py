"""What every reader does with an array once it has one: check it, and make a scan of it."""

from typing import Any

import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.errors import InputError, NotAScanError
from cbir.core.geometry import plane_of, voxel_size_mm
from cbir.core.images import Origin, Slice, Volume
from cbir.io.intensity import is_label_map, to_grey, unwrapped
from cbir.io.limits import check_field


def choose_frame(label: object, count: int, frame: int | None) -> int:
    """Return the frame to take of a file that holds `count` volumes."""
    if count == 1:
        return 0
    if frame is None or not 0 <= frame < count:
        raise InputError(label, f"is a 4-D series: choose a frame with --frame (0 to {count - 1})")
    return frame


def to_scan(values: Array, affine: Floats, origin: Origin, **known: Any) -> Volume | Slice:
    """Make a volume of (i, j, k) values, or a slice if one axis has a single voxel.

    `known` holds further fields of `Volume`.
    """
    if values.dtype.names:  # NIfTI's RGB
        values = np.maximum.reduce([values[name] for name in values.dtype.names[:3]])
    values = np.abs(values) if np.iscomplexobj(values) else values
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise InputError(origin.label, "has a header whose geometry cannot be inverted")
    values = unwrapped(values)
    if _is_a_default(affine) and known.get("geometry_from") != "dicom":
        known["side_known"] = False
    volume = Volume(to_grey(values), values, affine, origin, **known)
    size_mm = voxel_size_mm(affine)
    spread = np.array(values.shape) > 1
    if volume.sized:
        check_field(origin.label, (size_mm * values.shape)[spread].max())
    if spread.all():
        return volume
    axes = affine[:3, :3][:, spread] if volume.oriented else None
    return Slice(
        pixels=np.ascontiguousarray(volume.voxels.squeeze().T),
        origin=origin,
        pixel_mm=size_mm[spread] if volume.sized else None,
        axes=axes,
        plane=None if axes is None else plane_of(axes),
        side_known=volume.side_known,
    )


def _is_a_default(affine: Floats) -> bool:
    """Tell whether an affine is what nibabel or ITK writes for an array that came with none."""
    signs = np.sign(affine[:3])
    return any((signs == np.eye(3, 4) * [flip, flip, 1, 0]).all() for flip in (1, -1))


def bare(values: Array, origin: Origin) -> Volume | Slice:
    """Make a scan of (i, j, k) values that come with no geometry at all."""
    known = {"oriented": False, "sized": False, "side_known": False, "geometry_from": "none"}
    return to_scan(values, np.eye(4), origin, **known)


def checked(volume: Volume) -> Volume:
    """Return a volume, unless it is plainly no scan."""
    if not volume.voxels.any():
        raise NotAScanError(volume.origin.label, "is blank")
    if is_label_map(volume.voxels):
        raise NotAScanError(volume.origin.label, "is a mask or a label map, not a scan")
    return volume
