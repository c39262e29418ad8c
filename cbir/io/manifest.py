"""Manifests: tables of scans or pictures, for evaluation and training."""

import logging
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.errors import InputError
from cbir.io.tables import Row, read_table

USUAL_SPLITS = {"train", "training", "valid", "val", "validation", "dev", "eval", "test"}


@dataclass(frozen=True, eq=False)
class ManifestRow:
    """A scan or a picture. `to_mni` is the 4x4 from its RAS millimetres to MNI space."""

    path: Path
    columns: Row
    to_mni: Floats | None
    mask: Path | None

    @property
    def subject(self) -> str:
        """Whose it is."""
        return self.columns.get("subject") or self.columns["file"]

    @property
    def contrast(self) -> str:
        """In capitals; T1 unless it is stated."""
        return (self.columns.get("contrast") or "T1").upper()


def read_manifest(path: Path, split: str | None = None) -> list[ManifestRow]:
    """Read the rows of one split, or all of them if the manifest has no `split` column."""
    rows = read_table(path, any_of=("file",))
    wanted = (split or "").casefold()
    splits = {line: row.get("split", wanted).casefold() for line, row in rows.items()}
    counts = Counter(splits.values())
    for line, own in splits.items():
        is_stray = counts[own] == 1 or get_close_matches(own, [wanted], cutoff=0.75)
        if split and own not in (wanted, *USUAL_SPLITS) and is_stray:
            logging.getLogger("cbir").warning(
                "%s: line %d is left out: its split %r may be misspelt", path, line, own
            )
    return [
        ManifestRow(
            _beside(path, row["file"]),
            row,
            _matrix(path, line, row["to_mni"]) if row.get("to_mni") else None,
            _beside(path, row["mask"]) if row.get("mask") else None,
        )
        for line, row in rows.items()
        if not split or splits[line] == wanted
    ]


def _beside(manifest: Path, file: str) -> Path:
    """Return a path that was written on any system, and is relative to the manifest."""
    return manifest.parent / file.replace("\\", "/")


def _matrix(path: Path, line: int, text: str) -> Floats:
    try:
        to_mni = np.array([*text.split(), 0, 0, 0, 1], float).reshape(4, 4)
    except ValueError as error:
        raise InputError(path, f"line {line}: to_mni must hold 12 numbers, by rows") from error
    if not np.isfinite(to_mni).all() or abs(np.linalg.det(to_mni)) < 1e-6:
        raise InputError(path, f"line {line}: to_mni cannot be inverted")
    return to_mni
