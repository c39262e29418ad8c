"""The errors that `cbir` raises on purpose. Each message is one line, fit to show to a user."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cbir_indexes.errors import CbirError as CbirError
from cbir_indexes.errors import StoreError as StoreError


class UsageError(CbirError, ValueError):
    """An option has a value that cannot work."""


class InputError(CbirError):
    """A file or array cannot be used."""

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(str(source), cause)
        self.source = str(source)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class NotAScanError(InputError):
    """A sound file that holds no anatomical scan: a mask, a localiser, a report."""


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Blame `source` for whatever a decoder raises: on damaged files they raise anything."""
    try:
        yield
    except CbirError:
        raise
    except Exception as error:
        raise InputError(source, f"cannot be read: {_cause(error)}") from error


@contextmanager
def saving(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Make the folder of an output file, and blame that file if it cannot be written."""
    causes: tuple[type[Exception], ...] = OSError, RuntimeError, ValueError, *also
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except CbirError:
        raise
    except causes as error:
        raise CbirError(f"{path}: cannot be written: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise CbirError(
            f"{purpose} needs {error.name}: run `pip install '.[{extra}]'` in the cbir checkout"
        ) from error
