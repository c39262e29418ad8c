"""What a user may say of a query, and reading the query with that in mind."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from cbir.anatomy.mask import MIDDLE_MM
from cbir.anatomy.placing import place, placed_slice
from cbir.errors import InputError, UsageError
from cbir.features.dense import Dense
from cbir.features.method import Features
from cbir.io.readers import Scan, read
from cbir.io.scan import Slice, Volume
from cbir.io.voxels import checked
from cbir.options import (
    CONVENTIONS,
    HEMISPHERES,
    PLANES,
    Convention,
    Hemisphere,
    Plane,
    check_choice,
)

MAX_FIELD_MM = 4000


class HintOptions(TypedDict, total=False):
    """The keywords that describe a query. See `Hints`."""

    plane: Plane | None
    pixel_size_mm: float | None
    hemisphere: Hemisphere | None
    convention: Convention | None
    slice: int | None
    frame: int | None


@dataclass(frozen=True)
class Hints:
    """What the pixels and the header of a query do not say. A header's own values win.

    `hemisphere` is the side of a sagittal slice, and `convention` says how left and right lie in
    an axial or coronal picture. `slice` picks one slice of a volume, counted from 0 along the
    file's own axis, and `frame` one volume of a 4-D series.
    """

    plane: Plane | None = None
    pixel_size_mm: float | None = None
    hemisphere: Hemisphere | None = None
    convention: Convention | None = None
    slice: int | None = None
    frame: int | None = None

    def __post_init__(self) -> None:
        check_choice("plane", self.plane, PLANES)
        check_choice("hemisphere", self.hemisphere, HEMISPHERES)
        check_choice("convention", self.convention, CONVENTIONS)
        if self.pixel_size_mm is not None and not 0 < self.pixel_size_mm < math.inf:
            raise UsageError(f"the pixel size must be above 0 mm, not {self.pixel_size_mm}")

    def for_planes(self, indexed: Collection[Plane], volume: Volume) -> "Hints":
        """Cut a volume in a plane that is indexed, unless a plane is stated."""
        if self.plane or not indexed or volume.acquired_plane in indexed or not volume.oriented:
            return self
        return replace(self, plane=min(indexed))

    def slice_of(self, volume: Volume, method: Dense, like: Features | None = None) -> Slice:
        """Return the chosen slice; else that at the level of `like`, or the middle one."""
        fingerprint, placed = volume.fingerprint, place(volume, method, self.convention)
        volume = placed.volume if placed else volume
        stack = volume.stack(self.plane or volume.acquired_plane)
        number = len(stack) // 2 if self.slice is None else self.slice
        if placed and self.slice is None:
            point = MIDDLE_MM
            if like and like.placement:
                point = np.append(like.placement.pose @ [*like.points.mean(0), 1], 1)
                point[0] *= -1 if like.image.hemisphere == "left" else 1
            number, _ = stack.grid.nearest(stack.grid.position_of(point, placed.to_atlas))
        image = placed_slice(stack, number, placed)
        return replace(
            image, hemisphere=image.hemisphere or self.hemisphere, fingerprint=fingerprint
        )

    def read(self, scan: Scan) -> Slice | Volume:
        """Read a query."""
        query = read(scan, self.frame)
        return checked(query) if isinstance(query, Volume) else self.fill_in(query)

    def fill_in(self, query: Slice) -> Slice:
        """Add to a slice what its file leaves open."""
        label = query.origin.label
        if query.plane and self.plane not in (None, query.plane):
            raise InputError(label, f"is {query.plane} by its header, not {self.plane}")
        if query.pixel_mm is None and self.pixel_size_mm:
            if query.size.max() * self.pixel_size_mm > MAX_FIELD_MM:
                raise InputError(
                    label, f"would be over {MAX_FIELD_MM} mm across at that pixel size"
                )
            query = replace(query, pixel_mm=np.full(2, float(self.pixel_size_mm)))
        if query.axes is None and self.convention:
            query = replace(query, side_known=True, neurological=self.convention == "neurological")
        return replace(
            query, plane=query.plane or self.plane, hemisphere=query.hemisphere or self.hemisphere
        )
