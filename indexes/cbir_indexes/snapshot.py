"""Reading a store. A snapshot is one commit, whatever a writer does meanwhile."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from cbir_indexes import catalogue
from cbir_indexes.errors import StoreError, damaged
from cbir_indexes.files import Bytes, Mapped
from cbir_indexes.lists import Floats, Ints
from cbir_indexes.segment import Extent, Layout, Record, Segment, unpack

FORMAT = 1
POINTER = "index.json"


@dataclass(frozen=True)
class Pointer:
    """The one file that changes: it names the catalogue of the last commit."""

    format: int
    catalogue: str
    digest: str

    @classmethod
    def read(cls, folder: Path) -> "Pointer":
        """Read a store's pointer."""
        path = folder / POINTER
        if not path.is_file():
            raise StoreError(f"{folder}: is not an index (it has no {POINTER})")
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise StoreError(
                    f"{folder}: has format {fields['format']}, newer than the {FORMAT} that this "
                    "cbir reads: upgrade cbir"
                )
            return cls(fields["format"], Path(fields["catalogue"]).name, fields["digest"])
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(path, "it cannot be parsed") from error

    def encode(self) -> bytes:
        """Return the content of the file."""
        return json.dumps(asdict(self), indent=2).encode() + b"\n"


class Snapshot:
    """The last commit of the store in `folder`. Safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        while True:
            self.pointer = Pointer.read(folder)
            try:
                self._open()
                return
            except (OSError, duckdb.IOException) as error:
                if not self.is_stale():  # otherwise a newer commit has just deleted these files
                    raise damaged(folder, " ".join(str(error).split())) from error

    def _open(self) -> None:
        path = self.folder / self.pointer.catalogue
        Mapped.open(path).verify(self.pointer.digest)
        self._database = catalogue.open_read_only(path)
        self.layout = Layout(*self.rows("FROM layout")[0])
        records = map(Record._make, self.rows("FROM segments"))
        self.segments = {r.segment: Segment(self.folder, r, self.layout) for r in records}
        self.extents = {e.entry: e for e in map(Extent._make, self.rows("FROM entries"))}

    def is_stale(self) -> bool:
        """Tell whether there is a newer commit."""
        return Pointer.read(self.folder) != self.pointer

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Query the catalogue."""
        return self._database.cursor().execute(sql, parameters).fetchall()

    def columns(self, sql: str, parameters: Sequence[object] = ()) -> dict[str, Any]:
        """Query the catalogue for one array per column."""
        return self._database.cursor().execute(sql, parameters).fetchnumpy()

    def read(self, entry: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return an entry's vectors and ids, in place on the disk."""
        extent = self.extents[entry]
        return self.segments[extent.segment].read(extent)

    def blob(self, entry: int, number: int) -> bytes:
        """Return one of an entry's blobs."""
        extent = self.extents[entry]
        return unpack(self.segments[extent.segment].packed_blobs(extent), number)

    def tally(
        self, codes: Bytes, lists: Ints, weights: Floats, radius: float, allowed: NDArray[np.bool_]
    ) -> Floats:
        """Search the inverted lists, and return the votes of each entry that is `allowed`.

        A code gives its weight to an equal one, falling to nothing at the squared `radius`.
        """
        votes = np.zeros(len(allowed))
        for segment in self.segments.values():
            queries, entries, distances = segment.lists.within(codes, lists, radius, allowed)
            votes += np.bincount(entries, weights[queries] * (1 - distances / radius), len(votes))
        return votes

    def check(self) -> None:
        """Verify every checksum, and that FAISS holds just what the catalogue lists."""
        listed = {name: np.zeros(3, int) for name in self.segments}
        for extent in self.extents.values():
            self.read(extent.entry)
            self.segments[extent.segment].packed_blobs(extent)
            listed[extent.segment] += 1, extent.vector_count, extent.code_count
        for name, segment in self.segments.items():
            held = segment.record.entry_count, len(segment.vectors), len(segment.lists)
            if held != tuple(listed[name]):
                raise damaged(self.folder / name, "FAISS and DuckDB disagree on what it holds")
