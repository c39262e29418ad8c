"""Reading an indexed volume from its sources again."""

from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np

from cbir.archive import previews
from cbir.archive.records import Copy, Record
from cbir.core.arrays import Grey
from cbir.core.errors import InputError
from cbir.core.images import Grid, Slice, Volume
from cbir.io import walk
from cbir.io.readers import read
from cbir.io.source import MIN_SLICES, Source


def sources_of(copy: Copy) -> Iterator[Source]:
    """Yield the scans among a copy's files."""
    files = list(dict.fromkeys(copy.files))
    if len(files) >= MIN_SLICES and Source.of(files[0]).kind == "pictures":
        yield Source("pictures", tuple(files), copy.source)
    elif copy.exists:
        yield from (found for found in walk.find(files) if isinstance(found, Source))


def reread(record: Record) -> tuple[Copy, Source, Volume | Slice] | None:
    """Return a copy that still holds the very voxels, in the stored order, and what it holds."""
    for copy in (copy for copy in record.copies if copy.is_stand_in):
        for source in sources_of(copy):
            with suppress(InputError):
                image = read(source, copy.frame)
                own = image.fingerprint if isinstance(image, Volume) else image.own_fingerprint
                if own == record.fingerprint:
                    return copy, source, image
    return None


def on_grid(image: Volume | Slice, grid: Grid, packed_previews: Grey) -> Grey | None:
    """Return the (slices, rows, columns) that a stored stack was cut from.

    A volume may have been oriented by its pictures, so the previews say which axis was cut.
    """
    if isinstance(image, Slice):
        return image.pixels[None]
    cuts = (image.stack(image.plane_across(axis)).pixels for axis in range(3))
    fitting = [cut for cut in cuts if cut.shape == (len(grid), *grid.shape[::-1])]
    some = np.linspace(0, len(grid) - 1, 7).astype(int).tolist() if len(fitting) > 1 else []
    shown = {number: previews.pixels_of(packed_previews, grid, number) for number in some}

    def misfit(cut: Grey) -> float:
        return sum(cv2.norm(np.ascontiguousarray(cut[k]), p) for k, p in shown.items() if p.any())

    return min(fitting, key=misfit, default=None)
