"""How long work reports its progress. The library draws nothing; the caller may."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    """Wraps an iterable of `total` steps, as `tqdm` does."""

    def __call__(self, steps: Iterable[T], total: int, label: str, /) -> Iterable[T]:
        """Yield the steps as they are."""
        ...


def silent(steps: Iterable[T], total: int, label: str, /) -> Iterable[T]:
    """Report nothing."""
    return steps
