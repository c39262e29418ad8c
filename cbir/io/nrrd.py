"""NRRD, through pynrrd."""

import math
from pathlib import Path

import nrrd
import numpy as np

from cbir.core.errors import InputError
from cbir.core.images import Origin, Slice, Volume
from cbir.io.voxels import MAX_VOXELS, bare, check_shape, choose_frame, to_scan

TO_RAS = {
    "right-anterior-superior": (1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "left-posterior-superior": (-1, -1, 1),
}
TO_RAS |= {"".join(word[0] for word in name.split("-")): signs for name, signs in TO_RAS.items()}


def read(path: Path, origin: Origin, frame: int | None) -> Volume | Slice:
    """Read a file. Axes with no direction in space count as frames."""
    header = nrrd.read_header(str(path))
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
    values = np.moveaxis(nrrd.read(str(path))[0], spatial, range(len(spatial)))
    values = values.reshape(*shape, *[1] * (3 - len(shape)), -1)[..., chosen]

    affine = np.eye(4)
    signs = TO_RAS.get(header.get("space", "").casefold())
    if signs and directions[spatial].shape == (3, 3):
        start = header.get("space origin", np.zeros(3))
        affine[:3] = np.diag(signs) @ np.column_stack([*directions[spatial], start])
        return to_scan(values, affine, origin)
    if "spacings" not in header and "space directions" not in header:
        return bare(values, origin)
    spacings = header.get("spacings", np.linalg.norm(directions, axis=1))[spatial]
    affine[range(len(spatial)), range(len(spatial))] = spacings
    return to_scan(values, affine, origin, oriented=False, side_known=False, geometry_from="none")
