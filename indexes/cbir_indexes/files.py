"""Files that are written once, synced, and checked whenever they are read."""

import os
import secrets
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from cbir_indexes.errors import damaged

Bytes = NDArray[np.uint8]
Chunk = bytes | NDArray[Any]


class Record(NamedTuple):
    """A file of a commit. `digest` covers its bytes from `start` on."""

    name: str
    size: int
    digest: str
    start: int = 0


def digest(chunk: Chunk) -> str:
    """Return a checksum."""
    return xxhash.xxh3_64_hexdigest(chunk if isinstance(chunk, bytes) else as_bytes(chunk).data)


def as_bytes(array: NDArray[Any]) -> Bytes:
    """Return an array's memory."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def new_name(suffix: str) -> str:
    """Return a name that no file of any commit has had."""
    return f"{secrets.token_hex(8)}.{suffix}"


def write(path: Path, chunks: Iterable[Chunk]) -> None:
    """Write a file and wait until it is on the disk."""
    with path.open("wb") as file:
        file.writelines(c if isinstance(c, bytes) else as_bytes(c).data for c in chunks)
    sync(path)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Pinned:
    """A file that stays readable after a later commit deletes it. Damage shows when it is used."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.path, self.record = folder / record.name, record
        try:
            self._file = self.path.open("rb")
        except FileNotFoundError:
            self.is_missing = True
        else:
            self.is_missing = False
            weakref.finalize(self, self._file.close)

    @cached_property
    def data(self) -> Bytes:
        """The file, mapped. What its record's digest covers has been verified."""
        if self.is_missing or os.fstat(self._file.fileno()).st_size != self.record.size:
            raise damaged(self.path, "it is missing" if self.is_missing else "it has another size")
        data = np.asarray(np.memmap(self._file, np.uint8, "r"))
        self.verify(data[self.record.start :], self.record.digest)
        return data

    @property
    def alias(self) -> str:
        """A path to the verified file that outlives its name, and that DuckDB does not parse."""
        _ = self.data
        return f"/dev/fd/{self._file.fileno()}"

    def verify(self, part: Chunk, expected: str) -> None:
        """Raise unless a part of the file has the expected checksum."""
        if digest(part) != expected:
            raise damaged(self.path, "a checksum is wrong")
