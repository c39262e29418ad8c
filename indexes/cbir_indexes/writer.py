"""Writing a store. A commit writes new files, syncs them, and swaps one pointer."""

import os
import re
import secrets
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from cbir_indexes import catalogue, files, segment
from cbir_indexes.errors import StoreError, damaged
from cbir_indexes.segment import Entry, Extent, Layout, Record, Segment
from cbir_indexes.snapshot import FORMAT, POINTER, Pointer, Snapshot

SEGMENT_BYTES = 256 << 20  # bounds the memory of a merge
LOCK_WAIT_S = 5.0
_LOCK, _HOLDER = "writer.lock", "writer.txt"
_OWN_FILE = re.compile(r"[0-9a-f]{16}\.(vectors\.faiss|lists\.faiss|data|duckdb(\.wal)?|pointer)")


class Writer:
    """The draft of the next commit. Change `database` and `add` entries, then `commit`.

    Deleting a row from its table `entries` erases that entry from the disk at the commit.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_new = not (folder / POINTER).exists()
        last = None if self.is_new else folder / Snapshot(folder).pointer.catalogue
        self.database = catalogue.draft(last)
        self._entries: dict[int, Entry] = {}
        self._next = self.database.sql(
            "SELECT coalesce(max(entry) + 1, 0) FROM entries"
        ).fetchall()[0][0]
        self.pending_bytes = 0

    def create(self, layout: Layout) -> None:
        """Give a new store its layout. Commit it before adding any entry."""
        self.insert("layout", [astuple(layout)])

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Append rows to a table of the draft."""
        catalogue.insert(self.database, table, rows)

    def insert_arrays(self, table: str, columns: Mapping[str, object]) -> None:
        """Append NumPy columns, by name, to a table of the draft. NaN becomes NULL."""
        self.database.register("arrays", dict(columns))
        self.database.execute(f"INSERT INTO {table} BY NAME FROM arrays").unregister("arrays")

    def add(self, entry: Entry) -> int:
        """Add an entry, and return its number."""
        number: int = self._next
        self._entries[number], self._next = entry, number + 1
        arrays = entry.vectors, entry.ids, entry.codes
        self.pending_bytes += sum(array.nbytes for array in arrays) + sum(map(len, entry.blobs))
        return number

    def commit(self, *, compact: bool = False) -> None:
        """Make the draft what readers see. With `compact`, leave as few segments as can be."""
        self._write_segments(compact)
        name = secrets.token_hex(8)
        path, draft = (self._folder / f"{name}.{suffix}" for suffix in ("duckdb", "pointer"))
        catalogue.save(self.database, path)
        files.sync(path)
        pointer = Pointer(FORMAT, path.name, files.digest(files.Mapped.open(path).data))
        files.write(draft, [pointer.encode()])
        files.sync(self._folder)
        draft.replace(self._folder / POINTER)
        files.sync(self._folder)
        self._entries, self.pending_bytes = {}, 0
        _sweep(self._folder)

    def _write_segments(self, compact: bool) -> None:
        layout = Layout(*self.database.sql("FROM layout").fetchall()[0])
        records = [Record(*row) for row in self.database.sql("FROM segments").fetchall()]
        live = defaultdict(list)
        for extent in map(Extent._make, self.database.sql("FROM entries").fetchall()):
            live[extent.segment].append(extent)
        entries = self._entries
        for group in _groups(records, live, self.pending_bytes, compact):
            names = [record.segment for record in group]
            kept = [
                (Segment(self._folder, r, layout), live[r.segment])
                for r in group
                if live[r.segment]
            ]
            for table in ("segments", "entries"):
                self.database.execute(f"DELETE FROM {table} WHERE segment IN ?", [names])
            if entries or kept:
                record, extents = segment.write(self._folder, layout, entries, kept)
                self.insert("segments", [record])
                self.insert("entries", extents)
            entries = {}


def _groups(
    records: list[Record], live: Mapping[str, list[Extent]], new_bytes: int, compact: bool
) -> list[list[Record]]:
    """Choose the segments to write again as one; the new entries join the first group.

    A segment is merged once as much has gathered after it, as in a binary counter, so an index
    that grows a scan at a time has few segments and copies each byte a few times.
    """
    groups: list[list[Record]] = [[]]
    size = new_bytes
    for record in sorted(records, key=lambda record: record.byte_count):
        fits = size + record.byte_count <= SEGMENT_BYTES
        if fits and (compact or record.byte_count <= 2 * size):
            groups[-1].append(record)
            size += record.byte_count
        else:
            groups.append([record])
            size = record.byte_count * compact
    whole = [[record] for record in records if len(live[record.segment]) == record.entry_count]
    return [group for i, group in enumerate(groups) if group not in whole or (new_bytes and not i)]


def _sweep(folder: Path) -> None:
    """Delete what the last commit does not use: older commits, and what a crash left."""
    used = set()
    if (folder / POINTER).exists():
        last = Snapshot(folder)
        used = {
            last.pointer.catalogue,
            *(s + end for s in last.segments for end in segment.SUFFIXES),
        }
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name not in used:
            path.unlink()


@contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """Become the one writer of the store in `folder`, which is made if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _refuse_other_folders(folder)
        with FileLock(folder / _LOCK, timeout=LOCK_WAIT_S):
            _sweep(folder)
            (folder / _HOLDER).write_text(f"process {os.getpid()} on {socket.gethostname()}")
            try:
                yield Writer(folder)
            except BaseException:
                _sweep(folder)
                raise
            finally:
                (folder / _HOLDER).unlink(missing_ok=True)
    except Timeout as error:
        holder = "".join(path.read_text() for path in folder.glob(_HOLDER)) or "another process"
        raise StoreError(f"{folder}: is being written by {holder}: try again later") from error
    except (
        OSError,
        duckdb.IOException,
        duckdb.FatalException,
        duckdb.TransactionException,
    ) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise StoreError(
            f"{folder}: cannot be written ({cause}); its last commit is kept"
        ) from error


def _refuse_other_folders(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()} - {_LOCK, _HOLDER}
    if (folder / POINTER).exists():
        return
    if any(name.endswith(segment.SUFFIXES) for name in filter(_OWN_FILE.fullmatch, names)):
        raise damaged(folder, f"{POINTER} is missing")
    if any(not _OWN_FILE.fullmatch(name) and not name.startswith(".") for name in names):
        raise StoreError(f"{folder}: is not an index and is not empty: name a new folder")
