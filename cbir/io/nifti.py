"""NIfTI, Analyze, MGZ, MINC, PAR/REC and AFNI, through nibabel."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.images import Origin, Slice, Volume
from cbir.io.isolated import isolated
from cbir.io.limits import check_inflation, check_shape
from cbir.io.source import parts_of
from cbir.io.voxels import choose_frame, to_scan

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def read_file(path: Path, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a file. MINC 2 is decoded by the HDF5 library, which is native."""
    if ".mnc" in path.name.lower():
        return isolated(origin.label, _read_file, path.absolute(), origin, frame)
    return _read_file(path, origin, frame)


def _read_file(path: Path, origin: Origin, frame: int | None) -> Volume | Slice:
    return read(load(path, origin.label), origin, frame)


def load(path: Path, label: str) -> Any:
    """Open a file, reading only its header."""
    image: Any = nib.load(path, mmap=False)
    check_shape(label, image.shape[:3])
    size = math.prod(map(int, image.shape[:3])) * image.get_data_dtype().itemsize
    check_inflation(label, size, sum(part.stat().st_size for part in parts_of(path)))
    return image


def read(image: Any, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a nibabel image."""
    values, affine = arrays(image, origin.label, frame)
    source, side_known = geometry(image)
    known = {"oriented": source != "none", "side_known": side_known, "geometry_from": source}
    if source == "sform" and image.header["sform_code"] != 1 and image.header["qform_code"] > 0:
        known["itk_affine"] = _in_mm(image, image.header.get_qform())
    return to_scan(values, affine, origin, **known)


def _in_mm(image: Any, affine: Floats) -> Floats:
    is_nifti = isinstance(image.header, nib.Nifti1Header)
    unit_mm = MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1) if is_nifti else 1
    return np.diag([unit_mm] * 3 + [1.0]) @ affine


def arrays(image: Any, label: str, frame: int | None = None) -> tuple[Array, Floats]:
    """Return an image's (i, j, k) values as they are, and its affine in millimetres."""
    shape, rest = image.shape[:3], image.shape[3:]
    check_shape(label, shape)
    index = np.unravel_index(choose_frame(label, math.prod(rest), frame), rest) if rest else ()
    values = np.asarray(image.dataobj[(..., *map(int, index))])
    affine = _in_mm(image, image.header.get_best_affine() if image.affine is None else image.affine)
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
