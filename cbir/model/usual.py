"""The tissue of a usual brain. People are compared by how they differ from it."""

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.geometry import through
from cbir.data import USUAL
from cbir.data.volumes import small_volume
from cbir.matching.information import interpolate

WHITE = 200  # the stored value of white matter


def usual_tissue(atlas_pose: Floats, points: Floats) -> Floats:
    """Return the usual tissue at (3, n) homogeneous pixels of a slice."""
    voxels, affine = small_volume(USUAL)
    in_voxels = through(np.linalg.inv(affine), atlas_pose) @ points
    return interpolate(voxels, in_voxels.astype(np.float32))[0] / WHITE
