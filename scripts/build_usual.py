"""Make cbir/data/usual.npz: the mean of what the network paints of a manifest's healthy heads.

python scripts/build_usual.py manifest.csv
"""

import sys
from pathlib import Path

import numpy as np

from cbir.core.atlas_grid import CENTRE_MM, PIXEL_MM, SIDE, AtlasGrid, render
from cbir.core.brain import brain_centre
from cbir.core.geometry import through
from cbir.data import USUAL
from cbir.evaluation.cohort import gather
from cbir.localisation.dense import shipped
from cbir.model.usual import WHITE

affine = np.diag([-PIXEL_MM, -PIXEL_MM, PIXEL_MM, 1])
affine[:3, 3] = CENTRE_MM - affine[:3, :3] @ np.full(3, (SIDE - 1) / 2)
rows, columns = np.indices((SIDE, SIDE))
total, count = np.zeros((2, SIDE, SIDE, SIDE))
for member in gather([Path(sys.argv[1])], "train"):
    if member.group != "healthy":
        continue
    stack = member.stack("axial")
    for number in range(len(stack)):
        pose = through(member.to_mni, stack.grid.pose(number))
        frame, tissue = AtlasGrid.of(pose), 0
        if brain_centre(pose, np.array(stack.grid.shape, float)) is not None:
            features = shipped().describe(stack.slice(number))
            tissue = render(frame.from_slice(features.points), features.descriptors)[0]
        across = through(np.linalg.inv(affine), frame.pose)[2]
        layers = (
            np.rint(across[0] * columns + across[1] * rows + across[2])
            .clip(0, SIDE - 1)
            .astype(int)
        )
        total[columns, rows, layers] += tissue
        count[columns, rows, layers] += 1
mean = (total + total[::-1]) / (count + count[::-1]).clip(1)
np.savez_compressed(
    USUAL, voxels=np.rint(WHITE * mean).clip(0, 255).astype(np.uint8), affine=affine
)
