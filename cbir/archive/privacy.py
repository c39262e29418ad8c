"""Telling the columns and ids of a user's table that may identify a person."""

import re
from collections.abc import Iterable

_HEADINGS = (
    r"name|^(patient_?|pt_?)?(first|last|middle|given|family|full)$|initials|^pt$",
    r"(^|_)(nom|nome|navn|namn|nimi|imię|jméno)(_|$)|pr[eé]nom|nombre|apellido|naam|cognome",
    r"nazwisko|имя|фамилия|отчество|фио|氏名|名前|姓名|이름|성명",
    r"birth|born|(dob|d_o_b|yob|bday|bdate)\d*(_|$)|(^|_)geb(_|$)|geburt|geboorte|naissance",
    r"nacimiento|nascimento|nascita|födelse|urodzenia|рожд|生年月日|出生|생년월일",
    r"address|street|post_?code|postal|(^|_)zip|phone|e_?mail",
    r"(^|_)(mrn|ssn|bsn|cpr|pesel)(_|$)|accession|nhs|insurance|personnummer",
    r"(record|hospital|chart|pt|patient|social_security)_?(no|nr|num|number|id)(_|$)",
)
_PRIVATE_HEADING = re.compile("|".join(_HEADINGS))
_HARMLESS_HEADING = re.compile(
    r"(scanner|model|site|sequence|protocol|series|study|dataset|group|cohort|diagnosis|disease"
    r"|drug|region)_?name|birth_?weight"
)
_OF_A_PERSON = re.compile(r"patient|subject|participant|proband|person|who")
_FULL_NAME = re.compile(r"[A-Z][a-z]+,? [A-Z][a-z]+")
_DICOM_NAME = re.compile(r"[^\W\d_]{2}\^[^\W\d_]")

_IDS = (
    r"[^\W\d_]{2,}\.?[\s^,]+[^\W\d_]",  # two words, whatever else there is
    r"[A-Z][a-z]{2,}[-_.]?[A-Z][a-z]{2,}",  # JohnSmith7
    r"(19|20)\d\d[-_./]?(0\d|1[0-2])[-_./]?[0-3]\d(?!\d)|\d\d?[./-]\d\d?[./-](19|20)\d\d",  # a date
    r"^(?!sub-)(?=\D*$).*([\s^,._]|[A-Z][A-Za-z]{2}|[a-z]{3}-[a-z]{3}|[^\0-~])",  # no digit at all
)
_PERSONAL_ID = re.compile("|".join(_IDS))


def is_private_column(heading: str, values: Iterable[str]) -> bool:
    """Tell whether a column seems to hold names, birth dates, addresses or record numbers."""
    if _HARMLESS_HEADING.fullmatch(heading):
        return False
    name = _FULL_NAME.fullmatch if _OF_A_PERSON.fullmatch(heading) else _DICOM_NAME.search
    return bool(_PRIVATE_HEADING.search(heading)) or any(map(name, values))


def is_personal_id(patient: str) -> bool:
    """Tell whether a patient's id seems to hold a name or a date."""
    return bool(_PERSONAL_ID.search(patient))
