"""Zip and tar files as folders. A member's path is the container's, and then its own name."""

import io
import os
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from cbir.core.errors import InputError
from cbir.io.limits import check_inflation

MAX_NESTED_BYTES = 256 << 20  # a container inside another is held in memory
MAX_DEPTH = 3
_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)


class Member(NamedTuple):
    """A file in a container, and its size when unpacked."""

    open: Callable[[], Any]
    size: int


def is_container(path: Path) -> bool:
    """Tell a container by its name."""
    return bool(_SUFFIX.search(path.name))


def on_disk(path: Path) -> Path:
    """Return the file that holds a path: the outermost container, or else the path itself."""
    return next((p for p in path.parents if is_container(p) and os.path.isfile(p)), path)


def members(container: Path) -> dict[Path, Member]:
    """Return the files of a container, in its own order. The last few containers stay open."""
    state = on_disk(container).stat()
    version = state.st_ino, state.st_size, state.st_mtime_ns
    return _members(container, version, os.getpid(), threading.get_ident())


@lru_cache(8)
def _members(container: Path, *_version_and_reader: object) -> dict[Path, Member]:
    file: Any = container
    if outer := _member(container):
        if outer.size > MAX_NESTED_BYTES or sum(map(is_container, container.parents)) > MAX_DEPTH:
            raise InputError(container, "is too large or too deep to read in place: unpack it")
        file = io.BytesIO(outer.open().read())
    if container.suffix.lower() == ".zip":
        zipped = zipfile.ZipFile(file)
        found = {
            info.filename: Member(partial(zipped.open, info), info.file_size)
            for info in zipped.infolist()
            if not info.is_dir()
        }
    else:
        tar = tarfile.open(fileobj=file) if outer else tarfile.open(file)  # noqa: SIM115
        found = {i.name: Member(partial(tar.extractfile, i), i.size) for i in tar if i.isfile()}
    return {container / name.lstrip("/"): member for name, member in found.items()}


def _member(path: Path) -> Member | None:
    if (outermost := on_disk(path)) == path:
        return None
    for container in filter(is_container, path.parents[::-1]):
        if container.is_relative_to(outermost) and (found := members(container).get(path)):
            check_inflation(path, found.size, outermost.stat().st_size)
            return found
    raise InputError(path, "does not exist")


def size_of(path: Path) -> int:
    """Return the length of a file, on the disk or in a container."""
    return member.size if (member := _member(path)) else path.stat().st_size


def open_file(path: Path) -> IO[bytes]:
    """Open a file, on the disk or in a container."""
    return member.open() if (member := _member(path)) else path.open("rb")


@contextmanager
def unpacked(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the first of a scan's files as a real one, with the others beside it.

    Members of a container lie in a private folder while they are decoded, and no longer.
    """
    if on_disk(paths[0]) == paths[0]:
        yield paths[0]
        return
    with tempfile.TemporaryDirectory(prefix="cbir-") as folder:
        for path in paths:
            with open_file(path) as member, Path(folder, path.name).open("wb") as file:
                shutil.copyfileobj(member, file)
        yield Path(folder, paths[0].name)
