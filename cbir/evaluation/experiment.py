"""A cohort with its truth, and the work that each experiment does on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import xxhash

from cbir.api.duplicates import duplicates
from cbir.archive import builtin
from cbir.archive.adding import Addition, editing
from cbir.archive.archive import Archive
from cbir.archive.ingest import Ingest
from cbir.archive.metadata import Metadata
from cbir.core.errors import InputError, NotAScanError, UsageError
from cbir.core.options import Plane, unknown_name
from cbir.core.progress import Progress
from cbir.core.workers import Workers, each
from cbir.data import ATLAS
from cbir.evaluation import cohort
from cbir.evaluation.cohort import Member
from cbir.evaluation.localisation import (
    Expected,
    Localisation,
    Standard,
    read_expected,
    relative_heights,
)
from cbir.evaluation.results import Record, Results
from cbir.evaluation.retrieval import LEVEL, Retrieval
from cbir.evaluation.trial import Trial
from cbir.localisation.dense import shipped
from cbir.matching.method import Method

Work = Callable[[Member], list[Record]]
TRUTHS = {
    "manifest": "manifest matrices",
    "registration": "independent registration",
    "offset": "median offset",
}


def key(*parts: object) -> str:
    """Return a short hash of some plain values."""
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def method_key(method: Method) -> str:
    """Return what tells one method, with its steps and weights, from another."""
    return key(method.name, method.preprocess, xxhash.xxh3_64_hexdigest(method.weights or b""))


def member_key(member: Member) -> str:
    """Return a hash of all that a member's results depend on."""
    to_mni = None if member.to_mni is None else member.to_mni.round(3).tolist()
    return key(member.fingerprint, member.name, member.patient, member.columns, to_mni)


@dataclass(eq=False)
class Experiment:
    """Reads the scans once, and gathers what went wrong and what the user should know."""

    folder: Path
    results: Results
    cluster: Workers | None
    progress: Progress
    frame: int | None = None
    truth: str = ""
    truth_file: Path | None = None
    expected: Expected = field(default_factory=dict)
    members: list[Member] = field(default_factory=list)
    failed: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def choose_truth(self, truth: str | None, members: Sequence[Member]) -> None:
        """Take the truth that is named; else the manifest's, if it has matrices; else register."""
        has_matrices = all(member.to_mni is not None for member in members)
        truth = truth or ("manifest" if has_matrices else "registration")
        if truth == "manifest" and not has_matrices:
            raise UsageError("--truth manifest needs a to_mni for every scan, the references too")
        if truth not in TRUTHS and not truth.lower().endswith(".csv"):
            raise UsageError(
                f"truth must be one of {', '.join(TRUTHS)}, or a CSV file, not {truth!r}"
            )
        self.truth = TRUTHS.get(truth, "expected slices")
        self.truth_file = None if truth in TRUTHS else Path(truth)

    def enrol(self, members: list[Member], metadata: Metadata | None) -> None:
        """Read, name and place the scans. Registrations are kept for the next run."""
        registers = self.truth == TRUTHS["registration"]
        known = self.results.registrations
        members = [replace(member, frame=self.frame) for member in members]
        stamps = [member.source.stamp(self.frame) for member in members]
        if registers:
            members = [
                replace(m, to_mni=known.get(s)) for m, s in zip(members, stamps, strict=True)
            ]
        examined = each(partial(cohort.examine, register=registers), members, self.cluster)
        for found, stamp in zip(
            self.progress(examined, len(members), "Reading scans"), stamps, strict=True
        ):
            if isinstance(found, InputError):
                self.reject(found)
                continue
            self.members.append(found)
            if registers and stamp and stamp not in known and found.to_mni is not None:
                self.results.save_registration(stamp, found.to_mni)
        self.members = cohort.named(self.members, metadata, self.results.salt)
        if self.truth_file:
            self.expected = read_expected(self.truth_file, cohort.directory_of(self.members))
        if unknown := {scan for scan, *_ in self.expected} - {m.name for m in self.members}:
            self.notes.append(f"The truth lists scans not given: {', '.join(sorted(unknown))}")

    def reject(self, error: InputError) -> None:
        """Note a file that is no scan, or count one that failed."""
        if isinstance(error, NotAScanError):
            self.notes.append(f"Left out: {error}")
        else:
            self.failed.append(error)

    def reference(self, name: str) -> Member:
        """Return the built-in atlas, or the member of this name or path."""
        if name in ("atlas", builtin.NAME):
            return Member(
                cohort.source_of(ATLAS), {"group": "atlas"}, np.eye(4), builtin.NAME, builtin.NAME
            )
        if member := cohort.called(self.members, name):
            return member
        raise unknown_name(
            "there is no reference", name, ["atlas", *(m.name for m in self.members)]
        )

    @cached_property
    def people(self) -> dict[str, frozenset[str]]:
        """For each patient, all the ids that are probably the same person."""
        people = {member.patient: frozenset([member.patient]) for member in self.members}
        archive, entries = self.index(shipped(), ())
        patients = {archive.scan_of[entry].name: member.patient for member, entry in entries}
        copies = {member.fingerprint: member.patient for member in self.members}
        pairs = {(member.patient, copies[member.fingerprint]) for member in self.members}
        for pair in duplicates(archive.snapshot.folder, progress=self.progress):
            if pair.a in patients and pair.b in patients:
                pairs.add((patients[pair.a], patients[pair.b]))
        for a, b in sorted(pair for pair in pairs if pair[0] != pair[1]):
            self.notes.append(
                f"{a} and {b} are probably one person, so neither was matched with the other"
            )
            joined = people[a] | people[b]
            people |= dict.fromkeys(joined, joined)
        return people

    def index(
        self, method: Method, planes: tuple[Plane, ...]
    ) -> tuple[Archive, list[tuple[Member, int]]]:
        """Index the patients in the output folder, and return the entry of each."""
        folder = self.folder / "indexes" / key(method_key(method), planes)
        patients = [member for member in self.members if member.group != "atlas"]
        with editing(folder, method) as editor:
            editor.add(
                [m.source for m in patients],
                Ingest(method, planes, self.frame),
                Addition(frame=self.frame),
                self.cluster,
                self.progress,
            )
        archive = Archive(folder)
        entries = dict(
            archive.snapshot.rows(
                "SELECT fingerprint, entry FROM stacks JOIN volumes USING (volume)"
            )
        )
        return archive, [(m, entries[m.fingerprint]) for m in patients if m.fingerprint in entries]

    def localisation(self, trial: Trial, references: Sequence[Member]) -> Work:
        """Describe the references."""
        standards = []
        for member in references:
            volume = member.volume()
            is_atlas = member.group == "atlas"
            reference = trial.describe(volume, np.eye(4) if member.name == builtin.NAME else None)
            people = frozenset([member.patient]) if is_atlas else self.people[member.patient]
            standards.append(
                Standard(member, reference, relative_heights(volume.stack(trial.plane)), people)
            )
        return Localisation(trial, standards, self.truth, self.expected)

    def retrieval(self, trial: Trial, relevant: str) -> Work:
        """Index the cohort."""
        truth = self.truth if relevant == LEVEL else "metadata"
        return Retrieval(
            trial, *self.index(trial.method, (trial.plane,)), self.people, relevant, truth
        )
