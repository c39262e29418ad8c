"""Picking the slices of a scan that pass through a structure."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cbir.api.index import IndexLike, open_index
from cbir.archive.archive import Archive
from cbir.atlas import labels
from cbir.core.arrays import Floats
from cbir.core.errors import InputError, saving
from cbir.core.geometry import transform, voxel_size_mm
from cbir.core.images import Grid, Stack
from cbir.core.options import PLANES, Plane, check_choice
from cbir.core.resampling import View
from cbir.io import walk
from cbir.io.readers import PathLike, Scan, read_volume
from cbir.io.source import Source
from cbir.localisation.dense import placer, shipped
from cbir.registration.affine import register_or_refuse, register_volume
from cbir.registration.refinement import refined

MARGIN_MM = 0.8  # from the centre of a label's outermost voxel to a slice that still counts


@dataclass(frozen=True, eq=False)
class Selection:
    """The slices of one scan through a region, counted from 0 along the file's own voxel axis."""

    volume: str
    source: str
    region: str
    slices: list[int]
    confident: bool
    grid: Grid = field(repr=False)
    _load: Callable[[], Stack] = field(repr=False)

    @property
    def plane(self) -> Plane:
        """The plane of the slices."""
        return self.grid.plane

    def export(self, folder: PathLike) -> list[Path]:
        """Write each slice as an upright PNG with square pixels, and return the paths."""
        stack, paths = self._load(), []
        for number in self.slices:
            view = View.upright(stack.slice(number), voxel_size_mm(self.grid.affine)[:2].min())
            paths.append(Path(folder, f"{self.plane}_{number:03}.png"))
            with saving(paths[-1]):
                paths[-1].write_bytes(cv2.imencode(".png", view.pixels)[1].tobytes())
        return paths

    def to_dict(self) -> dict[str, Any]:
        """Return what `cbir select --json` prints."""
        return {
            name: getattr(self, name)
            for name in ("volume", "source", "region", "plane", "slices", "confident")
        }


def select(
    scan: Scan, region: str, *, plane: Plane | None = None, frame: int | None = None
) -> Selection:
    """Return the slices of a scan through a region of the built-in atlas.

    >>> select("scan.nii.gz", "left hippocampus", plane="coronal").slices  # doctest: +SKIP
    """
    check_choice("plane", plane, PLANES)
    chosen, side = labels.built_in().find(region)
    volume = read_volume(scan, frame)
    placed = register_or_refuse(volume, shipped())
    origin = volume.origin
    if side and not placed.volume.side_known:
        raise _side_unknown(origin.label, side)
    stack = placed.volume.stack(plane or placed.volume.acquired_plane)
    slices = slices_through(
        labels.built_in().points(chosen), stack.grid, refined(placed.volume, placed.to_atlas)
    )
    return Selection(
        volume.name,
        origin.label,
        region,
        slices,
        placed.confident,
        stack.grid,
        lambda: stack,
    )


def select_in(
    index: IndexLike,
    region: str,
    *,
    plane: Plane | None = None,
    where: str | None = None,
    reference: str | None = None,
) -> list[Selection | InputError]:
    """Return the slices through a region for every scan of an index, without reading the scans.

    The region is one of the labels of `reference`, by default of the first labelled atlas
    that has it, or else of the built-in one. A scan for which there is no answer has an error in
    its place.
    """
    check_choice("plane", plane, PLANES)
    archive = open_index(index).archive
    label_map, chosen, side = archive.region(region, reference)
    points = label_map.points(chosen)
    allowed = set(archive.slices_where(where)["entry"].tolist()) if where else archive.scan_of
    found: list[Selection | InputError] = []
    for (name, own_plane), entry in archive.entries.items():
        scan = archive.scans[name]
        if scan.is_atlas or entry not in allowed:
            continue
        if plane not in (None, own_plane):
            if plane not in scan.planes and own_plane == min(scan.planes):
                found.append(InputError(name, f"is not indexed in the {plane} plane"))
        elif scan.to_atlas is None:
            found.append(InputError(name, "could not be placed in the atlas"))
        elif side and not scan.side_known:
            found.append(_side_unknown(name, side))
        else:
            grid = archive.grid(entry)
            slices = slices_through(points, grid, scan.to_atlas)
            load = partial(_reread, archive, entry)
            found.append(
                Selection(name, scan.source, region, slices, scan.placed_confidently, grid, load)
            )
    return found


def slices_through(atlas_points: Floats, grid: Grid, to_atlas: Floats) -> list[int]:
    """Return the slices that pass through some points: the nearest, if they all pass beside."""
    positions = np.sort(transform(np.linalg.inv(to_atlas @ grid.affine)[2:3], atlas_points)[:, 0])
    margin = MARGIN_MM / grid.spacing_mm
    first, end = (np.searchsorted(positions, grid.positions + sign * margin) for sign in (-1, 1))
    gaps = np.abs(grid.positions - np.median(positions))
    numbers: list[int] = np.flatnonzero(
        (end > first) | ((gaps == gaps.min()) & (gaps <= 0.5))
    ).tolist()
    return numbers


def _reread(archive: Archive, entry: int) -> Stack:
    """Read a stack from its source again, if that is still the scan that was indexed."""
    scan = archive.scan_of[entry]
    grid = archive.grid(entry)
    fingerprint, frame = archive.snapshot.rows(
        "SELECT fingerprint, frame FROM volumes WHERE volume = ?", [scan.name]
    )[0]
    for source in walk.find([Path(scan.source)]):
        with suppress(InputError):  # other series in its folder are no concern
            if (
                isinstance(source, Source)
                and (volume := read_volume(source, frame)).fingerprint == fingerprint
            ):
                placed = (
                    None if scan.side_known else register_volume(volume, placer(archive.method))
                )
                return (placed.volume if placed else volume).stack(grid.plane)
    raise InputError(scan.source, f"no longer holds the scan that was indexed as {scan.name}")


def _side_unknown(label: str, side: str) -> InputError:
    return InputError(
        label, f"does not say which side is {side}: ask for the region without a side"
    )
