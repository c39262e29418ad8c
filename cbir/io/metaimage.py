"""MetaImage (.mha, .mhd), through SimpleITK."""

import math
from pathlib import Path

import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.images import Origin, Slice, Volume
from cbir.io.isolated import isolated
from cbir.io.limits import check_inflation, check_shape
from cbir.io.source import parts_of
from cbir.io.voxels import choose_frame, to_scan


def read_file(path: Path, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a file. A fourth axis, or the components of each voxel, count as time points."""
    values, affine = isolated(origin.label, _decode, path.absolute(), origin.label)
    chosen = choose_frame(origin.label, values.shape[3], frame)
    return to_scan(values[..., chosen], affine, origin)


def _decode(path: Path, label: str) -> tuple[Array, Floats]:
    import SimpleITK as sitk  # noqa: N813

    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, spatial = reader.GetSize(), min(reader.GetDimension(), 3)
    check_shape(label, size[:3])
    voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    total_bytes = math.prod(size) * reader.GetNumberOfComponents() * voxel_bytes
    check_inflation(label, total_bytes, sum(part.stat().st_size for part in parts_of(path)))
    values = sitk.GetArrayFromImage(reader.Execute()).reshape(*size[::-1], -1).T
    lps = np.eye(4)
    axes = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    lps[:spatial, :spatial] = axes[:spatial, :spatial]
    lps[:spatial, 3] = reader.GetOrigin()[:spatial]
    values = np.moveaxis(values, 0, -1).reshape(*(*size, 1)[:3], -1)
    return values, np.diag([-1, -1, 1, 1]) @ lps
