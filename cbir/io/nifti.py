"""NIfTI, Analyze and MGZ, through nibabel."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.images import Origin, Slice, Volume
from cbir.io.voxels import check_shape, choose_frame, to_scan

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def load(path: Path) -> Any:
    """Open a file, reading only its header."""
    return nib.load(path, mmap=False)


def read(image: Any, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a nibabel image."""
    values, affine = arrays(image, origin.label, frame)
    source, side_known = geometry(image)
    oriented = source != "none"
    return to_scan(
        values, affine, origin, oriented=oriented, side_known=side_known, geometry_from=source
    )


def arrays(image: Any, label: str, frame: int | None = None) -> tuple[Array, Floats]:
    """Return an image's (i, j, k) values as they are, and its affine in millimetres."""
    shape, rest = image.shape[:3], image.shape[3:]
    check_shape(label, shape)
    index = np.unravel_index(choose_frame(label, math.prod(rest), frame), rest) if rest else ()
    values = np.asarray(image.dataobj[(..., *map(int, index))])
    affine = np.array(
        image.header.get_best_affine() if image.affine is None else image.affine, float
    )
    if isinstance(image.header, nib.Nifti1Header):
        affine[:3] *= MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1)
    return values.reshape(*shape, *[1] * (3 - len(shape))), affine


def geometry(image: Any) -> tuple[str, bool]:
    """Return which record nibabel took the affine from, and whether it settles left and right."""
    header = image.header
    if isinstance(image, nib.MGHImage) and image.get_filename():
        with image.file_map["image"].get_prepare_fileobj() as file:
            if file.read(30)[28:] == b"\0\0":  # goodRASFlag, which nibabel overwrites
                return "none", False
    if not isinstance(header, nib.Nifti1Header):
        is_analyze = isinstance(header, nib.AnalyzeHeader)
        return ("none", False) if is_analyze else ("header", True)
    forms = {"sform": header.get_sform(coded=True)[0], "qform": header.get_qform(coded=True)[0]}
    given = {name: form for name, form in forms.items() if form is not None}
    if not given:
        return "none", False
    first, *others = given.values()
    agree = all(
        np.linalg.det(first) * np.linalg.det(other) > 0 and first[0, :3] @ other[0, :3] >= 0
        for other in others
    )
    return next(iter(given)), agree
