"""Which stacks and slices of an index a search may return."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbir.archive.archive import Archive
from cbir.core.arrays import Array, Bools
from cbir.core.options import Plane

LEVEL_SLACK_MM = 6.0


class Scored(NamedTuple):
    """A slice of a stack, and how well it answers a query."""

    entry: int
    slice: int
    score: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """`allowed` has a flag for each entry of the store; `slices` is what `--where` let through."""

    archive: Archive
    allowed: Bools
    slices: dict[str, Array] | None

    @classmethod
    def of(
        cls,
        archive: Archive,
        plane: Plane,
        level_mm: float | None,
        where: str | None,
        without_patients: Collection[str],
    ) -> "Candidates":
        """Allow the stacks of a plane that are no atlas, of other patients, and meet `where`."""
        allowed = archive.searchable(plane).copy()
        for patient in without_patients:
            allowed[archive.entries_of_patient.get(patient, [])] = False
        slices = archive.slices_where(where) if where else None
        if slices is not None:
            entries = slices["entry"]
            levels_mm = slices["level_mm"]
            if level_mm is not None and plane != "sagittal":
                entries = entries[~(np.abs(levels_mm - level_mm) > LEVEL_SLACK_MM)]
            allowed &= np.bincount(entries, minlength=len(allowed)) > 0
        return cls(archive, allowed, slices)

    @property
    def entries(self) -> list[int]:
        """The entries that are allowed."""
        numbers: list[int] = np.flatnonzero(self.allowed).tolist()
        return numbers

    def admits(self, entry: int, number: int) -> bool:
        """Tell whether a slice of an allowed stack meets the condition."""
        if self.slices is None:
            return True
        first, end = np.searchsorted(self.slices["entry"], [entry, entry + 1])
        return number in self.slices["slice"][first:end]
