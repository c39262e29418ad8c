"""The scans of an experiment: whose they are, where they truly lie, and their query slices."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cbir.archive.identity import hashed, patient_label, table_patient
from cbir.archive.metadata import PATIENT_COLUMNS, Joined, Known, Metadata
from cbir.core.arrays import Floats
from cbir.core.brain import STEP_MM, brain_pixels
from cbir.core.errors import InputError
from cbir.core.geometry import through, voxel_size_mm
from cbir.core.images import THICK_MM, Stack, Volume
from cbir.core.options import Plane
from cbir.io import walk
from cbir.io.manifest import matrix_of
from cbir.io.names import Directory, absolute, as_text, unused_name
from cbir.io.readers import read_volume
from cbir.io.source import Source, kind_of
from cbir.io.tables import Row, read_table
from cbir.io.voxels import checked
from cbir.localisation.dense import shipped
from cbir.registration.affine import register_or_refuse

MIN_BRAIN_MM2 = 2500


@dataclass(frozen=True, eq=False)
class Member:
    """A scan of the cohort. `to_mni` is its true affine, or a stand-in that only picks queries."""

    source: Source
    columns: Row = field(default_factory=dict)
    to_mni: Floats | None = None
    name: str = ""
    patient: str = ""
    fingerprint: str = ""
    identity: str | None = field(default=None, repr=False)
    is_queried: bool = True  # False if it is there only as a reference
    frame: int | None = None  # of a 4-D series

    @property
    def group(self) -> str:
        """Its value in the column `group`, by which results are also broken down."""
        return self.columns.get("group", "")

    def volume(self) -> Volume:
        """Read it."""
        return read_volume(self.source, self.frame)

    def stack(self, plane: Plane) -> Stack | None:
        """Read its slices in a plane, unless they would be smears across a thick stack."""
        stack = self.volume().stack(plane)
        return (
            stack
            if voxel_size_mm(stack.grid.affine)[:2].max() <= THICK_MM
            or plane == stack.volume.acquired_plane
            else None
        )

    def queries(self, stack: Stack, step_mm: float) -> dict[int, Floats]:
        """Choose a slice every `step_mm` that shows enough brain, with its MNI centroid."""
        step = max(1, round(step_mm / stack.grid.spacing_mm))
        found = {number: self.brain(stack, number) for number in range(0, len(stack), step)}
        return {number: centre for number, (centre, area) in found.items() if area >= MIN_BRAIN_MM2}

    def brain(self, stack: Stack, number: int) -> tuple[Floats, float]:
        """Return the MNI centroid of the brain in a slice, and its area in square millimetres."""
        assert self.to_mni is not None
        pose = through(self.to_mni, stack.grid.pose(number))
        size = np.array(stack.grid.shape, float)
        pixels = brain_pixels(pose, size)
        centre = pixels.mean(1) if pixels.size else size / 2
        own_area = STEP_MM**2 / abs(np.linalg.det(self.to_mni)) ** (2 / 3)
        return pose @ [*centre, 1], pixels.shape[1] * own_area


def gather(paths: Sequence[Path], split: str | None) -> list[Member | InputError]:
    """List the scans of manifests, and those under any other paths."""
    members: list[Member | InputError] = []
    for manifest in (path for path in paths if path.suffix.lower() == ".csv"):
        for line, row in read_table(manifest, any_of=("file",)).items():
            if split is None or row.get("split", "").casefold() == split.casefold():
                to_mni = matrix_of(manifest, line, row) if row.get("to_mni") else None
                members.append(Member(source_of(manifest.parent / row["file"]), row, to_mni))
    found = walk.find(path for path in paths if path.suffix.lower() != ".csv")
    return members + [Member(item) if isinstance(item, Source) else item for item in found]


def source_of(path: Path) -> Source:
    """Return the one scan at a path."""
    sources = (
        [item for item in walk.find([path]) if isinstance(item, Source)]
        if path.is_dir() or path.suffix == ".zip"
        else []
    )
    return sources[0] if len(sources) == 1 else Source(kind_of(path), (path,), str(path))


def directory_of(members: Sequence[Member]) -> Directory:
    """Return what finds scans by what a user calls them. One not yet read goes by its path."""
    return Directory({m.name or m.source.label: absolute(m.source.label) for m in members})


def called(members: Sequence[Member], text: str) -> Member | None:
    """Return the scan that a user means by a name or a path."""
    names = directory_of(members).find(text)
    return next((m for m in members if (m.name or m.source.label) in names), None)


def examine(member: Member, *, register: bool) -> Member:
    """Read a scan to name it, and give it an affine if it has none: true, or a stand-in."""
    volume = checked(member.volume())
    if not volume.oriented:
        raise InputError(
            member.source.label, "has no orientation in its header, so it has no planes to test"
        )
    to_mni = member.to_mni
    if to_mni is None and register:
        from cbir.evaluation import independent

        to_mni = independent.register(volume)
    elif to_mni is None:
        placed = register_or_refuse(volume, shipped())
        to_mni = placed.to_atlas @ placed.from_file
    return replace(
        member,
        to_mni=to_mni,
        name=volume.name,
        fingerprint=volume.fingerprint,
        identity=volume.origin.identity,
    )


def named(members: list[Member], table: Metadata | None, salt: str) -> list[Member]:
    """Give each scan a name of its own, its patient, and its row of a table."""
    by_identity: dict[str | None, str] = {
        hashed(m.identity, salt): patient_label(m.identity, salt) for m in members if m.identity
    }
    known: dict[str, Known] = {}
    for member in members:
        name = unused_name(as_text(member.name), known)
        identity = member.identity and hashed(member.identity, salt)
        stated = next(filter(None, map(member.columns.get, PATIENT_COLUMNS)), None)
        patient = table_patient(stated, salt, by_identity) if stated else by_identity.get(identity)
        known[name] = Known(name, patient or name, identity, absolute(member.source.label))
    joined = table.join(list(known.values()), salt, by_identity) if table else Joined()
    for error in joined.errors:
        raise error
    return [
        replace(
            member,
            name=name,
            patient=joined.patients.get(name, patient),
            columns=member.columns | joined.values.get(name, {}),
        )
        for member, (name, patient, *_) in zip(members, known.values(), strict=True)
    ]
