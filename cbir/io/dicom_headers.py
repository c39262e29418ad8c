"""What a DICOM header says of each frame, and which frames belong to one volume."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pydicom

from cbir.core.arrays import Floats

LPS_TO_RAS = np.array([-1, -1, 1])
SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
PLACEHOLDER_IDS = re.compile(r"|0+|anon\w*[a-z]|anon|unknown|none|null|removed|x+", re.IGNORECASE)
LOCALISER = re.compile(r"locali[sz]er|scout|survey|3.?pl(ane)?.?loc", re.IGNORECASE)

Opener = Callable[[Path], IO[bytes]]


@dataclass(frozen=True, eq=False)
class DicomFrame:
    """One picture of a file. `pose` is in RAS millimetres; frames of a volume share a `key`."""

    key: tuple[object, ...]
    pose: Floats | None
    pixel_mm: Floats | None
    slope: float
    intercept: float
    instance: tuple[int, int]


@contextmanager
def opener(archive: Path | None) -> Iterator[Opener]:
    """Yield what opens files: on the disk, or, by paths below `archive`, in that zip file."""
    if archive is None:
        yield lambda path: path.open("rb")
        return
    with zipfile.ZipFile(archive) as members:
        names = {archive / name.lstrip("/"): name for name in members.namelist()}
        yield lambda path: members.open(names[path])


def parse(file: IO[bytes], *, pixels: bool) -> pydicom.Dataset | None:
    """Parse a file, or return None if it is not DICOM. Old files have no preamble."""
    start = file.read(132)
    if start[128:] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00"):
        return None
    file.seek(0)
    header = pydicom.dcmread(file, stop_before_pixels=not pixels, force=True)
    header.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    return header


def identity(header: pydicom.Dataset) -> str | None:
    """Return what tells this patient from others. Anonymisers often give everyone one id."""
    patient = str(header.get("PatientID") or "").strip()
    if not PLACEHOLDER_IDS.fullmatch(patient):
        return f"dicom:{patient}"
    study = header.get("StudyInstanceUID")
    return f"study:{study}" if study else None


def why_not_a_scan(header: pydicom.Dataset) -> str | None:
    """Return why a file is no part of an anatomical MRI volume, or None if it may be."""
    kinds = str(header.get("ImageType", "")).upper()
    if "Rows" not in header:
        return "is a DICOM report or directory, with no picture"
    if "LOCALIZER" in kinds or LOCALISER.search(str(header.get("SeriesDescription", ""))):
        return "is a localiser"
    if "MOSAIC" in kinds:
        return "is a mosaic, not an anatomical scan"
    is_capture = str(header.get("SOPClassUID", "")).startswith(SECONDARY_CAPTURE)
    if "SCREEN" in kinds or (is_capture and header.get("SamplesPerPixel", 1) > 1):
        return "is a screenshot"
    if frames(header)[0].pose is None:
        return "is a screenshot or another picture with no position"
    if header.get("Modality") not in ("MR", "OT", "", None):
        return "is not MRI"
    return None


def frames(header: pydicom.Dataset) -> list[DicomFrame]:
    """Describe each frame of a classic or an enhanced file."""
    shared = header.get("SharedFunctionalGroupsSequence") or []
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()]
    return [_frame(header, [own, *shared], number) for number, own in enumerate(per_frame)]


def _frame(header: pydicom.Dataset, groups: list[pydicom.Dataset], number: int) -> DicomFrame:
    def get(sequence: str, keyword: str) -> Any:
        places = [item for group in groups for item in group.get(sequence) or []]
        return next((p.get(keyword) for p in [*places, header] if p.get(keyword) is not None), None)

    position = get("PlanePositionSequence", "ImagePositionPatient")
    directions = get("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = get("PixelMeasuresSequence", "PixelSpacing")
    pixel_mm = np.array(spacing, float)[::-1] if spacing else None  # DICOM gives the rows' first
    pose = None
    if position and directions and pixel_mm is not None:
        axes = np.array(directions, float).reshape(2, 3).T * pixel_mm
        pose = LPS_TO_RAS[:, None] * np.column_stack([axes, np.array(position, float)])
    echo = get("MREchoSequence", "EffectiveEchoTime") or header.get("EchoTime")
    kind = get("MRImageFrameTypeSequence", "ComplexImageComponent") or header.get("ImageType")
    key = (
        str(header.get("SeriesInstanceUID")),
        f"{header.get('EchoNumbers')} {round(float(echo or 0))} {kind}",
        header.Rows,
        header.Columns,
    )
    return DicomFrame(
        key=key,
        pose=pose,
        pixel_mm=pixel_mm,
        slope=float(get("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(get("PixelValueTransformationSequence", "RescaleIntercept") or 0),
        instance=(int(header.get("InstanceNumber") or 0), number),
    )


def are_parallel(first: DicomFrame, second: DicomFrame) -> bool:
    """Tell whether two frames have the same orientation and pixel size, up to rounding."""
    if first.pose is None or second.pose is None:
        return first.pose is second.pose
    return bool(
        np.abs(first.pose - second.pose)[:, :2].max() < 5e-3 * np.abs(first.pose[:, :2]).max()
    )
