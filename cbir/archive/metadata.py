"""A user's table of patients or scans, and how its rows are joined to indexed volumes."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from cbir.archive.identity import hashed, without_name
from cbir.errors import InputError
from cbir.io.source import without_extensions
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
_PRIVATE = re.compile(
    r"name|birth|born|(^|_)(dob|d_o_b|bday|first|last|given|family|initials|mrn|ssn|nom|geb)(_|$)"
    r"|prénom|nombre|apellido|geburt|geboorte|naam|naissance|nacimiento|nascita|cognome"
    r"|address|street|post_?code|postal|(^|_)zip|phone|e_?mail|dob(_|$)|accession|nhs|insurance"
    r"|(record|hospital|chart|pt|patient|social_security)_?(no|nr|num|number|id)(_|$)"
)
_NAME_OF_A_THING = re.compile(
    r"(scanner|site|sequence|protocol|series|study|group|cohort)_?name|birth_?weight"
)
_MISSING = {"", "n/a", "na", "nan", "null"}


@dataclass(frozen=True)
class Match:
    """What the table says of one volume. `patient` is None if it names no new one."""

    line: int
    patient: str | None
    values: dict[str, str]


class Metadata:
    """Rows keyed by file or, in a table with no column of files, by patient."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = read_table(path, any_of=FILE_COLUMNS + PATIENT_COLUMNS + VAGUE_COLUMNS)
        columns = list(next(iter(self.rows.values()), {}))
        self._patient_columns = [name for name in PATIENT_COLUMNS if name in columns]
        if len(self._patient_columns) > 1 and "id" in columns:  # then it only numbers the rows
            self._patient_columns.remove("id")
        files = [name for name in FILE_COLUMNS + VAGUE_COLUMNS if name in columns]
        keys = {*FILE_COLUMNS, *self._patient_columns}
        keys |= set() if self._patient_columns else set(files[:1])
        self._file_column = files[0] if files else None
        self.private = [
            name for name in columns if _is_private(name) and name not in keys - {"name"}
        ]
        self.columns = [name for name in columns if name not in keys and name not in self.private]

    def join(
        self, volumes: list[tuple[str, str, str | None, str]], salt: str
    ) -> dict[str, Match | InputError]:
        """Find the row of each (name, patient, hashed identity, source): several are an error."""
        by_key: dict[object, list[int]] = {}
        for line, row in self.rows.items():
            for key in self._keys(row, salt):
                by_key.setdefault(key, []).append(line)
        matches: dict[str, Match | InputError] = {}
        for name, patient, identity, source in volumes:
            parts = _parts(source)
            files = [parts[start:] for start in range(len(parts))]
            for key in [*files[:-1], _parts(name), *files[-1:], identity, patient.casefold()]:
                if lines := by_key.get(key):
                    matches[name] = self._match(lines, name, (identity, patient.casefold()), salt)
                    break
        return matches

    def _keys(self, row: Row, salt: str) -> set[object]:
        keys: set[object] = set()
        if self._file_column and (file := row[self._file_column]):
            keys |= {_parts(file), _parts(str((self.path.parent / file).resolve()))}
            if self._file_column in FILE_COLUMNS:
                return keys
        for value in filter(None, (row[name] for name in self._patient_columns)):
            keys |= _aliases(value, salt)
        return keys

    def _match(
        self, lines: list[int], name: str, known_as: tuple[str | None, str], salt: str
    ) -> Match | InputError:
        row = self.rows[lines[0]]
        if other := next((line for line in lines if self.rows[line] != row), None):
            cause = f"lines {lines[0]} and {other} are both of {name}: add a column `file`"
            return InputError(self.path, cause)
        patient = row[self._patient_columns[0]] if self._patient_columns else None
        if not patient or not _aliases(patient, salt).isdisjoint(known_as):
            patient = None
        values = {key: row[key] for key in self.columns if row[key].casefold() not in _MISSING}
        return Match(lines[0], patient and without_name(patient, salt), values)


def _aliases(patient: str, salt: str) -> set[str]:
    """Return what an index may call a table's patient: by id, as in BIDS, or by a hash."""
    plain, pseudonym = patient.casefold(), without_name(patient, salt).casefold()
    return {plain, pseudonym, f"sub-{plain}", hashed(f"dicom:{patient}", salt)}


def _is_private(column: str) -> bool:
    return bool(_PRIVATE.search(column)) and not _NAME_OF_A_THING.fullmatch(column)


def _parts(path: str) -> tuple[str, ...]:
    """Split a path written on any system, and drop its extensions."""
    return PureWindowsPath(without_extensions(path)).parts
