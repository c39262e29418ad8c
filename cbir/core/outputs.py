"""What cbir writes: its own cache, and outputs that never replace a file of the user's."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import xxhash

from cbir.core.errors import CbirError, saving


def cache_folder() -> Path:
    """Return the one folder that cbir writes to unasked."""
    return Path(os.environ.get("CBIR_CACHE") or platformdirs.user_cache_dir("cbir"))


@contextmanager
def replacing(path: Path, inputs: Collection[str | Path] = ()) -> Iterator[Path]:
    """Yield a draft to write, and then put it at `path`, with any files that were made beside it.

    A file that is in the way is replaced only if cbir wrote it, and it is none of the `inputs`.
    """
    with saving(path), tempfile.TemporaryDirectory(prefix=".cbir-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        for draft in Path(folder).iterdir():
            digest, target = _digest(draft), path.with_name(draft.name)
            check_replaceable(target, inputs, digest)
            draft.replace(target)
            with suppress(OSError):  # without a cache, an output is merely never replaced
                _ledger(digest).parent.mkdir(parents=True, exist_ok=True)
                with _ledger(digest).open("a") as ledger:
                    print(digest, file=ledger)


def check_replaceable(path: Path, inputs: Collection[str | Path] = (), new: str = "") -> None:
    """Refuse an output path if anything would be lost. `new` is the digest of what goes there."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if any(os.path.exists(given) and path.samefile(given) for given in inputs):
        raise CbirError(f"{path}: is an input, so it is not replaced: name another output")
    with suppress(OSError):
        if path.is_file() and ((old := _digest(path)) == new or old in _ledger(old).read_text()):
            return
    raise CbirError(f"{path}: was not written by cbir: delete it, or name another output")


def _digest(path: Path) -> str:
    return xxhash.xxh3_128_hexdigest(path.read_bytes())


def _ledger(digest: str) -> Path:
    """Return the file that lists this digest if cbir wrote its content. It holds no path."""
    return cache_folder() / "written" / digest[:2]
