"""What an index, or any output, shows in place of a patient's id or name."""

import hashlib
from collections.abc import Mapping

from cbir.archive.privacy import is_personal_id
from cbir.io.names import as_text


def hashed(identity: str, salt: str) -> str:
    """Return the salted hash that is stored in place of an identity."""
    text = identity.encode(errors="replace")
    return hashlib.blake2b(text, digest_size=8, key=salt.encode()).hexdigest()


def patient_label(identity: str, salt: str) -> str:
    """Return a BIDS subject as it is, and a pseudonym for any other identity."""
    if identity.startswith("bids:"):
        return as_text(identity.rpartition(":")[2])
    return f"patient-{hashed(identity, salt)[:10]}"


def table_patient(patient: str, salt: str, by_identity: Mapping[str | None, str]) -> str:
    """Return the label of a patient whom a table names.

    It is the one that `by_identity` has for that DICOM id; or a pseudonym, if the id looks like a
    name or a date; or else the id itself.
    """
    if known := by_identity.get(hashed(f"dicom:{patient}", salt)):
        return known
    return patient_label(f"name:{patient.casefold()}", salt) if is_personal_id(patient) else patient
