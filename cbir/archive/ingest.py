"""Turning one scan into what an index keeps of it. Runs on any worker, and writes nothing."""

from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from cbir.archive import previews
from cbir.baselines import tissue
from cbir.core.arrays import Array, Floats, Grey, Ints
from cbir.core.brain import STEP_MM, brain_pixels
from cbir.core.errors import NotAScanError
from cbir.core.geometry import AXES, through
from cbir.core.images import Grid, Origin, Stack
from cbir.core.options import Plane
from cbir.io.names import absolute
from cbir.io.readers import Scan, read_volume
from cbir.io.voxels import checked
from cbir.localisation.dense import Dense, placer
from cbir.matching.method import Features, Method
from cbir.matching.reference import pack_ids
from cbir.model import coarse as sketch
from cbir.model import ventricles
from cbir.model.cells import HEAD_SCALE
from cbir.model.residual import as_if_alone
from cbir.registration.affine import register_volume, why_unregistered
from cbir.registration.refinement import refined
from cbir_indexes.segment import Entry

MIN_BRAIN_MM2 = 600  # a slice with less has no level, and no dense descriptors


@dataclass(frozen=True, eq=False)
class PreparedStack:
    """A stack's geometry, its entry for the store, and columns for the table `slices`."""

    grid: Grid
    entry: Entry
    slices: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Prepared:
    """A scan ready to be written. It has no stacks if the index already holds those asked for."""

    origin: Origin
    fingerprint: str
    name: str
    side_known: bool = False
    geometry_from: str = ""
    files_plane: Plane | None = None
    to_atlas: Floats | None = None
    placed_confidently: bool = False
    stacks: list[PreparedStack] = field(default_factory=list)

    @property
    def source(self) -> str:
        """Its path as an index stores it, or what kind of object it was."""
        label = self.origin.label
        return label if label.startswith("<") else absolute(label)


@dataclass(frozen=True, eq=False)
class Ingest:
    """The work on each scan. `known` holds the (fingerprint, plane) that need none.

    No `planes` means each scan's acquired plane. `to_atlas` stands in for the affine that is
    otherwise found.
    """

    method: Method
    planes: tuple[Plane, ...] = ()
    frame: int | None = None
    known: Set[tuple[str, Plane]] = frozenset()
    to_atlas: Floats | None = None

    def __call__(self, scan: Scan) -> Prepared:
        """Read, place and describe a scan."""
        volume = checked(read_volume(scan, self.frame))
        fingerprint = volume.fingerprint
        name = volume.name
        label = volume.origin.label
        if all(
            (fingerprint, plane) in self.known for plane in self.planes or [volume.acquired_plane]
        ):
            return Prepared(volume.origin, fingerprint, name)
        dense = isinstance(self.method, Dense)
        to_atlas = self.to_atlas
        sampled = {}
        sure = self.to_atlas is not None
        if to_atlas is None and (placed := register_volume(volume, placer(self.method))):
            volume = placed.volume
            to_atlas = refined(placed.volume, placed.to_atlas)
            sure = placed.confident
            sampled = {volume.acquired_plane: placed.features} if dense else {}
        if dense and to_atlas is None:
            raise NotAScanError(label, why_unregistered(volume))
        stacks = [
            self._prepare(volume.stack(plane), to_atlas, sampled.get(plane, {}))
            for plane in self.planes or [volume.acquired_plane]
            if (fingerprint, plane) not in self.known
        ]
        files_plane = volume.plane_across(2) if volume.origin.files else None
        geometry = volume.side_known, volume.geometry_from, files_plane, to_atlas, sure
        return Prepared(volume.origin, fingerprint, name, *geometry, stacks)

    def _prepare(
        self, stack: Stack, to_atlas: Floats | None, ready: dict[int, Features]
    ) -> PreparedStack:
        grid, numbers = stack.grid, np.arange(len(stack))
        levels_mm, poses = np.full(len(stack), np.nan), {}
        if to_atlas is not None:
            for k in range(len(stack)):
                poses[k] = through(to_atlas, grid.pose(k))
                brain = brain_pixels(poses[k], np.array(grid.shape, float))
                if brain.shape[1] * STEP_MM**2 >= MIN_BRAIN_MM2:
                    levels_mm[k] = poses[k][AXES[grid.plane][2]] @ [*brain.mean(1), 1]
        is_dense = isinstance(self.method, Dense)
        wanted = numbers[~np.isnan(levels_mm)] if is_dense else numbers
        described = {
            k: ready.get(k) or self.method.describe(stack.slice(k)) for k in wanted.tolist()
        }
        found = {k: features for k, features in described.items() if len(features.points)}
        if not found:
            raise NotAScanError(
                stack.volume.origin.label, f"has no {grid.plane} slice with features"
            )

        counts = np.array([len(found[k].points) if k in found else 0 for k in range(len(stack))])
        slices: dict[str, Array] = {"slice": numbers, "descriptors": counts, "level_mm": levels_mm}
        codes = np.zeros((0, sketch.CODE_WIDTH), np.uint8)
        lists: Array = np.zeros(0, np.int64)
        if is_dense:
            codes, lists, columns = _for_search(grid, found, poses)
            slices |= columns
        entry = Entry(
            vectors=np.concatenate([features.descriptors for features in found.values()]),
            ids=pack_ids(
                np.repeat(numbers, counts), np.concatenate([f.points for f in found.values()])
            ),
            codes=codes,
            lists=lists,
            blobs=[
                previews.encode(described[k].image) if k in described else b""
                for k in range(len(stack))
            ],
        )
        return PreparedStack(grid, entry, slices)


def _for_search(
    grid: Grid, found: dict[int, Features], poses: dict[int, Floats]
) -> tuple[Grey, Ints, dict[str, Array]]:
    """Return the codes and lists of a stack's sketch, and the features of its slices by name."""
    framed = tissue.of_slices(
        list(found.values()), [as_if_alone(poses[k], features) for k, features in found.items()]
    )
    codes, lists = sketch.of_stack(
        framed.frames, framed.expected, framed.cover, HEAD_SCALE * grid.spacing_mm
    )
    names = *tissue.FEATURES, "ventricles_cm2"
    table = np.full((len(names), len(grid)), np.nan, np.float32)
    sizes_cm2 = [ventricles.area_cm2(features.descriptors) for features in found.values()]
    table[:, list(found)] = np.vstack([framed.features.T, sizes_cm2])
    return codes, lists, dict(zip(names, table, strict=True))
