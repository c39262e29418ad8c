"""Finding the scans in whatever folders, containers and files a user names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from natsort import natsort_keygen, ns

from cbir.core.errors import InputError, NotAScanError, reading
from cbir.core.progress import Progress, silent
from cbir.io import bids, containers, pictures, sequences
from cbir.io.source import MIN_SLICES, Source, kind_of, without_extensions

_SIDECAR = re.compile(r"(?i)\.(json|tsv|bval|bvec|z?raw|mat)(\.gz|\.bz2)?$|^(dicomdir|thumbs\.db)$")
_UNREAD = re.compile(
    r"(?i)\.(7z|rar|iso|npy|npz|h5|hdf5|vtk|vti|gipl|mif|vmr|mrc|gif|heic)(\.gz)?$"
)
_PREVIEW_FOLDER = re.compile(r"(?i)ihe_pdi|jpe?gs?|previews?|thumb(nail)?s?|html?|web")
_NATURAL = natsort_keygen(alg=ns.PATH | ns.IGNORECASE)

Found = Source | InputError


def find(paths: Iterable[Path], progress: Progress = silent) -> Iterator[Found]:
    """Yield each scan under `paths`, and an error for each file that is none or is damaged."""
    files: set[Path] = set()
    errors: list[InputError] = []
    named = list(paths)
    for path in named:
        if os.path.isdir(path):
            count = len(errors)
            below = set(_files_below(path, errors))
            files |= below
            if not below and len(errors) == count:
                errors.append(InputError(path, "holds no files"))
        else:
            try:
                with reading(path):
                    containers.size_of(path)
                files.add(path)
            except InputError as error:
                is_missing = isinstance(error.__cause__, FileNotFoundError)
                errors.append(InputError(path, "does not exist") if is_missing else error)
    listed = list(_with_members(sorted(files, key=_NATURAL), errors))
    yield from errors
    yield from _scans(listed, set(named), progress)


def _scans(files: list[Path], named: set[Path], progress: Progress) -> Iterator[Found]:
    loose, by_folder, seen = [], defaultdict(list), set()
    for path in files:
        kind = kind_of(path)
        if unread := _UNREAD.search(path.name):
            refusal = InputError if path in named else NotAScanError
            yield refusal(path, f"is a {unread[0]} file, which cbir does not read: convert it")
        elif kind == "dicom":
            loose.append(path)
        elif kind == "pictures" and path not in named:
            by_folder[path.parent].append(path)
        elif not bids.is_anatomical(path):
            yield NotAScanError(path, "is not an anatomical scan, by its BIDS name")
        elif kind != "pictures" and sequences.is_map(without_extensions(path.name)):
            yield NotAScanError(path, f"{sequences.NOT_ANATOMY}, by its name")
        elif (source := Source.of(path)).paths not in seen:
            seen.add(source.paths)
            yield source
    series = []
    if loose:
        from cbir.io import dicom_series  # pydicom is slow to import

        series = list(dicom_series.find(loose, named, progress))
    homes = {f.paths[0].parent for f in series if isinstance(f, Source) and f.like}
    above = {parent for home in homes for parent in home.parents}
    for folder, group in by_folder.items():
        if _holds_previews(folder, homes, above):
            yield NotAScanError(folder, "holds pictures beside DICOM, which are taken for previews")
        else:
            yield from _picture_stacks(folder, group)
    yield from series


def _holds_previews(folder: Path, homes: set[Path], above: set[Path]) -> bool:
    """Tell whether a folder's pictures copy DICOM series, which lie in `homes`, as on a CD."""
    return folder in homes or any(
        step.parent in homes | above
        and (_PREVIEW_FOLDER.fullmatch(step.name) or os.path.exists(step.parent / "DICOMDIR"))
        for step in (folder, *folder.parents)
    )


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
        if "index.json" in names and any(name.endswith((".duckdb", ".model")) for name in names):
            continue
        paths = (
            Path(parent, name) for name in names if name[0] != "." and not _SIDECAR.search(name)
        )
        yield from (path for path in paths if os.path.isfile(path) or not os.path.exists(path))


def _with_members(files: Iterable[Path], errors: list[InputError]) -> Iterator[Path]:
    """Put the files in each container in its place."""
    for path in files:
        if not containers.is_container(path):
            yield path
            continue
        try:
            with reading(path):
                members = list(containers.members(path))
        except InputError as error:
            errors.append(error)
            continue
        datasets = {member.parent for member in members if member.name == bids.DESCRIPTION}
        left_out = tuple(f"{root / name}/" for root in datasets for name in bids.NOT_RAW)
        wanted = (
            member
            for member in members
            if not _SIDECAR.search(member.name)
            and not re.search(r"/(\.[^./]|__MACOSX)", str(member)[len(str(path)) :])
            and not str(member).startswith(left_out)
        )
        yield from _with_members(wanted, errors)


def _picture_stacks(folder: Path, paths: list[Path]) -> Iterator[Found]:
    """Take pictures of one size and format for the slices of a volume, if there are enough."""
    groups = defaultdict(list)
    for path in sorted(paths, key=_NATURAL):
        try:
            groups[pictures.size(path), path.suffix.lower()].append(path)
        except InputError as error:
            yield error
    for group in groups.values():
        if len(group) >= MIN_SLICES:
            yield Source("pictures", tuple(group), str(folder))
        else:
            yield from map(Source.of, group)
