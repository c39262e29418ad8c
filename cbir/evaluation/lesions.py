"""Lesion masks in the atlas, so that those of two patients can be compared."""

from typing import NamedTuple

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.geometry import AXES
from cbir.core.options import Plane

VOXEL_MM = 4
SAME_LEVEL_MM = 12


class Lesion(NamedTuple):
    """Atlas voxels. Those of a picture are flattened onto its plane, which is at `level_mm`."""

    voxels: frozenset[tuple[int, ...]] = frozenset()
    plane: Plane | None = None
    level_mm: float = 0

    @classmethod
    def at(cls, points: Floats, plane: Plane | None = None, level_mm: float = 0) -> "Lesion":
        """Return the lesion that fills some (n, 3) atlas points."""
        voxels = np.rint(points / VOXEL_MM).astype(int)
        if plane:
            voxels[:, AXES[plane][2]] = 0
        return cls(frozenset(map(tuple, np.unique(voxels, axis=0).tolist())), plane, level_mm)


def overlap(a: Lesion, b: Lesion) -> float:
    """Return the Dice of two lesions, or of one and the other's mirror image if that is more."""
    if a.plane != b.plane or abs(a.level_mm - b.level_mm) > SAME_LEVEL_MM:
        return 0
    mirrored = {(-x, *rest) for x, *rest in b.voxels}
    both = max(len(a.voxels & b.voxels), len(a.voxels & mirrored))
    return 2 * both / max(len(a.voxels) + len(b.voxels), 1)
