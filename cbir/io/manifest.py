"""Manifests: lists of scans, each with the matrix that registers it to MNI space."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.errors import InputError
from cbir.io.tables import Row, read_table


@dataclass(frozen=True)
class RegisteredScan:
    """A row of a manifest. `to_mni` is the 4x4 from the file's RAS millimetres to MNI space."""

    path: Path
    subject: str
    contrast: str
    to_mni: Floats


def read_manifest(path: Path, split: str | None = None) -> list[RegisteredScan]:
    """Read the scans of one split, or all of them if the manifest has no `split` column."""
    scans = [
        _scan(path, line, row)
        for line, row in read_table(path, any_of=("file",)).items()
        if split is None or row.get("split", split).casefold() == split.casefold()
    ]
    if not scans:
        raise InputError(path, "lists no scan" + (f" in the split {split!r}" if split else ""))
    return scans


def matrix_of(path: Path, line: int, row: Row) -> Floats:
    """Return the 4x4 of a row's `to_mni`."""
    try:
        to_mni = np.array([*row["to_mni"].split(), 0, 0, 0, 1], float).reshape(4, 4)
    except (KeyError, ValueError) as error:
        raise InputError(path, f"line {line}: to_mni must hold 12 numbers, by rows") from error
    if not np.isfinite(to_mni).all() or abs(np.linalg.det(to_mni)) < 1e-6:
        raise InputError(path, f"line {line}: to_mni cannot be inverted")
    return to_mni


def _scan(path: Path, line: int, row: Row) -> RegisteredScan:
    return RegisteredScan(
        path=path.parent / row["file"],
        subject=row.get("subject") or row["file"],
        contrast=(row.get("contrast") or "T1").upper(),
        to_mni=matrix_of(path, line, row),
    )
