"""Make cbir/data/mean_head.npz: the mean of a manifest's healthy heads under their affines.

python scripts/build_mean_head.py manifest.csv
"""

import sys
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from cbir.core.brain import HIGHEST_MM, LOWEST_MM, in_brain
from cbir.core.geometry import transform
from cbir.data import MEAN_HEAD
from cbir.evaluation.cohort import gather
from cbir.registration.refinement import VOXEL_MM

RIM_MM = 16  # around the brain
SHARPENING = 3  # without it, the mean is too soft to hold a slice of another contrast

first_mm = LOWEST_MM - RIM_MM
shape = ((HIGHEST_MM + RIM_MM - first_mm) // VOXEL_MM).astype(int) + 1
first_mm[0] = -(shape[0] - 1) * VOXEL_MM / 2  # so that a flip mirrors it
affine = from_matvec(VOXEL_MM * np.eye(3), first_mm.astype(float))
brain = in_brain(transform(affine[:3], np.indices(shape).T).T)

total, count = np.zeros((2, *shape))
for member in gather([Path(sys.argv[1])], "train"):
    if member.group == "healthy":
        volume = member.volume()
        matrix = np.linalg.solve(member.to_mni @ volume.affine, affine)
        head = ndimage.affine_transform(volume.values, matrix, 0, shape, float, 1, cval=np.nan)
        total += np.nan_to_num(head / np.nanpercentile(head[brain], 75)).clip(0, 2)
        count += np.isfinite(head)
mean = (total + total[::-1]) / (count + count[::-1]).clip(1)
sharp = (mean + SHARPENING * (mean - ndimage.gaussian_filter(mean, 1))).clip(0)
np.savez_compressed(
    MEAN_HEAD, voxels=np.rint(255 * sharp / sharp.max()).astype(np.uint8), affine=affine
)
