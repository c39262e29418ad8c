"""The scans of an experiment: whose they are, where they truly lie, and their query slices."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cbir.anatomy.mask import STEP_MM, brain_pixels
from cbir.anatomy.placing import place_or_refuse
from cbir.archive.identity import hashed, patient_label, without_name
from cbir.archive.metadata import PATIENT_COLUMNS, Metadata
from cbir.arrays import Floats
from cbir.errors import InputError
from cbir.features.dense import shipped
from cbir.geometry import through, voxel_size_mm
from cbir.io import walk
from cbir.io.manifest import matrix_of
from cbir.io.readers import read_volume
from cbir.io.scan import THICK_MM, Stack, Volume
from cbir.io.source import Source, kind_of, without_extensions
from cbir.io.tables import Row, read_table
from cbir.io.voxels import checked
from cbir.options import Plane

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

    @property
    def group(self) -> str:
        """Its value in the column `group`, by which results are also broken down."""
        return self.columns.get("group", "")

    def volume(self) -> Volume:
        """Read it."""
        return read_volume(self.source)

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
        pose, size = (
            through(self.to_mni, stack.grid.pose(number)),
            np.array(stack.grid.shape, float),
        )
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


def goes_by(member: Member, name: str) -> bool:
    """Tell whether a user means this scan by a name or a path."""
    path = Path(member.source.label)
    return (
        name in (member.name, without_extensions(path.name))
        or Path(name).resolve() == path.resolve()
    )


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
        placed = place_or_refuse(volume, shipped())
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
    names, result = [member.name for member in members], []
    for number, member in enumerate(members):
        repeats = names[: number + 1].count(member.name)
        name = member.name + (f"-{repeats}" if repeats > 1 else "")
        identity = member.identity and hashed(member.identity, salt)
        patient = patient_label(member.identity, salt) if member.identity else name
        stated = next(filter(None, map(member.columns.get, PATIENT_COLUMNS)), None)
        patient, columns = without_name(stated, salt) if stated else patient, member.columns
        source = str(Path(member.source.label).absolute())
        match = table.join([(name, patient, identity, source)], salt).get(name) if table else None
        if isinstance(match, InputError):
            raise match
        if match:
            patient, columns = match.patient or patient, columns | match.values
        result.append(replace(member, name=name, patient=patient, columns=columns))
    return result
