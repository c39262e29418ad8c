"""Registering a scan to the atlas or to another scan, and writing the result."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbir.api.location import Target
from cbir.api.stacks import match_stack
from cbir.archive import builtin
from cbir.archive.settings import Settings, model_of
from cbir.atlas.atlas import ICBM152, Atlas
from cbir.core.arrays import Array, Floats
from cbir.core.images import Volume
from cbir.core.outputs import replacing
from cbir.io.readers import PathLike, Scan, read_volume
from cbir.io.tables import write_table
from cbir.registration.affine import register_or_refuse
from cbir.registration.refinement import Fixed, coarse, template


@dataclass(frozen=True, eq=False)
class Registration:
    """Affines, as 4x4 matrices from the scan's RAS millimetres.

    Attributes:
        to_atlas: To the built-in atlas (MNI space).
        to_reference: To the reference: the other scan if one was named, and else the atlas.
        confident: Whether the matches agreed and the refinement stayed near them.
        side_known: If not, the result may be mirrored.
        scan: The scan that was registered.
        reference: The volume that it was registered to; None for the atlas.
    """

    to_atlas: Floats
    to_reference: Floats
    confident: bool
    side_known: bool
    scan: Volume = field(repr=False)
    reference: Volume | None = field(repr=False)
    atlas: Atlas = field(default=ICBM152, repr=False)

    def save_matrix(self, path: PathLike) -> None:
        """Write `to_reference` as four lines of text."""
        with self._replacing(path) as draft:
            np.savetxt(draft, self.to_reference, "%.8f")

    def save_itk(self, path: PathLike) -> None:
        """Write the transform (.tfm) with which ITK resamples the scan onto the reference."""
        from cbir.io import itk

        scan, reference = map(_to_itk, (self.scan, self.reference or self.atlas.image))
        with self._replacing(path) as draft:
            matrix = scan @ np.linalg.inv(reference @ self.to_reference)
            itk.to_transform(matrix).WriteTransform(str(draft))

    def save_resampled(self, path: PathLike) -> None:
        """Write the scan, in its own units, on the reference's voxels.

        If the side is unknown, the file states no orientation, so that no reader takes it as known.
        """
        scan = self.scan.evenly_spaced()
        onto = (self.reference or self.atlas.image).evenly_spaced()
        values = np.nan_to_num(scan.values, posinf=0, neginf=0).astype(np.float32)
        onto = replace(onto, oriented=onto.oriented and self.side_known)
        self._save(path, values, self.to_reference @ scan.affine, onto, order=1)

    def save_labels(self, path: PathLike, names: PathLike) -> None:
        """Write the atlas's labels on the scan's voxels, and a CSV of their names.

        If the side is unknown, a structure's left and right halves share one label.
        """
        label_map = self.atlas.labels
        keys = [(s.name, s.side if self.side_known else None) for s in label_map.structures]
        numbers = np.array([keys.index(key) for key in keys], np.uint8)
        affine = np.linalg.solve(self.to_atlas, label_map.affine)
        self._save(path, numbers[label_map.voxels], affine, self.scan.evenly_spaced(), order=0)
        rows = [
            {"label": n, "name": keys[n][0], "side": keys[n][1]}
            for n in sorted(set(numbers.tolist()))[1:]
        ]
        with self._replacing(names) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            write_table(file, rows)

    def to_dict(self) -> dict[str, Any]:
        """Return what `cbir register --json` prints."""
        return {
            "query": self.scan.origin.label,
            "reference": self.reference.name if self.reference else self.atlas.name,
            "confident": self.confident,
            "side_known": self.side_known,
            "to_atlas": self.to_atlas.tolist(),
            "to_reference": self.to_reference.tolist(),
        }

    def _replacing(self, path: PathLike) -> AbstractContextManager[Path]:
        volumes = filter(None, (self.scan, self.reference))
        return replacing(Path(path), [volume.origin.label for volume in volumes])

    def _save(
        self, path: PathLike, values: Array, affine: Floats, onto: Volume, order: int
    ) -> None:
        """Resample values onto a volume, under a header that every reader takes alike."""
        import nibabel as nib
        from scipy.ndimage import affine_transform

        matrix = np.linalg.solve(affine, onto.affine)
        moved = affine_transform(values, matrix, 0, onto.voxels.shape, order=order)
        image = nib.Nifti1Image(moved, onto.affine)
        if not onto.oriented:
            image.set_sform(None, code=0)
        elif onto.itk_affine is not None:
            image.set_qform(onto.itk_affine, code=1, update_affine=False)
        with self._replacing(path) as draft:
            image.to_filename(draft)


def _to_itk(volume: Volume) -> Floats:
    """Return the 4x4 from a volume's RAS space to the one in which ITK sees its file."""
    seen = volume.affine if volume.itk_affine is None else volume.itk_affine
    return seen @ np.linalg.inv(volume.affine)


def register(scan: Scan, to: Scan | None = None, *, frame: int | None = None) -> Registration:
    """Register a scan to the built-in atlas, or `to` another scan, with no starting guess.

    The slices' matches give the affine, and mutual information refines it.
    """
    volume = read_volume(scan, frame)
    method = Settings().make()
    model = model_of(method)
    registered = register_or_refuse(volume, model)
    stack = registered.volume.stack(registered.volume.acquired_plane)
    target = Target(builtin.index_of(ICBM152, method, stack.grid.plane), 0)
    start = (
        matched[1] if (matched := match_stack(stack, registered, target)) else registered.to_atlas
    )
    found = template(model).refine(registered.volume, start)
    to_atlas = (start if found is None else found) @ registered.from_file
    confident = registered.confident and found is not None
    side_known = registered.volume.side_known
    if to is None:
        return Registration(to_atlas, to_atlas, confident, side_known, volume, None)
    other = register(to, frame=frame)
    start = np.linalg.solve(other.to_atlas, to_atlas)
    found = Fixed(*coarse(other.scan), other.to_atlas, model.brain).refine(volume, start)
    confident = confident and other.confident
    side_known = side_known and other.side_known
    return Registration(
        to_atlas, start if found is None else found, confident, side_known, volume, other.scan
    )
