"""What a user may say of a query, and reading the query with that in mind."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TypedDict

import numpy as np

from cbir.core.brain import MIDDLE_MM
from cbir.core.errors import InputError, UsageError
from cbir.core.images import Slice, Stack, Volume
from cbir.core.options import (
    CONVENTIONS,
    HEMISPHERES,
    PLANES,
    Convention,
    Hemisphere,
    Plane,
    check_choice,
)
from cbir.io.readers import Scan, read
from cbir.io.voxels import checked
from cbir.localisation.dense import Dense
from cbir.matching.method import Features
from cbir.registration.affine import Registered, register_volume, side_of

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
        size_mm = self.pixel_size_mm
        if size_mm is not None and not (isinstance(size_mm, Real) and 0 < size_mm < math.inf):
            raise UsageError(f"the pixel size must be one number above 0 mm, not {size_mm!r}")
        for name in ("slice", "frame"):
            if not isinstance(number := getattr(self, name), Integral | None):
                raise UsageError(f"{name} must be a whole number, not {number!r}")

    def open(self, volume: Volume, method: Dense, indexed: Collection[Plane] = ()) -> "QueryStack":
        """Place a volume, and cut it in the stated plane; else in its own, if that is indexed."""
        placed = register_volume(volume, method, self.convention)
        upright = placed.volume if placed else volume
        plane = self.plane or upright.acquired_plane
        if not self.plane and upright.oriented and indexed and plane not in indexed:
            plane = min(indexed)
        if not placed and volume.is_pictures:
            plane = volume.acquired_plane  # loose pictures are cut no other way
        return QueryStack(upright.stack(plane), placed, self, volume)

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


@dataclass(frozen=True, eq=False)
class QueryStack:
    """A volume as a query: its `stack` in one plane, where it is `placed`, and it `as_read`."""

    stack: Stack
    placed: Registered | None
    hints: Hints
    as_read: Volume

    @property
    def is_loose(self) -> bool:
        """Whether it is only a folder of pictures, which make no one head."""
        return not self.placed and self.as_read.is_pictures

    def slice(self, number: int) -> Slice:
        """Return a slice, with all that the header, the placing and the hints say of it."""
        image = self.stack.slice(number)
        volume = self.stack.volume
        if self.placed and volume.side_known and image.plane == "sagittal":
            image = replace(
                image, hemisphere=side_of(self.stack.grid, number, self.placed.to_atlas)
            )
        if not self.placed and not volume.oriented:
            image = self.hints.fill_in(image.bare(keep_size=volume.sized))
        if self.is_loose:
            image = replace(image, origin=replace(image.origin, label=image.origin.files[number]))
        return replace(image, hemisphere=image.hemisphere or self.hints.hemisphere)

    def chosen(self, like: Features | None = None) -> Slice:
        """Return the slice that the hints name; else that at the level of `like`, or the middle."""
        grid, number = self.stack.grid, self.hints.slice
        if number is None and self.placed:
            point = MIDDLE_MM
            if like and like.placement:
                point = np.append(like.placement.pose @ [*like.points.mean(0), 1], 1)
                point[0] *= -1 if like.image.hemisphere == "left" else 1
            number, _ = grid.nearest(grid.position_of(point, self.placed.to_atlas))
        image = self.slice(len(grid) // 2 if number is None else number)
        return replace(image, fingerprint=self.as_read.fingerprint)
