"""Files that are written once, synced, and checked whenever they are read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from cbir_indexes.errors import damaged

Bytes = NDArray[np.uint8]
Chunk = bytes | NDArray[Any]


def digest(*chunks: Chunk) -> str:
    """Return the checksum of the chunks, end to end."""
    state = xxhash.xxh3_64()
    for chunk in chunks:
        state.update(chunk if isinstance(chunk, bytes) else chunk.reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def write(path: Path, chunks: Iterable[Chunk]) -> None:
    """Write a file and wait until it is on the disk."""
    with path.open("wb") as file:
        file.writelines(chunk if isinstance(chunk, bytes) else chunk.data for chunk in chunks)
    sync(path)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Mapped:
    """A file in memory, which stays readable after a later commit deletes it."""

    path: Path
    data: Bytes

    @classmethod
    def open(cls, path: Path) -> "Mapped":
        """Map a file. No file of a store is empty."""
        if not path.stat().st_size:
            raise damaged(path, "the file is empty")
        return cls(path, np.asarray(np.memmap(path, np.uint8, "r")))

    def verify(self, expected: str, part: Chunk | None = None) -> None:
        """Raise unless the file, or this part of it, has the expected checksum."""
        if digest(self.data if part is None else part) != expected:
            raise damaged(self.path, "a checksum is wrong")
