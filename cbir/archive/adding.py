"""Adding scans to an index, and removing them."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from cbir.anatomy.labels import LabelMap
from cbir.archive import schema
from cbir.archive.identity import hashed, patient_label
from cbir.archive.ingest import Ingest, Prepared
from cbir.archive.metadata import Match, Metadata
from cbir.arrays import Floats
from cbir.errors import InputError, NotAScanError
from cbir.features.method import Method
from cbir.io.readers import Scan
from cbir.io.source import Source
from cbir.options import Plane, unknown_name
from cbir.parallel import Workers, each
from cbir.progress import Progress, silent
from cbir.similarity import sketch
from cbir_indexes.segment import Layout
from cbir_indexes.writer import Writer, writing

COMMIT_BYTES = 64 << 20
FIRST_COMMIT_S, LONGEST_COMMIT_S = 1.0, 30.0  # the wait doubles from one to the other


@dataclass(frozen=True)
class AddReport:
    """What became of each input: the names of volumes, and errors that say why not."""

    added: list[str] = field(default_factory=list)
    already_there: list[str] = field(default_factory=list)
    skipped: list[InputError] = field(default_factory=list)
    failed: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Addition:
    """What is to be done with each scan besides describing it."""

    atlas: bool = False
    labels: LabelMap | None = None
    metadata: Metadata | None = None
    name: str | None = None
    frame: int | None = None


@contextmanager
def editing(folder: Path, method: Method) -> Iterator["Editor"]:
    """Take the lock of an index, making it with this method if it is new."""
    with writing(folder) as writer:
        if writer.is_new:
            weights = method.weights
            sha256 = None if weights is None else hashlib.sha256(weights).hexdigest()
            settings = [method.name, method.preprocess, weights, sha256, secrets.token_hex(16)]
            writer.create(Layout(method.kind, sketch.CODE_WIDTH, sketch.LIST_COUNT))
            writer.database.execute(schema.SCHEMA)
            writer.database.execute("INSERT INTO settings VALUES (?, ?, ?, ?, ?)", settings)
            writer.commit()
        yield Editor(writer)


class Editor:
    """The tables of the next commit, with what is needed to name and recognise scans."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._database = writer, writer.database
        self._salt = self._rows("SELECT salt FROM settings")[0][0]
        self._names = dict(self._rows("SELECT fingerprint, volume FROM volumes"))
        self._stamps = dict(self._rows("SELECT stamp, volume FROM stamps"))
        self._planes: set[tuple[str, Plane]] = set(
            self._rows("SELECT fingerprint, plane FROM stacks JOIN volumes USING (volume)")
        )

    def add(
        self,
        scans: Sequence[Scan | InputError],
        ingest: Ingest,
        addition: Addition,
        cluster: Workers | None = None,
        progress: Progress = silent,
    ) -> AddReport:
        """Add scans, committing as it goes, so that a rerun has only the rest to do."""
        report, fresh, stamps = AddReport(), [], []
        for scan in scans:
            stamp = scan.stamp((ingest.planes, ingest.frame)) if isinstance(scan, Source) else None
            if name := self._stamps.get(stamp):
                report.already_there.append(name)
            else:
                fresh.append(scan)
                stamps.append(stamp)
        results = each(replace(ingest, known=frozenset(self._planes)), fresh, cluster)
        wait_s, last_commit = FIRST_COMMIT_S, time.monotonic()
        for result, stamp in zip(progress(results, len(fresh), "Indexing"), stamps, strict=True):
            if isinstance(result, InputError):
                errors = report.skipped if isinstance(result, NotAScanError) else report.failed
                errors.append(result)
                continue
            name, is_new = self._write(result, stamp, addition)
            (report.added if is_new else report.already_there).append(name)
            if self._writer.pending_bytes > COMMIT_BYTES or time.monotonic() - last_commit > wait_s:
                self._commit(report, addition)
                wait_s, last_commit = min(2 * wait_s, LONGEST_COMMIT_S), time.monotonic()
        if fresh or addition != Addition():
            troubles = self._commit(report, addition)
            report.notes.extend(troubles.notes)
            report.failed.extend(troubles.failed)
        return report

    def remove(self, names: Iterable[str]) -> None:
        """Erase volumes from the disk, in one commit."""
        names, known = list(names), set(self._names.values())
        for name in names:
            if name not in known:
                raise unknown_name("the index has no volume", name, known)
        for table in schema.BY_ENTRY:
            entries = "SELECT entry FROM stacks WHERE volume IN ?"
            self._database.execute(f"DELETE FROM {table} WHERE entry IN ({entries})", [names])
        for table in schema.BY_VOLUME:
            self._database.execute(f"DELETE FROM {table} WHERE volume IN ?", [names])
        self._writer.commit()

    def _rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._database.execute(sql, parameters).fetchall()

    def _write(self, scan: Prepared, stamp: str | None, addition: Addition) -> tuple[str, bool]:
        to_stored: Floats = np.eye(4)
        if scan.fingerprint not in self._names:
            self._write_volume(scan, addition)
        elif scan.stacks:
            to_stored = self._to_stored(scan)
        name = self._names[scan.fingerprint]
        stacks = [s for s in scan.stacks if (scan.fingerprint, s.grid.plane) not in self._planes]
        for stack in stacks:
            grid, entry = stack.grid, self._writer.add(stack.entry)
            geometry = (
                (to_stored @ grid.affine).ravel().tolist(),
                grid.positions.tolist(),
                *grid.shape,
            )
            self._writer.insert("stacks", [(entry, name, grid.plane, *geometry)])
            self._writer.insert_arrays(
                "slices", {"entry": np.full(len(grid), entry), **stack.slices}
            )
            self._planes.add((scan.fingerprint, grid.plane))
        if stamp:
            self._writer.insert("stamps", [(name, stamp)])
        return name, bool(stacks)

    def _to_stored(self, scan: Prepared) -> Floats:
        """Return the 4x4 into a known volume's world space: this file may have another header."""
        ((stored,),) = self._rows(
            "SELECT to_atlas FROM volumes WHERE fingerprint = ?", scan.fingerprint
        )
        if stored is None or scan.to_atlas is None:
            return np.eye(4)
        return np.linalg.solve(np.reshape(stored, (4, 4)), scan.to_atlas)

    def _patient(self, identity: str) -> str:
        """Return the label that a patient already has, or a new one that no other has."""
        code, label = hashed(identity, self._salt), patient_label(identity, self._salt)
        if known := self._rows("SELECT patient FROM volumes WHERE identity = ? LIMIT 1", code):
            return str(known[0][0])
        is_taken = self._rows("FROM volumes WHERE patient = ? AND identity <> ?", label, code)
        return f"{label}-{code[:6]}" if is_taken else label

    def _write_volume(self, scan: Prepared, addition: Addition) -> None:
        origin = scan.origin
        source = origin.label if origin.label.startswith("<") else _stored(origin.label)
        name = self._free_name(addition.name or scan.name, Path(source if origin.name else ""))
        identity = origin.identity and hashed(origin.identity, self._salt)
        patient = self._patient(origin.identity) if origin.identity else name
        to_atlas = None if scan.to_atlas is None else scan.to_atlas.ravel().tolist()
        geometry = scan.side_known, scan.geometry_from, scan.placed_confidently, to_atlas
        files = [_stored(file) for file in origin.files], scan.files_plane, addition.frame
        self._writer.insert(
            "volumes",
            [(name, patient, identity, scan.fingerprint, source, False, *geometry, *files)],
        )
        self._names[scan.fingerprint] = name

    def _free_name(self, stem: str, source: Path) -> str:
        """Tell equal names apart by their folders, or else by a number."""
        stem, folders = _text(stem), source.parent.parts[1:]
        by_folder = (
            "_".join([*folders[-depth:], stem]) for depth in range(1, min(len(folders), 3) + 1)
        )
        taken = set(self._names.values())
        names = chain([stem], by_folder, (f"{stem}-{number}" for number in count(2)))
        return next(name for name in names if name not in taken)

    def _commit(self, report: AddReport, addition: Addition) -> AddReport:
        """Commit, with what `addition` says of the scans so far. Return the table's troubles."""
        names, troubles = report.added + report.already_there, AddReport()
        if addition.atlas and names:
            self._database.execute("UPDATE volumes SET is_atlas = true WHERE volume IN ?", [names])
        if addition.labels and names:
            self._database.execute("DELETE FROM labels WHERE volume IN ?", [names])
            self._writer.insert("labels", [(name, addition.labels.encode()) for name in set(names)])
        if addition.metadata:
            troubles = self._join(addition.metadata)
        self._writer.commit()
        return troubles

    def _join(self, table: Metadata) -> AddReport:
        joined = table.join(
            self._rows("SELECT volume, patient, identity, source FROM volumes"), self._salt
        )
        matches = {name: found for name, found in joined.items() if isinstance(found, Match)}
        if matches:
            names, patients = list(matches), [match.patient for match in matches.values()]
            self._database.execute(
                "UPDATE volumes SET patient = new "
                "FROM (SELECT unnest(?) AS name, unnest(?::TEXT[]) AS new) "
                "WHERE volume = name AND new IS NOT NULL",
                [names, patients],
            )
            self._database.execute(
                "DELETE FROM metadata WHERE volume IN ? AND name IN ?::TEXT[]",
                [names, table.columns],
            )
            rows = [
                (name, *item) for name, match in matches.items() for item in match.values.items()
            ]
            self._writer.insert("metadata", rows)
        unused = len(table.rows) - len({match.line for match in matches.values()})
        notes = [f"{table.path}: {unused} of {len(table.rows)} rows were not used"] * bool(unused)
        if table.private:
            notes.append(
                f"{table.path}: left out, as they may identify people: {', '.join(table.private)}"
            )
        return AddReport(
            failed=[e for e in joined.values() if isinstance(e, InputError)], notes=notes
        )


def _stored(path: str) -> str:
    return _text(os.path.abspath(path))  # noqa: PTH100 (unlike `resolve`, it keeps links as given)


def _text(path: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, which DuckDB refuses."""
    return os.fsencode(path).decode(errors="backslashreplace")
