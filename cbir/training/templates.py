"""The mean templates of a Model, from registered scans."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from cbir.archive.describing import brain_slices
from cbir.core.arrays import Floats
from cbir.core.atlas_grid import CENTRE_MM, PIXEL_MM, SIDE, AtlasGrid
from cbir.core.brain import HIGHEST_MM, LOWEST_MM
from cbir.core.geometry import through, transform
from cbir.core.images import Volume
from cbir.core.progress import Progress
from cbir.io.manifest import ManifestRow
from cbir.io.readers import read_volume
from cbir.model import coordinates
from cbir.model.anatomy import WHITE, render
from cbir.model.model import Model, Template
from cbir.registration.refinement import VOXEL_MM

MIN_HEADS = 20  # the mean of fewer has their own folds
RIM_MM = 16  # around the brain
SHARPENING = 3  # without it, the mean is too soft to hold a slice of another contrast

Heads = Sequence[tuple[Volume, Floats]]


def fitted(model: Model, scans: Sequence[ManifestRow], progress: Progress) -> Model:
    """Return the Model with the means of the healthy T1 scans, if there are enough of those."""
    healthy = [
        s for s in scans if s.contrast == "T1" and s.columns.get("group", "healthy") == "healthy"
    ]
    if len(healthy) < MIN_HEADS:
        return model
    heads = [(read_volume(scan.path), scan.to_mni) for scan in healthy if scan.to_mni is not None]
    return model.replace(
        mean_head=_mean_head(model, heads), mean_tissue=_mean_tissue(model, heads, progress)
    )


def _mean_head(model: Model, heads: Heads) -> Template:
    first_mm = LOWEST_MM - RIM_MM
    shape = ((HIGHEST_MM + RIM_MM - first_mm) // VOXEL_MM).astype(int) + 1
    first_mm[0] = -(shape[0] - 1) * VOXEL_MM / 2  # so that a flip mirrors it
    affine = from_matvec(VOXEL_MM * np.eye(3), first_mm.astype(float))
    brain = model.brain.contains(transform(affine[:3], np.indices(shape).T).T)
    total, count = np.zeros((2, *shape))
    for volume, to_mni in heads:
        matrix = np.linalg.solve(to_mni @ volume.affine, affine)
        head = ndimage.affine_transform(volume.values, matrix, 0, shape, float, 1, cval=np.nan)
        total += np.nan_to_num(head / np.nanpercentile(head[brain], 75)).clip(0, 2)
        count += np.isfinite(head)
    mean = _symmetric_mean(total, count)
    sharp = (mean + SHARPENING * (mean - ndimage.gaussian_filter(mean, 1))).clip(0)
    return Template(np.rint(255 * sharp / sharp.max()).astype(np.uint8), affine)


def _mean_tissue(model: Model, heads: Heads, progress: Progress) -> Template:
    affine = np.diag([-PIXEL_MM, -PIXEL_MM, PIXEL_MM, 1])
    affine[:3, 3] = CENTRE_MM - affine[:3, :3] @ np.full(3, (SIDE - 1) / 2)
    rows, columns = np.indices((SIDE, SIDE))
    total, count = np.zeros((2, SIDE, SIDE, SIDE))
    for volume, to_mni in progress(heads, len(heads), "Averaging heads"):
        stack = volume.stack("axial")
        showing = brain_slices(model, stack.grid, to_mni)
        for number in range(len(stack)):
            grid = AtlasGrid.of(through(to_mni, stack.grid.pose(number)))
            across = through(np.linalg.inv(affine), grid.pose)[2]
            layers = np.rint(across[0] * columns + across[1] * rows + across[2])
            voxels = columns, rows, layers.clip(0, SIDE - 1).astype(int)
            count[voxels] += 1
            if number in showing:
                features = coordinates.describe(model, stack.slice(number))
                total[voxels] += render(grid.from_slice(features.points), features.descriptors)[0]
    return Template(
        np.rint(WHITE * _symmetric_mean(total, count)).clip(0, 255).astype(np.uint8), affine
    )


def _symmetric_mean(total: Floats, count: Floats) -> Floats:
    return np.asarray((total + total[::-1]) / (count + count[::-1]).clip(1))
