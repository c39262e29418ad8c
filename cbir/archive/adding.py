"""Adding scans to an index, commit by commit."""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cbir.archive import schema
from cbir.archive.ingest import Ingest, Prepared
from cbir.archive.metadata import Joined, Metadata
from cbir.archive.volumes import Volumes
from cbir.atlas.labels import LabelMap
from cbir.core.arrays import Floats
from cbir.core.errors import InputError, NotAScanError
from cbir.core.options import Plane
from cbir.core.progress import Progress, silent
from cbir.core.workers import Workers, each
from cbir.io.names import absolute
from cbir.io.readers import Scan
from cbir.io.source import Source
from cbir.matching.method import Method
from cbir.model import coarse as sketch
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

    def reject(self, error: InputError) -> None:
        """Count an input as skipped if it is a sound file of something else, or else as failed."""
        (self.skipped if isinstance(error, NotAScanError) else self.failed).append(error)


@dataclass(frozen=True)
class Addition:
    """What is to be done with each scan besides describing it. `None` changes nothing."""

    atlas: bool | None = None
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
    """The next commit of an index, with what is needed to recognise the scans that it has."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._volumes = Volumes(writer)
        self._stamps = dict(writer.database.sql("SELECT stamp, volume FROM stamps").fetchall())
        stacks = "SELECT fingerprint, plane FROM stacks JOIN volumes USING (volume)"
        self._planes: set[tuple[str, Plane]] = set(writer.database.sql(stacks).fetchall())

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
        sources: dict[str, str] = {}  # where this run found each volume
        for scan in scans:
            stamp = scan.stamp((ingest.planes, ingest.frame)) if isinstance(scan, Source) else None
            if isinstance(scan, Source) and (name := self._stamps.get(stamp)):
                report.already_there.append(name)
                sources.setdefault(name, absolute(scan.label))
            else:
                fresh.append(scan)
                stamps.append(stamp)
        results = each(replace(ingest, known=frozenset(self._planes)), fresh, cluster)
        wait_s, last_commit = FIRST_COMMIT_S, time.monotonic()
        for result, stamp in zip(progress(results, len(fresh), "Indexing"), stamps, strict=True):
            try:
                if isinstance(result, InputError):
                    raise result
                sources.setdefault(self._write(result, stamp, addition, report), result.source)
            except InputError as error:
                report.reject(error)
            if self._writer.pending_bytes > COMMIT_BYTES or time.monotonic() - last_commit > wait_s:
                self._commit(sources, addition)
                wait_s = min(2 * wait_s, LONGEST_COMMIT_S)
                last_commit = time.monotonic()
        if fresh or addition != Addition():
            joined = self._commit(sources if scans else None, addition)
            report.notes.extend(joined.notes)
            report.failed.extend(joined.errors)
        return report

    def remove(self, names: Collection[str]) -> None:
        """Erase volumes from the disk, in one commit."""
        self._volumes.remove(names)
        self._writer.commit()

    def _write(
        self, scan: Prepared, stamp: str | None, addition: Addition, report: AddReport
    ) -> str:
        """Write what the index lacks of a scan, report it, and return its name."""
        volumes = self._volumes
        to_stored: Floats = np.eye(4)
        stacks = [s for s in scan.stacks if (scan.fingerprint, s.grid.plane) not in self._planes]
        if scan.fingerprint in volumes.names:
            volumes.follow(scan)
            to_stored = volumes.to_stored(scan) if stacks else to_stored
        else:
            report.notes.extend(
                f"{scan.origin.label} has changed since it was indexed as {name}, which is kept"
                for name in volumes.earlier_states(scan, addition.frame)
                if name not in report.added
            )
            volumes.add(scan, addition.name, addition.frame)
        name = volumes.names[scan.fingerprint]
        for stack in stacks:
            grid = stack.grid
            entry = self._writer.add(stack.entry)
            affine = (to_stored @ grid.affine).ravel().tolist()
            row = entry, name, grid.plane, affine, grid.positions.tolist(), *grid.shape
            self._writer.insert("stacks", [row])
            columns = {"entry": np.full(len(grid), entry), **stack.slices}
            self._writer.insert_arrays("slices", columns)
            self._planes.add((scan.fingerprint, grid.plane))
        if stamp:
            self._writer.insert("stamps", [(name, stamp)])
        (report.added if stacks else report.already_there).append(name)
        return name

    def _commit(self, sources: dict[str, str] | None, addition: Addition) -> Joined:
        """Commit, with what `addition` says of the scans so far."""
        if addition.atlas is not None:
            self._volumes.mark(sources or (), is_atlas=addition.atlas)
        if addition.labels:
            self._volumes.label(sources or (), addition.labels)
        table = addition.metadata
        joined = self._volumes.describe(table, sources) if table else Joined()
        self._writer.commit()
        return joined
