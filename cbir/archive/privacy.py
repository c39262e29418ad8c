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
    r"(record|hospital|chart|pt|patient|social_security|national)_?(no|nr|num|number|ids?)(_|$)",
    r"medical_?rec|med_rec|social_?security|passport|medicare|next_of_kin|guardian|contact",
    r"^(referring|performing|requesting|reading|attending|treating|consulting)_?(by|dr|md)?$",
    r"physician|doctor|radiologist$|surgeon$|clinician$|consultant$|operator|referr(er|ed_by)|^gp$",
)
_PRIVATE_HEADING = re.compile("|".join(_HEADINGS))
_HARMLESS_HEADING = re.compile(
    r"(scanner|model|site|sequence|protocol|series|study|dataset|group|cohort|diagnosis|disease"
    r"|drug|region)_?name|birth_?weight"
)
_OF_A_PERSON = re.compile(r"patient|subject|participant|proband|person|who")
_FULL_NAME = re.compile(r"[A-Z][a-z]+,? [A-Z][a-z]+")
_NATIONAL_NUMBER = r"\d{3}[- ]\d{2,3}[- ]\d{4}|\d{6}[- ]\d{4}"
_PERSONAL_VALUE = re.compile(  # a name as DICOM spells it, such a number, or an e-mail address
    rf"[^\W\d_]{{2}}\^[^\W\d_]|(?<![\d-])({_NATIONAL_NUMBER})(?![\d-])|\w@[\w-]+\.[a-z]{{2}}"
)

_IDS = (
    r"[^\W\d_]{2,}\.?[\s^,]+[^\W\d_]",  # two words, whatever else there is
    r"[A-Z][a-z]{2,}[-_.]?[A-Z][a-z]{2,}",  # JohnSmith7
    r"(19|20)\d\d[-_./]?(0\d|1[0-2])[-_./]?[0-3]\d(?!\d)|\d\d?[./-]\d\d?[./-](19|20)\d\d",  # a date
    r"^(?!sub-)(?=\D*$).*([\s^,._]|[A-Z][A-Za-z]{2}|[a-z]{3}-[a-z]{3}|[^\0-~])",  # no digit at all
    rf"{_NATIONAL_NUMBER}|\d{{9}}|^(?i:mrn|ssn|nhs)",
)
_PERSONAL_ID = re.compile("|".join(_IDS))


def is_private_column(heading: str, values: Iterable[str]) -> bool:
    """Tell whether a column seems to hold names, birth dates, addresses or record numbers."""
    if _HARMLESS_HEADING.fullmatch(heading):
        return False
    name = _FULL_NAME.fullmatch if _OF_A_PERSON.fullmatch(heading) else _PERSONAL_VALUE.search
    return bool(_PRIVATE_HEADING.search(heading)) or any(map(name, values))


def is_personal_id(patient: str) -> bool:
    """Tell whether a patient's id seems to hold a name, a date or a record number."""
    return bool(_PERSONAL_ID.search(patient))
