"""A user's choice of method, and whether an index agrees with it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

from cbir.archive.archive import Archive
from cbir.archive.registry import method_class
from cbir.baselines.preprocessing import normalise
from cbir.core.errors import UsageError, reading
from cbir.core.options import DEFAULT_METHOD
from cbir.io.readers import PathLike
from cbir.localisation.dense import Dense
from cbir.matching.method import Method


class SettingsOptions(TypedDict, total=False):
    """The keywords that choose a method. See `Settings`."""

    method: str | None
    preprocess: str | None
    weights: PathLike | None


@dataclass(frozen=True)
class Settings:
    """A method's name, its preprocessing steps and its weights file.

    What is left out is the default for a new index, and the index's own for one that exists.
    """

    method: str | None = None
    preprocess: str | None = None
    weights: PathLike | None = None

    def make(self) -> Method:
        """Return the method. Equal settings share one, so its network is loaded once."""
        kind = method_class(self.method or DEFAULT_METHOD)
        return _make(kind, normalise(self.preprocess or ""), self._weights())

    def check(self, archive: Archive) -> None:
        """Refuse what is given and is not the index's own."""
        made_with = f"{archive.snapshot.folder} was made with"
        if self.method not in (None, archive.method_name):
            raise UsageError(f"{made_with} the method {archive.method_name}, not {self.method}")
        if self.preprocess is not None and normalise(self.preprocess) != archive.preprocess:
            steps = archive.preprocess or "none"
            raise UsageError(f"{made_with} the preprocessing {steps}, not {self.preprocess}")
        if (weights := self._weights()) and hashlib.sha256(
            weights
        ).hexdigest() != archive.weights_sha256:
            raise UsageError(f"{made_with} other weights, which it holds: leave out --weights")

    def _weights(self) -> bytes | None:
        if self.weights is None:
            return None
        with reading(self.weights):
            return Path(self.weights).read_bytes()


@lru_cache(8)
def _make(kind: type[Method], preprocess: str, weights: bytes | None) -> Method:
    method = kind(preprocess, weights)
    if weights is not None and isinstance(method, Dense):
        _ = method.session  # bad weights fail now, before an index is made with them
    return method
