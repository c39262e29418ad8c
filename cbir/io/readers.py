"""One way in for everything that the API accepts as a scan."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from cbir.core.arrays import Array
from cbir.core.errors import InputError, NotAScanError, UsageError, reading
from cbir.core.images import Origin, Slice, Volume
from cbir.io import bids, containers, pictures
from cbir.io.limits import check_shape
from cbir.io.source import Source, without_extensions
from cbir.io.voxels import bare

if TYPE_CHECKING:
    from nibabel.filebasedimages import FileBasedImage

PathLike: TypeAlias = str | os.PathLike[str]
Scan: TypeAlias = Union[PathLike, "FileBasedImage", Array, Slice, Volume, Source]


def each_scan(scans: PathLike | Iterable[Scan]) -> Iterator[Scan | InputError]:
    """Open up folders and containers. A file that is named on its own is a scan of its own."""
    for scan in [scans] if isinstance(scans, str | os.PathLike) else scans:
        if not isinstance(scan, str | os.PathLike):
            yield scan
        elif not os.path.isdir(scan) and not containers.is_container(Path(scan)):
            yield Source.of(scan)
        else:
            yield from _scans_in(os.fspath(scan))


def _scans_in(given: str) -> list[Source | InputError]:
    """Find the scans of a folder, with labels that tell them apart: as given, if there is one."""
    from cbir.io import walk

    found = list(walk.find([Path(given)]))
    wanted = [item for item in found if not isinstance(item, NotAScanError)]
    if not wanted:
        return [InputError(given, f"holds no scan ({found[0]})" if found else "is empty")]
    totals, seen = (
        Counter(item.label for item in wanted if isinstance(item, Source)),
        Counter[str](),
    )
    for number, item in enumerate(wanted):
        if isinstance(item, Source) and len(wanted) == 1:
            wanted[number] = replace(item, label=given)
        elif isinstance(item, Source) and totals[item.label] > 1:
            seen[item.label] += 1
            wanted[number] = replace(item, label=f"{item.label}#{seen[item.label]}")
    return wanted


def read(scan: Scan, frame: int | None = None) -> Volume | Slice:
    """Read a file, a folder or zip file of one series, a nibabel image or an array.

    A 2-D array is (rows, columns), as a picture is, and may have colours as a third axis. A 3-D
    array has no geometry, so the side is unknown. `frame` chooses a volume of a 4-D series.
    """
    if isinstance(scan, Slice | Volume):
        return scan
    if isinstance(scan, Source):
        return scan.read(frame)
    if isinstance(scan, str | os.PathLike):
        first, *others = each_scan([scan])
        if isinstance(first, InputError):
            raise first
        if others:
            raise InputError(os.fspath(scan), f"holds {len(others) + 1} scans: name one of them")
        return read(first, frame)
    if isinstance(scan, np.ndarray):
        return _read_array(scan)
    if not hasattr(scan, "dataobj"):
        raise UsageError(
            f"a scan is a path, a nibabel image or an array, not {type(scan).__name__}"
        )
    from cbir.io import nifti

    origin = Origin("<image>")
    if file := scan.get_filename():
        origin = Origin(file, bids.identity(Path(file)), name=without_extensions(Path(file).name))
    with reading(origin.label):
        return nifti.read(scan, origin, frame)


def read_volume(scan: Scan, frame: int | None = None) -> Volume:
    """Read a scan that must be 3-D."""
    volume = read(scan, frame)
    if isinstance(volume, Slice):
        raise NotAScanError(volume.origin.label, "is a single slice, not a volume")
    return volume


def _read_array(values: Array) -> Volume | Slice:
    origin = Origin("<array>")
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif":
        raise InputError(
            origin.label, f"must be 2-D or 3-D numbers, not {values.dtype}{values.shape}"
        )
    is_picture = values.ndim == 2 or values.shape[2] in (1, 3, 4)
    check_shape(origin.label, values.shape[:2] if is_picture else values.shape)
    return pictures.from_array(values, origin) if is_picture else bare(values, origin)
