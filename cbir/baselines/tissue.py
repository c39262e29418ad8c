"""Tissue classes of slices on their atlas grids, and each class's region features.

The fourth class is tissue that fits none of the others, or not where it lies. It is a cue for
search and no diagnosis: artefacts, large veins and a crooked slice also fall into it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cbir.baselines.clustering import fuzzy_c_means
from cbir.core.arrays import Bools, Floats, Grey
from cbir.core.atlas_grid import PIXEL_MM, SIDE, AtlasGrid
from cbir.core.brain import HEAD_SCALE
from cbir.core.options import Plane
from cbir.core.resampling import View
from cbir.matching.method import Features
from cbir.model.anatomy import render

CLASSES = ("csf", "grey", "white", "atypical")  # numbered from 1; 0 is outside the brain
MEASURES = ("share", "area_cm2", "mean", "std", "energy", "entropy", "contrast", "homogeneity")
FEATURES = tuple(f"{name}_{measure}" for name in CLASSES for measure in MEASURES)
SHARES = tuple(f"{name}_share" for name in CLASSES)

FLUID_BOOST = 5  # a young brain has too little CSF to hold a cluster of its own
IN_BRAIN = 0.18  # on the scale of `expected`, where CSF is 0.25
BIAS_PIXELS = 8
WHITE_GREY_LEVEL = 70  # which leaves room for the CSF of a T2 scan
GREY_LEVELS, WHITE_LEVEL = 16, 8
OUTLIER = 0.5  # beyond the outer centres, in units of the distance between them
ASYMMETRY = 0.12  # in the same units
ATYPICAL_PIXELS = 5  # the width of the least patch that counts
_MIRROR_SLACK = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Tissue:
    """The (n, SIDE, SIDE) classes of some slices, and their intensity, white matter being 1."""

    classes: Grey
    intensity: Floats


@dataclass(frozen=True, eq=False)
class Classified:
    """Slices on their atlas grids: what `render` draws of each, its classes, and its features."""

    grids: list[AtlasGrid]
    expected: Floats
    cover: Floats
    classes: Grey
    features: Floats


def classify(pictures: Grey, expected: Floats, plane: Plane) -> Tissue:
    """Classify slices of one scan. `expected` is the tissue that their descriptors describe.

    It gives the outline of the brain, and says which cluster is which in any contrast.
    """
    brain = _filled(expected > IN_BRAIN)
    deep = _deep(brain)
    if not deep.any():
        return Tissue(np.zeros_like(pictures), np.zeros(pictures.shape, np.float32))
    pictures = _without_bias(pictures, expected)
    values = pictures[deep]
    centres = fuzzy_c_means(
        np.bincount(values, 1 + FLUID_BOOST * (expected[deep] < 0.4), 256).astype(float)
    )
    cluster = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(256))
    clusters = cluster[values]
    means = np.bincount(clusters, expected[deep], 3) / np.bincount(clusters, minlength=3).clip(1)
    ranks = means.argsort().argsort()
    classes = (ranks[cluster] + 1).astype(np.uint8)[pictures] * brain
    classes[_atypical(pictures, deep, centres, centres[ranks.argmax()], plane)] = len(CLASSES)
    return Tissue(classes, pictures / np.float32(max(centres[ranks.argmax()], 1)))


def of_slices(slices: Sequence[Features], atlas_poses: Sequence[Floats]) -> Classified:
    """Put described slices of one scan on their atlas grids, and classify them."""
    grids = [AtlasGrid.of(pose) for pose in atlas_poses]
    both = list(zip(grids, slices, strict=True))
    rendered = np.array([render(grid.from_slice(s.points), s.descriptors) for grid, s in both])
    pictures = np.array([View.of(s.image.pixels).drawn(grid.to_slice, SIDE) for grid, s in both])
    expected, cover = rendered[:, 0], rendered[:, 1]
    tissue = classify(pictures, expected * (cover > 0.2), grids[0].plane)
    pixel_mm = slices[0].image.pixel_mm
    pixel_cm2 = np.full(len(grids), (PIXEL_MM / HEAD_SCALE) ** 2 / 100)
    if pixel_mm is not None:
        pixel_cm2 = np.abs(np.linalg.det([f.to_slice for f in grids])) * pixel_mm.prod() / 100
    return Classified(grids, expected, cover, tissue.classes, features(tissue, pixel_cm2))


def features(tissue: Tissue, pixel_cm2: Floats) -> Floats:
    """Return the (n, len(FEATURES)) region features. A class that is absent has zeros."""
    count, slots = len(tissue.classes), len(CLASSES) + 1
    region = tissue.classes + (np.arange(count, dtype=np.int32) * slots)[:, None, None]
    brain = tissue.classes > 0
    regions = region[brain]
    values = tissue.intensity[brain]
    area, total, squares = (
        np.bincount(regions, w, count * slots) for w in (None, values, values**2)
    )
    mean = total / area.clip(1)
    std = np.sqrt((squares / area.clip(1) - mean**2).clip(0))
    share = area / np.repeat(area.reshape(count, -1).sum(1), slots).clip(1)

    # The grey-level co-occurrence matrix, over neighbours of one class along rows and columns.
    level = np.minimum(tissue.intensity * WHITE_LEVEL, GREY_LEVELS - 1).astype(np.uint8).ravel()
    region = region.ravel()
    matrices = np.zeros(count * slots * GREY_LEVELS**2)
    for step in (1, SIDE):
        pairs = np.flatnonzero((region[:-step] == region[step:]) & brain.ravel()[step:])
        cell = (region[pairs] * GREY_LEVELS + level[pairs]) * GREY_LEVELS + level[pairs + step]
        matrices += np.bincount(cell, minlength=len(matrices))
    square = matrices.reshape(-1, GREY_LEVELS, GREY_LEVELS)
    odds = (square + square.swapaxes(1, 2)).reshape(count * slots, -1)
    odds /= odds.sum(1, keepdims=True).clip(1)
    gaps = (np.subtract.outer(*[np.arange(GREY_LEVELS)] * 2) ** 2).ravel()
    entropy = -(odds * np.log2(odds, out=np.zeros_like(odds), where=odds > 0)).sum(1)
    texture = (odds**2).sum(1), entropy, odds @ gaps, odds @ (1 / (1 + gaps))
    table = np.column_stack([share, area * pixel_cm2.repeat(slots), mean, std, *texture])
    return table.reshape(count, slots, -1)[:, 1:].reshape(count, -1).astype(np.float32)


def _without_bias(pictures: Grey, expected: Floats) -> Grey:
    """Even out the brightness of white matter, within the slices and from one to the next."""
    white = (expected - 0.65).clip(0.001)
    blocks = (SIDE // BIAS_PIXELS, len(pictures) * SIDE // BIAS_PIXELS)
    near_slices, near_blocks = (
        np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / width) ** 2)
        for n, width in ((len(pictures), len(pictures) / 12), (blocks[0], 1.3))
    )

    def smoothed(images: Floats) -> Floats:
        small = cv2.resize(images.reshape(-1, SIDE), blocks, interpolation=cv2.INTER_AREA)
        across = (near_slices @ small.reshape(len(pictures), -1)).reshape(-1, blocks[0], blocks[0])
        return np.asarray(near_blocks @ across @ near_blocks, np.float32).reshape(blocks[::-1])

    weights = white * (expected > IN_BRAIN)
    gain = WHITE_GREY_LEVEL * smoothed(weights) / (smoothed(weights * pictures) + 1e-12)
    full = cv2.resize(gain, (SIDE, len(pictures) * SIDE)).reshape(pictures.shape)
    return np.asarray(np.minimum(pictures * full, 255), np.uint8)


def _filled(brain: Bools) -> Bools:
    """Fill holes: wide ventricles and cavities are synthesised nearly as dark as the background."""
    flooded = np.pad(brain.reshape(-1, SIDE), 1).astype(np.uint8)
    cv2.floodFill(flooded, None, (0, 0), (2,))
    return np.asarray(flooded[1:-1, 1:-1] != 2).reshape(brain.shape)


def _deep(brain: Bools) -> Bools:
    """Leave out the rim, where bone and scalp blur into the brain."""
    eroded = cv2.erode(brain.reshape(-1, SIDE).view(np.uint8), np.ones((3, 3), np.uint8))
    return np.asarray(eroded, bool).reshape(brain.shape)


def _atypical(pictures: Grey, brain: Bools, centres: Floats, white: float, plane: Plane) -> Bools:
    """Find patches far from every centre, or unlike all that lies near their mirror image."""
    smooth = cv2.GaussianBlur(pictures.reshape(-1, SIDE), (0, 0), 1).astype(np.float32)
    span = centres[2] - centres[0]
    odd = (smooth > centres[2] + OUTLIER * span) | (smooth < centres[0] - OUTLIER * span)
    if plane != "sagittal":
        # Of two sides that differ, the one further from white matter is the odd one.
        distance = np.abs(smooth - np.float32(white))
        odd |= distance > cv2.dilate(cv2.flip(distance, 1), _MIRROR_SLACK) + ASYMMETRY * span
    odd &= brain.reshape(-1, SIDE)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (ATYPICAL_PIXELS,) * 2)
    patches = cv2.morphologyEx(odd.view(np.uint8), cv2.MORPH_OPEN, disc)
    return np.asarray(patches, bool).reshape(brain.shape)
