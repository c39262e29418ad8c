"""What an index, or any output, shows in place of a patient's id or name."""

import hashlib
import re

# Two words, whatever else there is; or no digit, and parts, a capital or letters beyond ASCII.
_LIKE_A_NAME = re.compile(
    r"[^\W\d_]{2,}\.?[\s^,]+[^\W\d_]|^(?=\D*$).*([\s^,._]|[A-Z][a-z]{2}|[^\0-~])"
)


def hashed(identity: str, salt: str) -> str:
    """Return the salted hash that is stored in place of an identity."""
    text = identity.encode(errors="replace")
    return hashlib.blake2b(text, digest_size=8, key=salt.encode()).hexdigest()


def patient_label(identity: str, salt: str) -> str:
    """Return a BIDS subject as it is, and a pseudonym for any other identity."""
    if identity.startswith("bids:"):
        return identity.rpartition(":")[2]
    return f"patient-{hashed(identity, salt)[:10]}"


def without_name(patient: str, salt: str) -> str:
    """Return a table's patient id as it is, or a pseudonym if it looks like a person's name."""
    return (
        patient_label(f"name:{patient.casefold()}", salt)
        if _LIKE_A_NAME.search(patient)
        else patient
    )
