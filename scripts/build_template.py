"""Make the two copies of the atlas that are quick to read: its mask, and it at 2 mm."""

import numpy as np

import cbir
from cbir.data import ATLAS, BRAIN_MASK, TEMPLATE
from cbir.registration.refinement import coarse

atlas = cbir.read(ATLAS)
np.savez_compressed(BRAIN_MASK, bits=np.packbits(np.ascontiguousarray(atlas.values > 0), axis=2))
voxels, affine = coarse(atlas)
# A rim of background, where the brain comes to the edge of the file.
affine[:3, 3] -= affine[:3, :3] @ np.full(3, 4)
np.savez_compressed(TEMPLATE, voxels=np.pad(voxels, 4), affine=affine)
