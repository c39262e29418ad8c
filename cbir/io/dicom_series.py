"""Sorting DICOM files into volumes: by series, echo and orientation, whatever their folders."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbir.core.errors import InputError, NotAScanError, reading
from cbir.core.progress import Progress
from cbir.io import dicom_headers
from cbir.io.dicom_headers import DicomFrame, are_parallel
from cbir.io.source import MIN_SLICES, Source

MR_IMAGE_STORAGE = ("1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1", None)


def find(
    paths: Sequence[Path], archive: Path | None, progress: Progress
) -> Iterator[Source | InputError]:
    """Yield a source for each volume among `paths`, and an error for each file left over."""
    groups: dict[object, list[tuple[DicomFrame, list[Path]]]] = defaultdict(list)
    with dicom_headers.opener(archive) as open_file:
        for path in progress(paths, len(paths), "Reading headers"):
            try:
                frames = _frames(path, open_file, archive)
            except InputError as error:
                yield error
                continue
            for frame in frames:
                if group := next((g for g in groups[frame.key] if are_parallel(g[0], frame)), None):
                    group[1].append(path)
                else:
                    groups[frame.key].append((frame, [path]))
    for like, members in (group for same_key in groups.values() for group in same_key):
        mixed = len({path.is_absolute() for path in members}) > 1
        label = os.path.commonpath([path.absolute() if mixed else path for path in members]) or "."
        label = str(archive or label)
        if len(members) < MIN_SLICES:
            yield NotAScanError(label, f"has a series of under {MIN_SLICES} parallel slices")
        else:
            yield Source("dicom", tuple(dict.fromkeys(members)), label, archive, like)


def _frames(path: Path, open_file: dicom_headers.Opener, archive: Path | None) -> list[DicomFrame]:
    with reading(path), open_file(path) as file:
        header = dicom_headers.parse(file, pixels=False)
        if header is None and path.suffix.lower() in (".dcm", ".ima"):
            raise InputError(path, "is not DICOM: it is empty or damaged")
        if header is None:
            only = " (only DICOM is read from zip files)" if archive else ""
            raise NotAScanError(path, f"is in no format of a scan{only}")
        kind = header.file_meta.get("MediaStorageSOPClassUID")
        if "Rows" not in header and header.preamble and kind in MR_IMAGE_STORAGE:
            raise InputError(path, "is truncated")
        if reason := dicom_headers.why_not_a_scan(header):
            raise NotAScanError(path, reason)
        return dicom_headers.frames(header)
