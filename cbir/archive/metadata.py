"""A user's table of patients or scans, and how its rows are joined to volumes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cbir.archive.identity import hashed, table_patient
from cbir.archive.privacy import is_private_column
from cbir.core.errors import InputError, UsageError
from cbir.io import bids
from cbir.io.names import Directory, absolute
from cbir.io.tables import Row, read_table

FILE_COLUMNS = ("file", "filename", "file_name", "path", "file_path")
VAGUE_COLUMNS = ("volume", "scan", "image", "name")  # which name a file only if one goes by them
PATIENT_COLUMNS = (
    "subject",
    "subject_id",
    "participant",
    "participant_id",
    "patient",
    "patient_id",
    "patientid",
    "id",
)
LINES_NAMED = 8
_MISSING = {"", "n/a", "na", "nan", "null"}


class Known(NamedTuple):
    """A volume that a table may describe. `identity` is hashed, and `source` is absolute."""

    name: str
    patient: str
    identity: str | None
    source: str

    @property
    def subject(self) -> str | None:
        """Its BIDS subject, which volumes of other datasets may have too."""
        return bids.subject(Path(self.source))

    @property
    def aliases(self) -> set[str]:
        """What its patient goes by."""
        return {alias.casefold() for alias in (self.patient, self.identity, self.subject) if alias}


@dataclass(frozen=True)
class Joined:
    """What a table says of volumes, by name. `patients` has only those that it changes."""

    patients: dict[str, str] = field(default_factory=dict)
    values: dict[str, Row] = field(default_factory=dict)
    errors: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Metadata:
    """Rows keyed by file or, in a table with no column of files, by patient."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows = read_table(path, any_of=FILE_COLUMNS + PATIENT_COLUMNS + VAGUE_COLUMNS)
        columns = list(next(iter(self._rows.values()), {}))
        self._patient_columns = [name for name in PATIENT_COLUMNS if name in columns]
        if len(self._patient_columns) > 1 and "id" in columns:  # then it only numbers the rows
            self._patient_columns.remove("id")
        files = [name for name in FILE_COLUMNS + VAGUE_COLUMNS if name in columns]
        keys = {*FILE_COLUMNS, *self._patient_columns}
        keys |= set() if self._patient_columns else set(files[:1])
        self._file_column = files[0] if files else None
        self._private = [
            name
            for name in columns
            if name not in keys - {"name"}
            and is_private_column(name, (row[name] for row in self._rows.values()))
        ]
        self.columns = [name for name in columns if name not in keys and name not in self._private]

    def join(
        self, volumes: Sequence[Known], salt: str, by_identity: Mapping[str | None, str]
    ) -> Joined:
        """Find each volume's row. A volume with two rows, or a row that fits two, is an error."""
        joined = Joined()
        if (self.path.parent / bids.DESCRIPTION).exists():
            volumes = self._in_own_folder(volumes) or volumes
        used = set()
        for volume, lines in self._lines(volumes, salt, joined.errors).items():
            row = self._rows[lines[0]]
            if other := next((line for line in lines if self._rows[line] != row), None):
                cause = f"lines {lines[0]} and {other} are both of {volume.name}"
                joined.errors.append(InputError(self.path, f"{cause}: add a column `file`"))
                continue
            used.update(lines)
            patient = row[self._patient_columns[0]] if self._patient_columns else None
            if patient and _aliases(patient, salt).isdisjoint(volume.aliases):
                joined.patients[volume.name] = table_patient(patient, salt, by_identity)
            joined.values[volume.name] = {
                key: row[key] for key in self.columns if row[key].casefold() not in _MISSING
            }
        if unused := [str(line) for line in self._rows if line not in used]:
            named = ", ".join(unused[:LINES_NAMED]) + ", ..." * (len(unused) > LINES_NAMED)
            count = f"{len(unused)} of {len(self._rows)} rows"
            joined.notes.append(f"{self.path}: {count} were not used: line {named}")
        if self._private:
            left_out = ", ".join(self._private)
            joined.notes.append(f"{self.path}: left out, as they may identify people: {left_out}")
        return joined

    def _lines(
        self, volumes: Sequence[Known], salt: str, errors: list[InputError]
    ) -> dict[Known, list[int]]:
        """Return the lines of each volume: those that name its file, or else its patient."""
        by_name = {volume.name: volume for volume in volumes}
        directory = Directory({volume.name: volume.source for volume in volumes})
        by_alias = defaultdict(list)
        for volume in volumes:
            for alias in volume.aliases:
                by_alias[alias].append(volume)
        of_file = defaultdict(list)
        of_patient = defaultdict(list)
        for line, row in self._rows.items():
            file = row[self._file_column] if self._file_column else ""
            try:
                names = directory.find(file, self.path.parent) if file else []
                for name in names:
                    of_file[by_name[name]].append(line)
                if not (names or (file and self._file_column in FILE_COLUMNS)):
                    for volume in self._of_patient(row, by_alias, salt):
                        of_patient[volume].append(line)
            except UsageError as error:
                errors.append(InputError(self.path, f"line {line}: {error}"))
        return of_patient | of_file

    def _of_patient(self, row: Row, by_alias: dict[str, list[Known]], salt: str) -> list[Known]:
        ids = list(filter(None, (row[name] for name in self._patient_columns)))
        aliases = set().union(*(_aliases(patient, salt) for patient in ids))
        found = sorted({volume for alias in aliases for volume in by_alias.get(alias, ())})
        if _are_namesakes(found):
            found = self._in_own_folder(found) or found
        if _are_namesakes(found):
            raise UsageError("its subject is in several datasets: keep the table in its own")
        return found

    def _in_own_folder(self, volumes: Sequence[Known]) -> list[Known]:
        folder = absolute(self.path.parent)
        return [volume for volume in volumes if Path(volume.source).is_relative_to(folder)]


def _aliases(patient: str, salt: str) -> set[str]:
    """Return what an index may call a table's patient: by id, as in BIDS, or by a hash."""
    plain = patient.casefold()
    pseudonym = table_patient(patient, salt, {}).casefold()
    return {plain, pseudonym, f"sub-{plain}", hashed(f"dicom:{patient}", salt)}


def _are_namesakes(volumes: Sequence[Known]) -> bool:
    return len({volume.patient for volume in volumes if volume.subject}) > 1
