"""`index.json`, the one file of a store that changes. It names the files of the last commit."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cbir_indexes.errors import StoreError, damaged
from cbir_indexes.files import Record, digest

FORMAT = 2
POINTER = "index.json"


class OldFormatError(StoreError):
    """A store that must be upgraded before it is opened."""


@dataclass(frozen=True)
class Pointer:
    """A commit.

    Attributes:
        settings: The caller's own.
        next_entry: The id of the next entry. Ids are never used again.
        segments: Oldest first, each with the first id that it may hold.
        tables: The Parquet files of each table, oldest first.
        attachments: Whole files, by the caller's names for them.
    """

    settings: dict[str, str] = field(default_factory=dict)
    next_entry: int = 0
    segments: list[tuple[int, Record]] = field(default_factory=list)
    tables: dict[str, list[Record]] = field(default_factory=dict)
    attachments: dict[str, Record] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        """The files of the commit."""
        parts = (part for parts in self.tables.values() for part in parts)
        records = *(record for _, record in self.segments), *parts, *self.attachments.values()
        return {record.name for record in records}

    def encode(self) -> bytes:
        """Return the content of the file."""
        fields = {"format": FORMAT, **asdict(self)}
        return json.dumps(fields | {"digest": _digest(fields)}).encode()

    @classmethod
    def decode(cls, folder: Path, content: bytes) -> "Pointer":
        """Read back what `encode` wrote."""
        try:
            fields = json.loads(content)
            if (number := fields["format"]) > FORMAT:
                cause = f"has format {number}, newer than the {FORMAT} that this cbir reads"
                raise StoreError(f"{folder}: {cause}: upgrade cbir")
            if number < FORMAT:
                raise OldFormatError(f"{folder}: has format {number}: run `cbir index upgrade`")
            if fields.pop("digest") != _digest(fields):
                raise ValueError
            return cls(
                fields["settings"],
                fields["next_entry"],
                [(first, _record(row)) for first, row in fields["segments"]],
                {table: list(map(_record, rows)) for table, rows in fields["tables"].items()},
                {name: _record(row) for name, row in fields["attachments"].items()},
            )
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(folder / POINTER, "it cannot be parsed", "restore a copy") from error


def read(folder: Path) -> bytes:
    """Return the content of a store's pointer."""
    try:
        return (folder / POINTER).read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StoreError(f"{folder}: is not an index (it has no {POINTER})") from error
    except OSError as error:
        raise StoreError(f"{folder}: cannot be read: {error.strerror}") from error


def _record(row: list[Any]) -> Record:
    return Record(Path(row[0]).name, *row[1:])


def _digest(fields: dict[str, Any]) -> str:
    return digest(json.dumps(fields).encode())
