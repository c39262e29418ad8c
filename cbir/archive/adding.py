"""Adding scans to an index, commit by commit."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cbir.archive.draft import Draft
from cbir.archive.following import Arrival, take_in
from cbir.archive.identity import People
from cbir.archive.ingest import Ingest, LoosePicturesError, Prepared
from cbir.archive.metadata import Known, Metadata
from cbir.archive.records import Copy
from cbir.atlas.labels import LabelMap
from cbir.core.errors import InputError, NotAScanError
from cbir.core.options import PLANES
from cbir.core.progress import Progress, silent
from cbir.core.workers import Workers, each
from cbir.io.paths import absolute
from cbir.io.readers import Scan
from cbir.io.source import Source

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


@dataclass
class Addition:
    """One call of `add`, with what is to be done with each scan besides describing it.

    It commits as it goes, so that a rerun has only the rest to do.
    """

    draft: Draft
    ingest: Ingest
    atlas: bool | None = None
    labels: LabelMap | None = None
    metadata: Metadata | None = None
    name: str | None = None
    cluster: Workers | None = None
    progress: Progress = silent
    report: AddReport = field(default_factory=AddReport)

    def run(self, scans: Sequence[Scan | InputError]) -> AddReport:
        """Add the scans. A table is joined last, when all that a row might fit are there."""
        loose = self._add(scans)
        self._add([Source.of(path) for folder in loose for path in folder.paths])
        if self.metadata:
            self._join(self.metadata, self._names() if scans else None)
        self._commit()
        return self.report

    def _add(self, scans: Sequence[Scan | InputError]) -> list[Source]:
        """Add scans, and return the folders of pictures that make no one head."""
        draft, asked = self.draft, ascii((self.ingest.planes, self.ingest.frame))
        fresh, loose = [], []
        for scan in scans:
            stamp = scan.stamp() if isinstance(scan, Source) else None
            if name := draft.done.get((stamp, asked)):
                self.report.already_there.append(name)
            elif isinstance(scan, Source) and scan.is_loose(draft.is_source):
                loose.append(scan)
            else:
                fresh.append((scan, stamp))
        known = {(f, p) for f, name in draft.by_fingerprint.items() for p in draft.entries[name]}
        ingest = replace(self.ingest, known=known)
        results = each(ingest, (scan for scan, _ in fresh), self.cluster) if fresh else ()
        wait_s, last_commit = FIRST_COMMIT_S, time.monotonic()
        for result, (scan, stamp) in zip(
            self.progress(results, len(fresh), "Indexing"), fresh, strict=True
        ):
            if isinstance(result, LoosePicturesError) and isinstance(scan, Source):
                loose.append(scan)
            elif isinstance(result, InputError):
                self.report.reject(result)
            elif not isinstance(scan, InputError):
                self._write(
                    scan, result, replace(copy_of(scan, result, draft.people), stamp=stamp), asked
                )
            if draft.writer.pending_bytes > COMMIT_BYTES or time.monotonic() - last_commit > wait_s:
                self._commit()
                wait_s, last_commit = min(2 * wait_s, LONGEST_COMMIT_S), time.monotonic()
        return loose

    def _write(self, scan: Scan, prepared: Prepared, copy: Copy, asked: str) -> None:
        copy = replace(copy, frame=self.ingest.frame, asked=[asked])
        notes = [*prepared.origin.notes, *prepared.notes]
        arrival = Arrival(prepared, copy, partial(self._again, scan), self.name, notes)
        try:
            if not prepared.stacks and prepared.fingerprint not in self.draft.by_fingerprint:
                arrival.scan = self._again(scan, ())  # its volume has been replaced meanwhile
            name, is_new = take_in(self.draft, self.ingest.model, arrival)
        except InputError as error:
            self.report.reject(error)
            return
        (self.report.added if is_new else self.report.already_there).append(name)
        self.report.notes.extend(f"{prepared.origin.label}: {note}" for note in notes)

    def _again(self, scan: Scan, more: Collection[str]) -> Prepared:
        planes = tuple(plane for plane in PLANES if plane in {*self.ingest.planes, *more})
        return replace(self.ingest, planes=planes)(scan)

    def _names(self) -> set[str]:
        return {*self.report.added, *self.report.already_there} & self.draft.patients.keys()

    def _commit(self) -> None:
        """Commit, with the marks of the scans so far."""
        for record in () if self.atlas is None else self.draft.records(self._names()):
            if record.is_atlas != self.atlas:
                self.draft.put(replace(record, is_atlas=bool(self.atlas)))
        if self.labels and self._names():
            self.draft.label(self._names(), self.labels.encode())
        self.draft.commit()

    def _join(self, table: Metadata, names: set[str] | None) -> None:
        """Join a table to some volumes and their patients' others, or else to all."""
        draft = self.draft
        patients = {draft.patients[name] for name in (draft.patients if names is None else names)}
        chosen = draft.records([v for v, patient in draft.patients.items() if patient in patients])
        known = [
            Known(
                record.volume,
                record.patient,
                tuple(filter(None, (copy.identity for copy in record.copies))),
                tuple(filter(None, (copy.source for copy in record.copies))),
            )
            for record in chosen
        ]
        joined = table.join(known, draft.people, draft.patients)
        for record in chosen:
            if (values := joined.values.get(record.volume)) is not None:
                kept = {k: v for k, v in record.metadata.items() if k not in table.columns}
                patient = joined.patients.get(record.volume, record.patient)
                draft.put(replace(record, patient=patient, metadata=kept | values))
        self.report.notes.extend(joined.notes)
        self.report.failed.extend(joined.errors)


def copy_of(scan: Scan, prepared: Prepared, people: People) -> Copy:
    """Return what is kept of the place where a scan was found."""
    origin, (affine, side_known) = prepared.origin, prepared.header
    is_file = not origin.label.startswith("<")
    paths = list(map(str, scan.paths)) if isinstance(scan, Source) else [origin.label] * is_file
    identity, qualifiers = people.hashes(origin.identity)
    return Copy(
        source=absolute(origin.label) if is_file else origin.label,
        # The files of the slices come first, in their order; then any that were left out.
        paths=list(map(absolute, [*origin.files, *sorted(set(paths) - set(origin.files))]))
        if origin.files
        else list(map(absolute, paths)),
        affine=None if affine is None else affine.ravel().tolist(),
        side_known=side_known,
        identity=identity,
        qualifiers=qualifiers,
    )
