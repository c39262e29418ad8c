"""Reading a store. A snapshot is one commit, whatever a writer does meanwhile."""

from bisect import bisect_right
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from cbir_indexes import flat, pointer
from cbir_indexes.catalogue import Catalogue, Schema
from cbir_indexes.errors import DamageError, StoreError
from cbir_indexes.files import Bytes, Pinned
from cbir_indexes.lists import Floats, Ints
from cbir_indexes.pointer import Pointer
from cbir_indexes.segment import Part, Segment

Bools = NDArray[np.bool_]


class Snapshot:
    """The last commit of the store in `folder`, or an empty one. Safe to share between threads.

    Opening reads the pointer and holds on to the files that it names, and no more.
    """

    def __init__(self, folder: Path, schema: Schema, *, empty: bool = False) -> None:
        self.folder = folder
        while True:
            self.content = b"" if empty else pointer.read(folder)
            self.pointer = Pointer() if empty else Pointer.decode(folder, self.content)
            try:
                self.catalogue = Catalogue(folder, self.pointer.tables, schema)
                self.segments = [Segment(folder, record) for _, record in self.pointer.segments]
                self.attachments = {
                    n: Pinned(folder, r) for n, r in self.pointer.attachments.items()
                }
            except OSError as error:
                raise StoreError(f"{folder}: cannot be read: {error.strerror}") from error
            if empty or not self.is_stale():  # else a newer commit may have deleted some first
                break
        self._firsts = [first for first, _ in self.pointer.segments]

    def is_stale(self) -> bool:
        """Tell whether there is a newer commit."""
        return pointer.read(self.folder) != self.content

    def segment_of(self, entry: int) -> Segment | None:
        """Return the one segment that may hold an entry."""
        number = bisect_right(self._firsts, entry)
        return self.segments[number - 1] if number else None

    def read(self, entry: int, name: str) -> NDArray[Any] | None:
        """Return an entry's vectors or array of this name, in place on the disk."""
        part = (segment := self.segment_of(entry)) and segment.part(name)
        return part.of(entry) if part else None

    def read_all(self, name: str) -> tuple[Ints, NDArray[Any]]:
        """Return the entry of every row of this name, and the rows, in the order of `nearest`."""
        parts = self._parts(name)
        entries = [np.repeat(part.entries, np.diff(part.starts)) for part in parts]
        if not parts:
            return np.zeros(0, int), np.zeros(0, int)
        return np.concatenate(entries), np.concatenate([part.rows for part in parts])

    def nearest(self, name: str, query: Floats, count: int, allowed: Bools) -> tuple[Ints, Floats]:
        """Return the `count` `allowed` rows nearest to a vector, and their squared distances."""
        rows, distances, first = [np.zeros(0, int)], [np.zeros(0)], 0
        for part in self._parts(name):
            own = allowed[first : first + part.starts[-1]]
            if wanted := min(count, int(own.sum())):
                options = faiss.SearchParameters(sel=flat.selecting(own))
                squares, found = part.index.search(query[None], wanted, params=options)
                rows.append(first + found[0])
                distances.append(squares[0])
            first += len(own)
        best = np.argsort(np.concatenate(distances), kind="stable")[:count]
        return np.concatenate(rows)[best], np.concatenate(distances)[best]

    def tally(
        self, name: str, codes: Bytes, lists: Ints, weights: Floats, radius: float, allowed: Bools
    ) -> Floats:
        """Search a set of inverted lists, and return the votes of each entry that is `allowed`.

        A code gives its weight to an equal one, falling to nothing at the squared `radius`.
        """
        votes = np.zeros(len(allowed))
        for found in filter(None, (segment.lists(name) for segment in self.segments)):
            queries, entries, distances = found.within(codes, lists, radius, allowed)
            votes += np.bincount(entries, weights[queries] * (1 - distances / radius), len(votes))
        return votes

    def sound_entries(self) -> set[int]:
        """Verify every segment, and return the entries that are whole."""
        sound = set()
        for segment in self.segments:
            for entry in segment.entries if passes(segment.check_shared) else ():
                sound |= {entry} if passes(segment.entry, entry) else set()
        return sound

    def _parts(self, name: str) -> list[Part]:
        return [part for segment in self.segments if (part := segment.part(name))]


def passes(check: Any, *arguments: object) -> bool:
    """Tell whether a call meets no damage."""
    try:
        check(*arguments)
    except DamageError:
        return False
    return True
