"""What scans are called: by users in tables and options, and by us when names collide."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from itertools import chain, count
from pathlib import Path, PureWindowsPath

from cbir.core.errors import UsageError
from cbir.io.source import without_extensions


class Directory:
    """Finds scans by a name, a path, or the end of a path with or without its extensions."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        """`sources` has the absolute path of each scan, by its name."""
        self._sources = sources
        self._by_end = defaultdict[tuple[str, ...], list[str]](list)
        for name, source in sources.items():
            parts = _parts(source)
            for start in range(len(parts)):
                self._by_end[parts[start:]].append(name)

    def find(self, text: str, folder: Path = Path()) -> list[str]:
        """Return the scans that `text` means: several only if they are series of one folder.

        A relative path is first tried below `folder`. Text that fits two files is an error.
        """
        found = self._by_end.get(_parts(absolute(folder / text)))
        if not found and text in self._sources:
            return [text]
        found = found or self._by_end.get(_parts(text), [])
        file = PureWindowsPath(text).name
        found = [name for name in found if self._sources[name].endswith(file)] or found
        if len({self._sources[name] for name in found}) > 1:
            raise UsageError(f"{text} fits both {found[0]} and {found[-1]}: give more of its path")
        return found


def unused_name(name: str, taken: Container[str], others: Iterable[str] = ()) -> str:
    """Return `name` if it is free; else the first of `others` that is; else it with a number."""
    numbered = (f"{name}-{number}" for number in count(2))
    return next(free for free in chain([name], others, numbered) if free not in taken)


def absolute(path: str | Path) -> str:
    """Return a path as an index stores it."""
    return as_text(os.path.abspath(path))  # noqa: PTH100 (unlike `resolve`, it keeps links)


def as_text(path: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, which DuckDB and fonts refuse."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _parts(path: str) -> tuple[str, ...]:
    """Split a path written on any system, and drop its extensions."""
    return PureWindowsPath(without_extensions(path)).parts
