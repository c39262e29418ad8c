"""NRRD, through pynrrd."""

import bz2
import gzip
import math
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from cbir.core.errors import InputError
from cbir.core.images import Origin, Slice, Volume
from cbir.io.limits import MAX_VOXELS, check_shape, check_stream
from cbir.io.voxels import bare, choose_frame, to_scan

TO_RAS = {
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "left-posterior-superior": (-1, -1, 1),
}
TO_RAS |= {"".join(word[0] for word in name.split("-")): signs for name, signs in TO_RAS.items()}


MM_PER_UNIT = {"m": 1000, "cm": 10, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
INFLATERS: dict[str, Any] = {"gzip": gzip, "gz": gzip, "bzip2": bz2, "bz2": bz2}


def read_file(path: Path, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a file. Axes with no direction in space count as frames."""
    with path.open("rb") as file:
        header, data_start = nrrd.read_header(file), file.tell()
    if path.suffix.lower() != ".nhdr" and {"data file", "datafile"} & set(header):
        raise InputError(
            origin.label, "keeps its voxels in another file, so it must be named .nhdr"
        )
    sizes = header["sizes"].tolist()
    directions = np.asarray(header.get("space directions", np.eye(len(sizes), 3)), float)
    spatial = np.flatnonzero(np.nan_to_num(directions).any(1)).tolist()
    shape = [sizes[axis] for axis in spatial]
    check_shape(origin.label, shape)
    if math.prod(sizes) > MAX_VOXELS:
        raise InputError(origin.label, f"is past the limit of {MAX_VOXELS:,} voxels in all")
    chosen = choose_frame(origin.label, math.prod(sizes) // math.prod(shape), frame)
    _check_stream(path, header, data_start, origin.label)
    values = np.moveaxis(nrrd.read(str(path))[0], spatial, range(len(spatial)))
    values = values.reshape(*shape, *[1] * (3 - len(shape)), -1)[..., chosen]

    affine = np.eye(4)
    units = [*header.get("space units", ()), *filter(None, header.get("units", ())), "mm"]
    unit_mm = MM_PER_UNIT.get(units[0].casefold(), 1)
    signs = TO_RAS.get(header.get("space", "").casefold())
    if signs and directions[spatial].shape == (3, 3):
        start = header.get("space origin", np.zeros(3))
        affine[:3] = unit_mm * np.diag(signs) @ np.column_stack([*directions[spatial], start])
        return to_scan(values, affine, origin)
    if "spacings" not in header and "space directions" not in header:
        return bare(values, origin)
    spacings = header.get("spacings", np.linalg.norm(directions, axis=1))[spatial]
    affine[range(len(spatial)), range(len(spatial))] = unit_mm * spacings
    return to_scan(values, affine, origin, oriented=False, side_known=False, geometry_from="none")


def _check_stream(path: Path, header: dict[str, Any], data_start: int, label: str) -> None:
    """Refuse what would inflate too far: pynrrd unpacks all there is before it counts."""
    if inflater := INFLATERS.get(header["encoding"]):
        detached = header.get("data file") or header.get("datafile")
        data = path.parent / detached if detached else path
        with data.open("rb") as file:
            file.seek(0 if detached else data_start)
            for _ in range(min(header.get("line skip", header.get("lineskip", 0)), 10_000)):
                file.readline()
            check_stream(label, inflater.open(file), data.stat().st_size)
