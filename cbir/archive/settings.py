"""A user's choice of method, and whether an index agrees with it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

from cbir.archive.archive import Archive
from cbir.archive.registry import method_class
from cbir.baselines.preprocessing import normalise
from cbir.core.errors import UsageError, reading
from cbir.core.options import DEFAULT_METHOD
from cbir.io.readers import PathLike
from cbir.matching.method import Method
from cbir.model.model import Model, shipped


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
        made_with, own = f"{archive.folder} was made with", archive.settings
        if self.method not in (None, own["method"]):
            raise UsageError(f"{made_with} the method {own['method']}, not {self.method}")
        if self.preprocess is not None and normalise(self.preprocess) != own["preprocess"]:
            steps = own["preprocess"] or "none"
            raise UsageError(f"{made_with} the preprocessing {steps}, not {self.preprocess}")
        if self.weights and replace(self, method=own["method"]).make().weights != archive.weights:
            raise UsageError(f"{made_with} other weights, which it holds: leave out --weights")

    def _weights(self) -> bytes | None:
        if self.weights is None:
            return None
        with reading(self.weights):
            return Path(self.weights).read_bytes()


@lru_cache(8)
def _make(kind: type[Method], preprocess: str, weights: bytes | None) -> Method:
    method = kind(preprocess, weights)
    if weights is not None and model_of(method) is not shipped():
        model_of(method).check()  # bad weights fail now, before an index is made with them
    return method


def model_of(method: Method) -> Model:
    """Return the Model that a method is made of, if it is, and else the one that ships."""
    return getattr(method, "model", None) or shipped()
