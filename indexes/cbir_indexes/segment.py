"""A segment: three immutable files that hold the vectors, ids and blobs of some entries."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbir_indexes import files, flat
from cbir_indexes.errors import damaged
from cbir_indexes.files import Bytes, Mapped, digest
from cbir_indexes.lists import Ints, InvertedLists

SUFFIXES = (".vectors.faiss", ".lists.faiss", ".data")
HEADER_BYTES = 256  # covers all that FAISS reads of a flat file before its vectors


@dataclass(frozen=True)
class Layout:
    """What a store holds: the kind of its vectors, and the shape of its inverted lists."""

    kind: flat.Kind
    code_width: int
    list_count: int


@dataclass(frozen=True)
class Entry:
    """The unit that is added and removed.

    `vectors` (n, d) are kept exactly, each with one of the 64-bit `ids`. `codes` (m, width) go
    into the inverted `lists` (m,), under the number of the entry. `blobs` are opaque.
    """

    vectors: NDArray[Any]
    ids: NDArray[np.int64]
    codes: Bytes
    lists: Ints
    blobs: Sequence[bytes]


class Extent(NamedTuple):
    """A row of the table `entries`: where an entry lies in its segment."""

    entry: int
    segment: str
    first_vector: int
    vector_count: int
    code_count: int
    first_byte: int
    byte_count: int
    vectors_digest: str
    ids_digest: str
    blobs_digest: str


class Record(NamedTuple):
    """A row of the table `segments`."""

    segment: str
    entry_count: int
    byte_count: int
    header_digest: str
    lists_digest: str


class Segment:
    """An open segment. Every part is verified before it is first used."""

    def __init__(self, folder: Path, record: Record, layout: Layout) -> None:
        self.record = record
        self._kind = layout.kind
        mapped = [Mapped.open(folder / f"{record.segment}{suffix}") for suffix in SUFFIXES]
        self._flat, self._lists, self._data = mapped
        self._verified: set[int] = set()
        if sum(file.data.size for file in mapped) != record.byte_count:
            raise damaged(folder / f"{record.segment}.*", "a file has the wrong size")

    @cached_property
    def vectors(self) -> NDArray[Any]:
        """All vectors, unverified."""
        self._flat.verify(self.record.header_digest, self._flat.data[:HEADER_BYTES])
        return flat.view(self._kind, self._flat.data)

    @cached_property
    def lists_file(self) -> Bytes:
        """The serialised inverted lists."""
        self._lists.verify(self.record.lists_digest)
        return self._lists.data

    @cached_property
    def lists(self) -> InvertedLists:
        """The inverted lists, searched in place."""
        return InvertedLists.view(self.lists_file)

    def read(self, extent: Extent) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return an entry's vectors and ids."""
        vectors = self.vectors[extent.first_vector :][: extent.vector_count]
        ids = self._data.data[extent.first_byte :][: 8 * extent.vector_count]
        if extent.entry not in self._verified:
            self._flat.verify(extent.vectors_digest, vectors)
            self._data.verify(extent.ids_digest, ids)
            self._verified.add(extent.entry)
        return vectors, ids.view(np.int64)

    def packed_blobs(self, extent: Extent) -> Bytes:
        """Return an entry's blobs as `pack` left them."""
        packed = self._data.data[extent.first_byte :][8 * extent.vector_count : extent.byte_count]
        self._data.verify(extent.blobs_digest, packed)
        return packed


def pack(blobs: Sequence[bytes]) -> Bytes:
    """Join blobs behind a table of their offsets, padded so that what follows stays aligned."""
    offsets = np.cumsum([8 * (len(blobs) + 1), *map(len, blobs)], dtype="<i8")
    return np.frombuffer(b"".join([offsets.tobytes(), *blobs, bytes(-offsets[-1] % 8)]), np.uint8)


def unpack(packed: Bytes, number: int) -> bytes:
    """Return one of the blobs that `pack` joined."""
    start, end = packed[8 * number : 8 * number + 16].view("<i8")
    return packed[start:end].tobytes()


def write(
    folder: Path,
    layout: Layout,
    entries: Mapping[int, Entry],
    kept: Sequence[tuple[Segment, list[Extent]]],
) -> tuple[Record, list[Extent]]:
    """Write a segment of the entries that are `kept` from older segments, and of new ones."""
    lists = InvertedLists.empty(layout.code_width, layout.list_count)
    parts = []
    for old, extents in kept:
        lists.take(old.lists_file, [extent.entry for extent in extents])
        parts += [(e.entry, e.code_count, *old.read(e), old.packed_blobs(e)) for e in extents]
    for number, new in entries.items():
        lists.add(new.codes, new.lists, np.full(len(new.codes), number))
        parts.append((number, len(new.codes), new.vectors, new.ids, pack(new.blobs)))

    name = secrets.token_hex(8)
    extents = []
    row = 0
    byte = 0
    for number, code_count, vectors, ids, blobs in parts:
        size = ids.nbytes + blobs.nbytes
        digests = map(digest, (vectors, ids, blobs))
        extents.append(Extent(number, name, row, len(ids), code_count, byte, size, *digests))
        row, byte = row + len(ids), byte + size
    flat_file = flat.serialise(layout.kind, [p[2] for p in parts])
    lists_file = lists.serialise()
    data = [chunk for part in parts for chunk in part[3:]]
    contents: list[Sequence[files.Chunk]] = [[flat_file], [lists_file], data]
    for suffix, chunks in zip(SUFFIXES, contents, strict=True):
        files.write(folder / f"{name}{suffix}", chunks)
    size = flat_file.size + lists_file.size + byte
    digests = map(digest, (flat_file[:HEADER_BYTES], lists_file))
    return Record(name, len(parts), size, *digests), extents
