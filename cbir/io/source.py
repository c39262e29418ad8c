"""A scan that has been found but not yet read. It is small, so it can be sent to a worker."""

import re
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import xxhash

from cbir.core.errors import InputError, reading
from cbir.core.images import Origin, Slice, Volume
from cbir.io import bids, pictures

if TYPE_CHECKING:
    from cbir.io.dicom_headers import DicomFrame

Kind = Literal["nifti", "nrrd", "pictures", "dicom"]

MIN_SLICES = 4  # fewer files than this are not taken for a volume
_SUFFIXES: dict[Kind, re.Pattern[str]] = {
    "nifti": re.compile(r"\.((nii|hdr|img|mgh)(\.gz|\.bz2)?|mgz)$", re.IGNORECASE),
    "nrrd": re.compile(r"\.(nrrd|nhdr)$", re.IGNORECASE),
    "pictures": re.compile(r"\.(png|jpe?g|tiff?|bmp|webp)$", re.IGNORECASE),
}
_PICTURE_STARTS = (b"\x89PNG", b"\xff\xd8\xff")


def kind_of(path: Path) -> Kind:
    """Tell a file's format by its name. DICOM files are named anything, `.img` too."""
    headers = (path.with_suffix(suffix) for suffix in (".hdr", ".HDR"))
    if path.suffix.lower() == ".img" and path.is_file() and not any(map(Path.exists, headers)):
        return "dicom"
    return next((kind for kind, suffix in _SUFFIXES.items() if suffix.search(path.name)), "dicom")


def without_extensions(name: str) -> str:
    """Drop the extensions of a known format from a file's name."""
    return _SUFFIXES[kind].sub("", name) if (kind := kind_of(Path(name))) != "dicom" else name


@dataclass(frozen=True)
class Source:
    """The files of one scan. `label` is what the user called it, or the folder of a series.

    For DICOM, `archive` is the zip file that holds `paths`, and `like` one of the scan's frames.
    """

    kind: Kind
    paths: tuple[Path, ...]
    label: str
    archive: Path | None = None
    like: "DicomFrame | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel with absolute paths: a worker has its own working folder."""
        paths = tuple(map(Path.absolute, self.paths))
        archive = self.archive and self.archive.absolute()
        return Source, (self.kind, paths, self.label, archive, self.like)

    def stamp(self, options: object) -> str | None:
        """Return a hash that changes when the files or the options do, without reading them."""
        paths = [self.archive] if self.archive else list(self.paths)
        try:
            if re.search(r"\.(n?hdr|img)", paths[0].name.lower()):  # the voxels are in another file
                paths += sorted(
                    paths[0].parent.glob(f"{escape(without_extensions(paths[0].name))}.*")
                )
            stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]
        except OSError:
            return None
        frames = self.like and (self.like.key, self.like.pose)
        state = [path.absolute() for path in self.paths], stats, frames, options
        return xxhash.xxh3_128_hexdigest(ascii(state).encode())

    def read(self, frame: int | None = None) -> Volume | Slice:
        """Read the scan, or one `frame` of a 4-D series. Only the reader needed is imported."""
        path = self.paths[0]
        files = tuple(map(str, self.paths)) if len(self.paths) > 1 else ()
        name = path.absolute().parent.name if files else without_extensions(path.name)
        origin = Origin(self.label, bids.identity(path), files, name)
        with reading(self.label):
            if self.archive is None and not path.stat().st_size:
                raise InputError(self.label, "is empty")
            if self.kind == "pictures" or (self.like is None and _starts_as_picture(path)):
                return pictures.read(self.paths, origin)
            if self.kind == "nifti":
                from cbir.io import nifti

                return nifti.read(nifti.load(path), origin, frame)
            if self.kind == "nrrd":
                from cbir.io import nrrd

                return nrrd.read(path, origin, frame)
            from cbir.io import dicom

            return dicom.read(self.paths, self.label, self.archive, self.like, frame)


def _starts_as_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith(_PICTURE_STARTS)
