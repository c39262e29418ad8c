"""The DuckDB side of a commit: one immutable database file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection

SCHEMA = """
CREATE TABLE layout (kind TEXT, code_width INTEGER, list_count INTEGER);
CREATE TABLE segments (
    segment TEXT, entry_count BIGINT, byte_count BIGINT, header_digest TEXT, lists_digest TEXT);
CREATE TABLE entries (
    entry BIGINT, segment TEXT, first_vector BIGINT, vector_count BIGINT, code_count BIGINT,
    first_byte BIGINT, byte_count BIGINT, vectors_digest TEXT, ids_digest TEXT, blobs_digest TEXT);
"""
_OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def open_read_only(path: Path) -> Connection:
    """Open a committed catalogue, with no way out to other files."""
    return duckdb.connect(path, read_only=True, config=_OFFLINE | {"enable_external_access": False})


def draft(path: Path | None) -> Connection:
    """Return a database in memory: a copy of a catalogue, or an empty one."""
    database = duckdb.connect(config=_OFFLINE | {"temp_directory": ""})  # nothing spills to disk
    if path is None:
        return database.execute(SCHEMA)
    with _attached(database, path, "READ_ONLY"):
        database.execute("COPY FROM DATABASE file TO memory")
    return database


def insert(database: Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    """Append rows to a table in one statement."""
    if rows:
        columns = [list(column) for column in zip(*rows, strict=True)]
        unnested = ", ".join(["unnest(?)"] * len(columns))
        database.execute(f"INSERT INTO {table} SELECT {unnested}", columns)


def save(database: Connection, path: Path) -> None:
    """Copy a draft's live rows to a new file, which thus holds no trace of deleted ones."""
    with _attached(database, path, "BLOCK_SIZE 16384, STORAGE_VERSION 'v1.2.0'"):
        database.execute("COPY FROM DATABASE memory TO file; CHECKPOINT file")


@contextmanager
def _attached(database: Connection, path: Path, options: str) -> Iterator[None]:
    literal = duckdb.ConstantExpression(str(path.absolute()))  # ATTACH takes no parameter
    database.execute(f"ATTACH {literal} AS file ({options})")
    yield
    database.execute("DETACH file")
