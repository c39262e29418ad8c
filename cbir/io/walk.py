"""Finding the scans in whatever folders, zip files and files a user names."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from natsort import natsort_keygen, ns

from cbir.core.errors import InputError, NotAScanError, reading
from cbir.core.progress import Progress, silent
from cbir.io import bids, pictures
from cbir.io.source import MIN_SLICES, Source, kind_of

_SIDECAR = re.compile(
    r"\.(json|tsv|bval|bvec|raw|mat)(\.gz)?$|^(dicomdir|thumbs\.db)$", re.IGNORECASE
)
_NATURAL = natsort_keygen(alg=ns.PATH | ns.IGNORECASE)

Found = Source | InputError


def find(paths: Iterable[Path], progress: Progress = silent) -> Iterator[Found]:
    """Yield each scan under `paths`, and an error for each file that is none or is damaged."""
    files: list[Path] = []
    errors: list[InputError] = []
    for path in paths:
        if path.is_dir():
            below = list(_files_below(path, errors))
            files += below
            if not below:
                errors.append(InputError(path, "holds no files"))
        elif path.exists():
            files.append(path)
        else:
            errors.append(InputError(path, "does not exist"))
    yield from errors

    loose, by_folder, pairs = [], defaultdict(list), set()
    for path in sorted(set(files), key=_NATURAL):
        kind = kind_of(path)
        if path.suffix.lower() == ".zip":
            yield from _zipped(path, progress)
        elif kind == "dicom":
            loose.append(path)
        elif kind == "pictures":
            by_folder[path.parent].append(path)
        elif not bids.is_anatomical(path):
            yield NotAScanError(path, "is not an anatomical scan, by its BIDS name")
        elif (whole := re.sub(r"(?i)\.img(?=(\.\w+)?$)", ".hdr", str(path)).lower()) not in pairs:
            pairs |= {whole} if ".hdr" in whole else set()
            yield Source(kind, (path,), str(path))
    for folder, group in by_folder.items():
        yield from _picture_stacks(folder, group)
    if loose:
        yield from _series(loose, None, progress)


def _files_below(folder: Path, errors: list[InputError]) -> Iterator[Path]:
    def complain(error: OSError) -> None:
        errors.append(InputError(error.filename, f"cannot be read: {error.strerror}"))

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=complain, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        left_out = bids.NOT_RAW if bids.DESCRIPTION in names else {"__MACOSX"}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in left_out)
        if "index.json" in names and any(name.endswith(".duckdb") for name in names):
            continue
        paths = (
            Path(parent, name) for name in names if name[0] != "." and not _SIDECAR.search(name)
        )
        yield from (path for path in paths if path.is_file() or not path.exists())


def _picture_stacks(folder: Path, paths: list[Path]) -> Iterator[Found]:
    """Take pictures of one size and format for the slices of a volume, if there are enough."""
    groups = defaultdict(list)
    for path in paths:
        try:
            groups[pictures.size(path), path.suffix.lower()].append(path)
        except InputError as error:
            yield error
    for group in groups.values():
        if len(group) >= MIN_SLICES:
            yield Source("pictures", tuple(group), str(folder))
        else:
            yield from (Source("pictures", (path,), str(path)) for path in group)


def _zipped(archive: Path, progress: Progress) -> Iterator[Found]:
    try:
        with reading(archive), zipfile.ZipFile(archive) as members:
            names = [n for n in members.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
        paths = [
            archive / name.lstrip("/") for name in names if not _SIDECAR.search(Path(name).name)
        ]
        yield from _series(paths, archive, progress)
    except InputError as error:
        yield error


def _series(paths: Sequence[Path], archive: Path | None, progress: Progress) -> Iterator[Found]:
    from cbir.io import dicom_series  # pydicom is slow to import

    return dicom_series.find(paths, archive, progress)
