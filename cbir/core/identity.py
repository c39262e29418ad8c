"""What a file says of whose scan it is."""

import re
import unicodedata
from dataclasses import dataclass

_PLACEHOLDER = re.compile(
    r"|0+|x+|na|nan|none|null|unknown|unspecified|missing|empty|removed|redacted|hidden|default"
    r"|anon(ym[a-z]*)?(patient)?(id)?|(de|un)identified|deid|no(t(available|applicable|known))"
    r"|(no)?(patient|subject)?(id)?|test|dummy"
)


@dataclass(frozen=True, repr=False)
class Identity:
    """An id such as `dicom:4711` or `bids:sub-01`. An index stores only salted hashes of it.

    `qualifiers` tell apart people who share the id: (name, value) pairs such as its issuer. Two
    scans are of one person if their ids are equal and no qualifier that both have differs.
    """

    key: str
    qualifiers: tuple[tuple[str, str], ...] = ()


def canonical(text: str) -> str:
    """Spell accents and spaces one way: systems type them with other code points."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def is_placeholder(patient: str) -> bool:
    """Tell whether an id is one that anonymisers and spreadsheets give to everyone."""
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]+", "", patient.casefold())))
