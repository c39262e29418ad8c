"""Registered scans, prepared once so that training can cut and repaint them quickly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from cbir.atlas.atlas import ICBM152
from cbir.core.arrays import Array, Bools, Floats
from cbir.io.manifest import ManifestRow
from cbir.io.readers import read_volume
from cbir.model.cells import PIXEL_MM

CSF, GREY, WHITE = 0.25, 0.65, 1.0  # the scale of `Head.layers[1]`
FAR_MM = 20  # depths are counted from this far outside the brain, so that 0 means "far away"


@dataclass(frozen=True)
class Head:
    """One scan, with what is known of its anatomy.

    `layers` is (3, i, j, k): the scan; the person's T1 with CSF, grey and white matter at fixed
    values; and the depth below their own brain's surface, in millimetres plus `FAR_MM`. The atlas's
    mask cannot stand in for that: repainting along it would draw the answer into the picture.
    """

    layers: Floats
    affine: Floats
    to_mni: Floats
    contrast: str
    has_t1: bool


@cache
def atlas_depth() -> tuple[Floats, Floats]:
    """Return the depth below the atlas brain's surface, plus `FAR_MM`, and its grid's affine."""
    atlas = ICBM152.image
    affine = atlas.affine @ np.diag([2, 2, 2, 1])
    affine[:3, 3] -= 8 * voxel_sizes(affine)
    return _depth(np.pad(atlas.voxels[::2, ::2, ::2] > 0, 8), affine), affine


def odds_of(heads: Sequence[Head]) -> Floats:
    """Return how often to draw each head: a little more often, if its contrast is rare."""
    counts = Counter(head.contrast for head in heads)
    odds = np.array([counts[head.contrast] for head in heads]) ** -0.25
    return np.asarray(odds / odds.sum())


def prepare(scans: Sequence[ManifestRow]) -> Iterator[Head]:
    """Yield a head per scan. A scan of another contrast borrows anatomy from that person's T1."""
    t1s: dict[str, Head] = {}
    for scan in sorted(scans, key=lambda scan: scan.contrast != "T1"):
        assert scan.to_mni is not None
        image, affine = _coarse(scan)
        voxel_to_mni = scan.to_mni @ affine
        if t1 := t1s.get(scan.subject) if scan.contrast != "T1" else None:
            grids = t1.to_mni @ t1.affine, voxel_to_mni
            tissue, depth = (_resample(layer, *grids, image.shape) for layer in t1.layers[1:])
        else:
            tissue = image
            depth = _resample(*atlas_depth(), voxel_to_mni, image.shape)
        image = image / np.percentile(image[depth > FAR_MM + 6], 75)
        if scan.contrast == "T1":
            tissue = _tissue(image, depth > FAR_MM + 6, affine)
            depth = _depth(_brain(tissue, depth - FAR_MM), affine)
        layers = np.stack([image, tissue, depth], dtype=np.float32)
        head = Head(layers, affine, scan.to_mni, scan.contrast, scan.contrast == "T1" or bool(t1))
        if scan.contrast == "T1":
            t1s[scan.subject] = head
        yield head


def _coarse(scan: ManifestRow) -> tuple[Floats, Floats]:
    """Read a scan with no voxel much finer than the network's pixels."""
    volume = read_volume(scan.path)
    steps = np.maximum(0.9 * PIXEL_MM / voxel_sizes(volume.affine), 1)
    affine = volume.affine @ np.diag([*steps, 1])
    smooth = ndimage.gaussian_filter(volume.voxels.astype(np.float32), 0.6 * (steps - 1))
    shape = tuple(np.ceil(smooth.shape / steps).astype(int))
    return _resample(smooth, volume.affine, affine, shape), affine


def _resample(values: Array, affine: Floats, onto: Floats, shape: tuple[int, ...]) -> Floats:
    matrix = np.linalg.solve(affine, onto)
    return np.asarray(ndimage.affine_transform(values, matrix, 0, shape, order=1, mode="nearest"))


def _tissue(image: Floats, core: Bools, affine: Floats) -> Floats:
    """Divide out the bias of the white matter, then pin the three tissue means."""
    sigma = 18 / voxel_sizes(affine)
    for _ in range(2):
        white = (core & (image > np.percentile(image[core], 60))).astype(np.float32)
        total, weight = (
            ndimage.gaussian_filter(a, sigma, truncate=3) for a in (image * white, white)
        )
        image = image * (weight + 1e-4) / (total + 1e-4)
    values = image[core][::5]
    means = np.percentile(values, [2, 30, 80])
    for _ in range(10):
        classes = np.searchsorted((means[1:] + means[:-1]) / 2, values)
        means = np.bincount(classes, values, 3) / np.bincount(classes, minlength=3).clip(1)
    return np.asarray(np.interp(image, [0, *means, 4 * means[2]], [0, CSF, GREY, WHITE, 4]))


def _brain(tissue: Floats, atlas_depth_mm: Floats) -> Bools:
    """Find the person's own brain: tissue that stays joined to the core when bridges are cut."""
    core = atlas_depth_mm > 9
    candidate = core | ((tissue > 0.5) & (tissue < 1.3) & (atlas_depth_mm > -6))
    joined = ndimage.binary_propagation(core, mask=ndimage.binary_erosion(candidate, iterations=2))
    brain = ndimage.binary_dilation(joined, iterations=3, mask=candidate)
    return np.asarray(ndimage.binary_fill_holes(_grow(_grow(brain, 4), -4) | brain))


def _grow(mask: Bools, voxels: float) -> Bools:
    if voxels < 0:
        return ~_grow(~mask, -voxels)
    return np.asarray(ndimage.distance_transform_edt(~mask) <= voxels)


def _depth(mask: Bools, affine: Floats) -> Floats:
    inside, outside = (
        ndimage.distance_transform_edt(m, voxel_sizes(affine)) for m in (mask, ~mask)
    )
    return np.asarray((np.where(mask, inside - 1, 1 - outside) + FAR_MM).clip(0), np.float32)
