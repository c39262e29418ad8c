"""One commit of an index, in the terms of MRI."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cbir.archive import previews
from cbir.archive.identity import hashed
from cbir.archive.registry import method_class
from cbir.archive.slices import SliceValues
from cbir.archive.where import compile_where
from cbir.atlas.labels import LabelMap, built_in
from cbir.core.arrays import Array, Bools, Floats
from cbir.core.errors import UsageError
from cbir.core.images import Grid, Origin
from cbir.core.options import Hemisphere, Plane, unknown_name
from cbir.core.resampling import View
from cbir.matching.method import Method
from cbir.matching.reference import Reference
from cbir_indexes.errors import damaged
from cbir_indexes.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class IndexedScan:
    """A volume of an index. `planes` has the number of slices in each plane that is indexed."""

    name: str
    patient: str
    source: str
    is_atlas: bool
    side_known: bool
    geometry_from: str
    placed_confidently: bool
    to_atlas: Floats | None = field(repr=False)
    planes: dict[Plane, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def slices(self) -> int:
        """The number of slices over all planes."""
        return sum(self.planes.values())


class Archive:
    """Read-only, and safe to share between threads. Sent to a worker, it opens the folder anew."""

    def __init__(self, folder: Path) -> None:
        self.snapshot = snapshot = Snapshot(folder)
        settings = snapshot.rows("SELECT method, preprocess, weights_sha256, salt FROM settings")
        self.method_name, self.preprocess, self.weights_sha256, self._salt = settings[0]
        volumes = snapshot.rows(
            "SELECT volume, patient, source, is_atlas, side_known, geometry_from, "
            "placed_confidently, to_atlas FROM volumes ORDER BY rowid"
        )
        rows: Iterator[list[Any]] = (
            [*row, to_atlas and np.reshape(to_atlas, (4, 4))] for *row, to_atlas in volumes
        )
        self.scans = {row[0]: IndexedScan(*row) for row in rows}
        for volume, name, value in snapshot.rows("FROM metadata ORDER BY rowid"):
            self.scans[volume].metadata[name] = value
        stacks = snapshot.columns("FROM stacks ORDER BY entry")
        self.entries: dict[tuple[str, Plane], int] = {}
        self.scan_of: dict[int, IndexedScan] = {}
        self._geometry: dict[int, tuple[Any, ...]] = {}
        for entry, volume, plane, *geometry in zip(
            *(c.tolist() for c in stacks.values()), strict=True
        ):
            self.entries[volume, plane] = entry
            self.scan_of[entry] = self.scans[volume]
            self.scans[volume].planes[plane] = len(geometry[1])
            self._geometry[entry] = (plane, *geometry)
        self.reference = lru_cache(4096)(self._reference)
        self.searchable = lru_cache(3)(self._searchable)
        self.label_map = lru_cache(4)(self._label_map)
        self.region = lru_cache(8)(self._region)
        self.slices_where = lru_cache(8)(self._slices_where)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.snapshot.folder.absolute(), self.snapshot.pointer)

    @cached_property
    def method(self) -> Method:
        """The method that the index was made with, with the very weights."""
        weights = self.snapshot.rows("SELECT weights FROM settings")[0][0]
        return method_class(self.method_name)(self.preprocess, weights)

    @cached_property
    def planes(self) -> set[Plane]:
        """The planes in which any patient is indexed."""
        return {plane for scan in self.scans.values() if not scan.is_atlas for plane in scan.planes}

    @cached_property
    def entries_of_patient(self) -> dict[str, list[int]]:
        """The stacks of each patient."""
        entries: dict[str, list[int]] = {}
        for entry, scan in self.scan_of.items():
            entries.setdefault(scan.patient, []).append(entry)
        return entries

    def scan(self, name: str) -> IndexedScan:
        """Return the volume of this name."""
        if name not in self.scans:
            raise unknown_name(f"{self.snapshot.folder} has no volume", name, self.scans)
        return self.scans[name]

    def check(self) -> None:
        """Verify the store, and that every stack has the descriptors that its slices list."""
        self.snapshot.check()
        listed = dict(self.snapshot.rows("SELECT entry, sum(descriptors) FROM slices GROUP BY 1"))
        held = {entry: extent.vector_count for entry, extent in self.snapshot.extents.items()}
        if listed != held or set(held) != set(self.scan_of):
            raise damaged(self.snapshot.folder, "FAISS and DuckDB disagree on the slices")

    def grid(self, entry: int) -> Grid:
        """Return a stack's geometry."""
        plane, affine, positions, width, height = self._geometry[entry]
        return Grid(plane, np.reshape(affine, (4, 4)), np.asarray(positions), (width, height))

    def preview(self, entry: int, number: int) -> View:
        """Return the stored picture of a slice."""
        return previews.decode(self.snapshot.blob(entry, number), self.grid(entry).shape)

    def file_of(self, entry: int, number: int) -> str:
        """Return the file that holds a slice: one of a series, or else the scan's source."""
        scan = self.scan_of[entry]
        files = self._files.get((scan.name, self._geometry[entry][0]))
        return scan.source if files is None else str(files[number])

    def own_patients(self, origin: Origin, fingerprint: str | None) -> set[str]:
        """Return the patients that a query is of, by its header, its BIDS path or its voxels."""
        identity = origin.identity and hashed(origin.identity, self._salt)
        if not (identity or fingerprint):
            return set()
        sql = "SELECT patient FROM volumes WHERE identity = ? OR fingerprint = ?"
        return {patient for (patient,) in self.snapshot.rows(sql, [identity, fingerprint])}

    @cached_property
    def slices(self) -> SliceValues:
        """What every search needs of every slice."""
        to_position = np.zeros((max(self.scan_of, default=0) + 1, 4))
        placed = {e: scan.to_atlas for e, scan in self.scan_of.items() if scan.to_atlas is not None}
        affines = np.reshape([self._geometry[entry][1] for entry in placed], (-1, 4, 4))
        to_position[list(placed)] = np.linalg.inv(
            np.reshape(list(placed.values()), (-1, 4, 4)) @ affines
        )[:, 2]
        positions = np.concatenate([[], *(geometry[2] for geometry in self._geometry.values())])
        return SliceValues(self.snapshot, to_position, positions)

    @cached_property
    def _files(self) -> dict[tuple[str, Plane], list[str]]:
        rows = self.snapshot.rows(
            "SELECT volume, files_plane, files FROM volumes WHERE len(files) > 0"
        )
        return {(name, plane): files for name, plane, files in rows}

    def _reference(self, entry: int) -> Reference:
        return Reference(self.grid(entry), self.scan_of[entry].to_atlas, *self.snapshot.read(entry))

    def _searchable(self, plane: Plane) -> Bools:
        """Flag the entries that are in a plane and are no atlas."""
        flags = np.zeros(max(self.scan_of, default=0) + 1, bool)
        flags[
            [
                e
                for (name, own), e in self.entries.items()
                if own == plane and not self.scans[name].is_atlas
            ]
        ] = True
        return flags

    def _label_map(self, volume: str) -> LabelMap | None:
        rows = self.snapshot.rows("SELECT content FROM labels WHERE volume = ?", [volume])
        return LabelMap.decode(rows[0][0]) if rows else None

    def _region(
        self, name: str, reference: str | None = None
    ) -> tuple[LabelMap, list[int], Hemisphere | None]:
        """Return the first label map that has a region, in atlas space, and what `find` says."""
        volumes = [row[0] for row in self.snapshot.rows("SELECT volume FROM labels ORDER BY rowid")]
        if reference and self.scan(reference).name not in volumes:
            raise UsageError(f"{reference} has no labels: add it with --labels")
        maps = [
            replace(own, affine=to_atlas @ own.affine)
            for volume in ([reference] if reference else volumes)
            if (own := self.label_map(volume))
            and (to_atlas := self.scans[volume].to_atlas) is not None
        ]
        errors = []
        for label_map in maps if reference and maps else [*maps, built_in()]:
            try:
                return label_map, *label_map.find(name)
            except UsageError as error:
                errors.append(error)
        raise errors[0]

    def _slices_where(self, where: str) -> dict[str, Array]:
        """Return the entry, number and level of each slice that meets a condition, in order."""
        names = {name for scan in self.scans.values() for name in scan.metadata}
        sql, parameters = compile_where(where, sorted(names))
        joined = "slices JOIN stacks USING (entry) JOIN volumes USING (volume)"
        wanted = "entry, slice, coalesce(level_mm, 'nan') AS level_mm"
        return self.snapshot.columns(
            f"SELECT {wanted} FROM {joined} WHERE {sql} ORDER BY 1, 2", parameters
        )


@lru_cache(4)
def _reopen(folder: Path, _pointer: object) -> Archive:
    return Archive(folder)
