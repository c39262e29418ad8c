"""Truth from a whole-volume registration that owes nothing to any method under test."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from cbir.anatomy.refinement import Fixed
from cbir.arrays import Floats
from cbir.data import ATLAS
from cbir.errors import InputError
from cbir.features.cells import HEAD_SCALE
from cbir.geometry import transform
from cbir.io.readers import read_volume
from cbir.io.scan import Volume

PITCHES_DEG = (0, 15, 30, -15)
UPPER_HEAD_MM = 110
UPPER_HEAD_CENTRE_MM = np.array([0, -17, 24])  # of a head in the atlas
STAGES = ((6.0, 5.0), (4.0, 2.0), (2.0, 1.0))  # the voxel size and the first step, in millimetres


def register(volume: Volume) -> Floats:
    """Return the affine to the atlas: mutual information, coarse to fine, from several tilts."""
    if not volume.oriented:
        raise InputError(volume.origin.label, "has no orientation to start a registration from")
    volume = volume.evenly_spaced()
    sample = volume.voxels[::2, ::2, ::2]
    points = transform(volume.affine[:3], 2 * np.argwhere(sample > sample.mean()))
    if not len(points):
        raise InputError(volume.origin.label, "is blank")
    centre = points[points[:, 2] > np.percentile(points[:, 2], 99.9) - UPPER_HEAD_MM].mean(0)
    guesses = []
    for pitch in PITCHES_DEG:
        guess = np.eye(4)
        guess[:3, :3] = HEAD_SCALE * Rotation.from_euler("x", -pitch, degrees=True).as_matrix()
        guess[:3, 3] = UPPER_HEAD_CENTRE_MM - guess[:3, :3] @ centre
        guesses.append(guess)
    for keep, (voxel_mm, step_mm) in zip((2, 1, 1), STAGES, strict=True):
        found = [_fixed(voxel_mm).search(volume, guess, step_mm) for guess in guesses]
        guesses = [matrix for _, matrix in sorted(filter(None, found), key=lambda f: -f[0])[:keep]]
    if not guesses:
        raise InputError(volume.origin.label, "could not be registered to the atlas")
    return guesses[0]


@cache
def _fixed(voxel_mm: float) -> Fixed:
    return Fixed(read_volume(ATLAS), np.eye(4), voxel_mm)
