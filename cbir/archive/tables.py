"""The columns that every search needs, held as arrays."""

import logging
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cbir.archive import schema, where
from cbir.baselines.tissue import SHARES
from cbir.core.arrays import Array, Bools, Floats, Ints
from cbir.core.errors import StoreError, UsageError
from cbir.core.geometry import plane_of
from cbir.core.images import Grid
from cbir_indexes.snapshot import Snapshot

if TYPE_CHECKING:
    from cbir.archive.archive import IndexedScan


class StackTable:
    """Arrays with an element for each id that the store has given out, and ways into them.

    Attributes:
        entries: The id of each stack, by its volume and its plane.
        planes: Of each stack; "" for an id that is no longer in use.
        patients: Of each stack, as a number.
        is_patient: Whether it is in use, and no atlas.
        side_known: Of its volume.
    """

    def __init__(self, snapshot: Snapshot, scans: Mapping[str, "IndexedScan"]) -> None:
        self._folder, size = snapshot.folder, snapshot.pointer.next_entry
        sql = "SELECT entry, volume, plane, affine, positions, width, height FROM stacks"
        columns = snapshot.catalogue.query(f"{sql} ORDER BY entry").fetchnumpy()
        ids, names, planes, *geometry = (column.tolist() for column in columns.values())
        self.entries: dict[tuple[str, str], int] = dict(
            zip(zip(names, planes, strict=True), ids, strict=True)
        )
        self.scans = {entry: scans[name] for entry, name in zip(ids, names, strict=True)}
        self._geometry = dict(zip(ids, zip(planes, *geometry, strict=True), strict=True))
        self._numbers = {scan.patient: entry for entry, scan in self.scans.items()}
        self.grid = lru_cache(8192)(self._grid)

        def spread(values: list[object], kind: object) -> Array:
            array: Array = np.zeros(size, kind)  # type: ignore[call-overload]
            array[ids] = values
            return array

        self.planes = spread(planes, "U8")
        self.patients = spread([self._numbers[s.patient] for s in self.scans.values()], int)
        self.is_patient = spread([not s.is_atlas for s in self.scans.values()], bool)
        self.side_known = spread([s.side_known for s in self.scans.values()], bool)

    def scan_of(self, entry: int) -> "IndexedScan":
        """Return the volume of a stack. An id that has outlived its stack is an error."""
        if entry not in self.scans:
            raise StoreError(
                f"{self._folder}: the scan of this result has been removed or replaced"
            )
        return self.scans[entry]

    def of_patient(self, patient: str) -> Bools:
        """Flag a patient's stacks."""
        flags: Bools = (self.patients == self._numbers.get(patient, -1)) & (self.planes != "")
        return flags

    def _grid(self, entry: int) -> Grid:
        self.scan_of(entry)
        _, flat, positions, *shape = self._geometry[entry]
        affine = np.reshape(flat, (4, 4))
        plane = self.planes[entry].replace(schema.UNKNOWN_PLANE, plane_of(affine))
        return Grid(plane, affine, np.asarray(positions), (shape[0], shape[1]))


class SliceTable:
    """The table `slices`, in the order of entries and slices. A missing value is NaN."""

    def __init__(self, snapshot: Snapshot, stacks: StackTable) -> None:
        self._snapshot, self._stacks = snapshot, stacks
        self._columns: dict[str, Array] = {}
        self._read("entry", *SHARES)
        self.entries: Ints = self._columns["entry"]
        self.starts = np.searchsorted(self.entries, np.arange(len(stacks.planes) + 1))
        self.meeting = lru_cache(8)(self._meeting)

    def column(self, name: str) -> Floats:
        """Return one of `schema.SLICE_COLUMNS`."""
        if name not in self._columns:
            self._read(name)
        return self._columns[name]

    def shares(self, entry: int, number: int) -> dict[str, float]:
        """Return the share of each tissue class in a slice, if it has them."""
        shares = {name: float(self._columns[name][self.starts[entry] + number]) for name in SHARES}
        return {} if np.isnan(shares[SHARES[0]]) else shares

    @cached_property
    def described(self) -> tuple[Ints, Ints, Floats]:
        """The entry, the number and the level of each slice that has appearance descriptors."""
        entries, rows = self._snapshot.read_all(schema.DESCRIBED)
        numbers, levels_mm = rows.reshape(-1, 2).T
        return entries, numbers.astype(int), levels_mm

    def check(self, condition: str) -> None:
        """Refuse a condition that cannot work, and report the cells that it cannot compare."""
        for note in self.meeting(condition)[1]:
            logging.getLogger("cbir").warning("%s", note)

    def _meeting(self, condition: str) -> tuple[Bools, list[str]]:
        """Flag the slices that meet a condition."""
        return where.evaluate(condition, self._filtered_column, self.entries)

    def _filtered_column(self, name: str) -> where.Column:
        scans = self._stacks.scans
        own = list(dict.fromkeys(column for scan in scans.values() for column in scan.metadata))
        if name in schema.SLICE_COLUMNS and name not in own:
            return self.column(name)
        if name not in (*own, "patient", "volume"):
            known = [*own, "patient", "volume"]
            near = get_close_matches(name, [*known, *schema.SLICE_COLUMNS]) or [*known, "csf_share"]
            raise UsageError(f"--where: the index has no column {name!r}; it has {', '.join(near)}")
        cells = [""] * len(self._stacks.planes)
        for entry, scan in scans.items():
            built_in = scan.patient if name == "patient" else scan.name
            cells[entry] = scan.metadata.get(name, "") if name in own else built_in
        return where.Cells(cells, may_be_numbers=name in own)

    def _read(self, *names: str) -> None:
        sql = f"SELECT {', '.join(names)} FROM slices ORDER BY entry, slice"
        for name, column in self._snapshot.catalogue.query(sql).fetchnumpy().items():
            self._columns[name] = np.ma.filled(column, np.nan if column.dtype.kind == "f" else 0)
