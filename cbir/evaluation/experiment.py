"""A cohort with its truth, and the work that each experiment does on it."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import xxhash

import cbir
from cbir.api.duplicates import duplicates
from cbir.archive.adding import Addition
from cbir.archive.archive import Archive
from cbir.archive.draft import drafting
from cbir.archive.ingest import Ingest
from cbir.archive.metadata import Metadata
from cbir.archive.settings import Settings, model_of
from cbir.atlas.atlas import ICBM152
from cbir.core.errors import InputError, NotAScanError, UsageError
from cbir.core.options import Plane, unknown_name
from cbir.core.progress import Progress
from cbir.core.workers import Workers, each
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
from cbir.evaluation.retrieval import LEVEL, MASK, Retrieval
from cbir.evaluation.trial import Trial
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
    """Return what tells one method, with its steps, its weights and its code, from another."""
    weights = xxhash.xxh3_64_hexdigest(method.weights or model_of(method).content)
    return key(
        method.name, method.preprocess, weights, _own_code(), *map(_code, type(method).__mro__)
    )


@cache
def _own_code() -> str:
    return key(*(path.read_bytes() for path in sorted(Path(cbir.__file__).parent.rglob("*.py"))))


def _code(kind: type) -> object:
    """Return the file that a class was made from or, if it was typed in, its functions' code."""
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(kind)).read_bytes()
    functions = filter(inspect.isfunction, vars(kind).values())
    return [(f.__code__.co_code, f.__code__.co_names, f.__code__.co_consts) for f in functions]


def member_key(member: Member) -> str:
    """Return a hash of all that a member's results depend on."""
    to_mni = None if member.to_mni is None else member.to_mni.round(3).tolist()
    return key(
        member.fingerprint,
        member.name,
        member.patient,
        member.columns,
        to_mni,
        sorted(member.lesion.voxels),
    )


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

    def enrol(self, members: list[Member], metadata: Metadata | None, takes_pictures: bool) -> None:
        """Read, name and place the scans. Registrations are kept for the next run."""
        registers = self.truth == TRUTHS["registration"]
        known = self.results.registrations
        members = [replace(member, frame=self.frame) for member in members]
        stamps = [(stamp := member.source.stamp()) and key(stamp, self.frame) for member in members]
        if registers:
            members = [
                replace(m, to_mni=known.get(s)) for m, s in zip(members, stamps, strict=True)
            ]
        examined = each(
            partial(cohort.examine, register=registers, takes_pictures=takes_pictures),
            members,
            self.cluster,
        )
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
        if name in ("atlas", ICBM152.name):
            return Member(
                cohort.source_of(ICBM152.image_file),
                {"group": "atlas"},
                np.eye(4),
                ICBM152.name,
                ICBM152.name,
            )
        if member := cohort.called(self.members, name):
            return member
        raise unknown_name(
            "there is no reference", name, ["atlas", *(m.name for m in self.members)]
        )

    @cached_property
    def people(self) -> dict[str, frozenset[str]]:
        """For each patient, the ids that are probably the same person. The user's own word wins."""
        people = {member.patient: {member.patient} for member in self.members}
        archive, entries = self.index(Settings().make(), ())
        members = {archive.stacks.scan_of(entry).name: member for member, entry in entries}
        copies = {member.fingerprint: member for member in self.members}
        pairs = [(member, copies[member.fingerprint]) for member in self.members]
        for pair in duplicates(archive.folder, progress=self.progress):
            pairs += (
                [(members[pair.a], members[pair.b])] if members.keys() >= {pair.a, pair.b} else []
            )
        suspects = {
            (*sorted([a.patient, b.patient]), a.is_stated and b.is_stated) for a, b in pairs
        }
        for a, b, is_stated in sorted(pair for pair in suspects if pair[0] != pair[1]):
            verdict = (
                "but are kept apart, as stated"
                if is_stated
                else "so neither was matched with the other"
            )
            self.notes.append(f"{a} and {b} are probably one person, {verdict}")
            if not is_stated:
                people[str(a)].add(str(b))
                people[str(b)].add(str(a))
        return {patient: frozenset(ids) for patient, ids in people.items()}

    def index(
        self, method: Method, planes: tuple[Plane, ...]
    ) -> tuple[Archive, list[tuple[Member, int]]]:
        """Index the patients in the output folder, and return the entry of each."""
        folder = self.folder / "indexes" / key(method_key(method), planes)
        patients = [member for member in self.members if member.group != "atlas"]
        ingest = Ingest(model_of(method), method, planes, self.frame)
        with drafting(folder, ingest.model, method) as draft:
            Addition(draft, ingest, cluster=self.cluster, progress=self.progress).run(
                [m.source for m in patients]
            )
        archive = Archive(folder)
        entries = dict(
            archive.rows("SELECT fingerprint, entry FROM stacks JOIN volumes USING (volume)")
        )
        return archive, [(m, entries[m.fingerprint]) for m in patients if m.fingerprint in entries]

    def localisation(self, trial: Trial, references: Sequence[Member]) -> Work:
        """Describe the references."""
        standards = []
        for member in references:
            volume = member.volume()
            is_atlas = member.group == "atlas"
            reference = trial.describe(volume, np.eye(4) if member.name == ICBM152.name else None)
            people = frozenset([member.patient]) if is_atlas else self.people[member.patient]
            standards.append(
                Standard(member, reference, relative_heights(volume.stack(trial.plane)), people)
            )
        return Localisation(trial, standards, self.truth, self.expected)

    def retrieval(self, trial: Trial, relevant: str, scope: str, marked: bool) -> Work:
        """Index the cohort."""
        truth = {LEVEL: self.truth, MASK: "overlap of masks"}.get(relevant, "metadata")
        indexed = self.index(trial.method, (trial.plane,))
        return Retrieval(trial, *indexed, self.people, relevant, truth, scope, marked)
