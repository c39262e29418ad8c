"""Whose scan is whose, and what an index, or any output, shows in place of an id or a name."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cbir.archive.privacy import is_personal_id
from cbir.core.identity import Identity
from cbir.io.paths import as_text


class People:
    """Finds the volumes of a person by the salted hashes of their identity."""

    def __init__(self, salt: str, known: Iterable[tuple[str, str, Sequence[str]]] = ()) -> None:
        """`known` has a volume, the hash of its identity and those of its qualifiers."""
        self._salt = salt
        self._volumes = defaultdict[str, dict[str, set[str]]](dict)
        for row in known:
            self.note(*row)

    def hashed(self, text: str) -> str:
        """Return the salted hash that is stored in place of an id."""
        content = text.encode(errors="replace")
        return hashlib.blake2b(content, digest_size=8, key=self._salt.encode()).hexdigest()

    def hashes(self, identity: Identity | None) -> tuple[str | None, list[str]]:
        """Return what is stored of an identity."""
        if identity is None:
            return None, []
        qualifiers = [f"{name}:{self.hashed(value)}" for name, value in identity.qualifiers]
        return self.hashed(identity.key), qualifiers

    def note(self, volume: str, key: str | None, qualifiers: Sequence[str]) -> None:
        """Record that a volume was found under an identity."""
        if key:
            self._volumes[key].setdefault(volume, set()).update(qualifiers)

    def forget(self, volume: str, keys: Iterable[str | None]) -> None:
        """Take back what was noted of a volume."""
        for key in filter(None, keys):
            self._volumes[key].pop(volume, None)

    def volumes(self, key: str | None, qualifiers: Sequence[str] = ()) -> list[str]:
        """Return the volumes that have an id, unless their qualifiers say that it is another's."""
        return [v for v, own in self._volumes.get(key or "", {}).items() if agree(qualifiers, own)]

    def label(self, identity: Identity, taken: Iterable[str]) -> str:
        """Return a new person's label: a BIDS subject as it is, and for others a pseudonym."""
        key, qualifiers = self.hashes(identity)
        kind, _, name = identity.key.partition(":")
        label = as_text(name) if kind == "bids" else f"patient-{key!s:.10}"
        return f"{label}-{self.hashed(str(qualifiers))[:6]}" if label in taken else label

    def table_label(self, patient: str) -> str:
        """Return a table's id as it is, or a pseudonym if it seems to identify the person."""
        is_personal = is_personal_id(patient)
        return self.label(Identity(f"name:{patient.casefold()}"), ()) if is_personal else patient


def agree(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """Tell whether every qualifier of ours is among theirs, if they have any of its name."""
    known = set(theirs)
    names = {qualifier.partition(":")[0] for qualifier in known}
    return all(qualifier in known or qualifier.partition(":")[0] not in names for qualifier in ours)
