"""Batches for the appearance network. Each is a pure function of the seed and the step."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from cbir.core.arrays import Array, Floats
from cbir.core.geometry import about
from cbir.core.resampling import rotation
from cbir.model.appearance_cells import CELLS, SIDE, standardised, tissue_level
from cbir.model.cells import CANVAS_PIXELS
from cbir.training.appearance import lesions
from cbir.training.pictures import (
    BODIES,
    BRAIN,
    IMAGE,
    LESION,
    POOL_SIDE,
    SCANS,
    TISSUE,
    Picture,
    nearest_in_level,
)
from cbir.training.textures import not_a_brain, smooth_noise

SCANS_SHARE, BODIES_SHARE = 0.24, 0.02  # the sets of patients share the rest equally
PASTED_SHARE, SYNTHETIC_SHARE = 0.25, 0.4  # the second is of scans, and a quarter of it of patients
NOT_A_BRAIN_SHARE, TURNED_SHARE = 0.01, 0.015
NO_KIND = -100  # which torch's cross-entropy passes over
_CELLS = (CELLS, CELLS)


class Batch(NamedTuple):
    """Canvases, and what the network should say of their cells."""

    canvas: Tensor  # (n, 1, 192, 192)
    brain: Tensor  # (n, 24, 24)
    lesions: Tensor  # (n, 2, 24, 24): the picture's own, and one that was added
    kinds: Tensor  # (n, 2): of each of those
    tokens: Tensor  # (n, 32, 24, 24)
    tissue: Tensor  # (n, 2, 24, 24)
    has_tissue: Tensor  # (n, 1, 1)


class Examples:
    """Draws batches from a pool, balanced between its sets and between their people."""

    def __init__(
        self, pool: Sequence[Picture], tokens: Sequence[Floats], size: int, seed: int
    ) -> None:
        self._pool, self._tokens, self._size, self._seed = pool, tokens, size, seed
        self.kinds = sorted({picture.kind for picture in pool} - {""})
        people = Counter((picture.set, picture.subject) for picture in pool)
        is_large = np.array([picture.has_large_lesion for picture in pool])
        odds = np.array([people[p.set, p.subject] for p in pool]) ** -0.5 * (1 + 1.5 * is_large)
        sets = np.array([picture.set for picture in pool])
        fixed = {SCANS: SCANS_SHARE, BODIES: BODIES_SHARE}
        share = (1 - SCANS_SHARE - BODIES_SHARE) / max(len(set(sets) - set(fixed)), 1)
        for name in set(sets):
            odds[sets == name] *= fixed.get(name, share) / odds[sets == name].sum()
        self._odds = odds / odds.sum()
        self._donors = defaultdict[tuple[str | None, str], list[Picture]](list)
        for picture, large in zip(pool, is_large, strict=True):
            if large and picture.plane:
                self._donors[picture.plane, picture.set].append(picture)
                self._donors[picture.plane, SCANS].append(picture)

    def __call__(self, step: int) -> Batch:
        """Draw the batch of one step."""
        rng = np.random.default_rng([self._seed, step])
        chosen = rng.choice(len(self._pool), self._size, p=self._odds)
        parts = zip(
            *(self._example(self._pool[k], self._tokens[k], rng) for k in chosen), strict=True
        )
        return Batch(*(torch.from_numpy(np.stack(part, dtype=np.float32)) for part in parts))

    def _example(
        self, picture: Picture, tokens: Floats, rng: np.random.Generator
    ) -> tuple[Array, ...]:
        layers = picture.layers * np.float32(1 / 255)
        layers[..., IMAGE] /= tissue_level(layers[..., IMAGE])
        added, kind = self._add_lesion(picture, layers, rng)
        to_pool = _framing(rng, may_mirror=picture.plane != "sagittal" or rng.random() < 0.1)
        image = _warped(np.ascontiguousarray(layers[..., IMAGE]), to_pool, SIDE)
        brain, own, pasted, *tissue = (
            cv2.resize(_warped(layer, to_pool, SIDE), _CELLS, interpolation=cv2.INTER_AREA)
            for layer in (layers[..., BRAIN], layers[..., LESION], added, *layers[..., TISSUE].T.mT)
        )
        to_tokens = _scaling(len(tokens) / POOL_SIDE) @ to_pool @ _scaling(SIDE / CELLS)
        tokens = np.dstack(
            [_warped(four.astype(np.float32), to_tokens, CELLS) for four in np.dsplit(tokens, 8)]
        )
        kinds = [self.kinds.index(name) if name else NO_KIND for name in (picture.kind, kind)]
        if rng.random() < NOT_A_BRAIN_SHARE:
            small = not_a_brain(
                rng, np.asarray(cv2.resize(image, (CANVAS_PIXELS,) * 2), np.float32)
            )
            image = cv2.resize(small.astype(np.float32), (SIDE, SIDE))
            brain, own, pasted, kinds = 0 * brain, 0 * own, 0 * pasted, [NO_KIND] * 2
        return (
            standardised(_degraded(image, rng))[None],
            brain,
            np.array([own * (1 - pasted), pasted]),
            np.array(kinds),
            tokens.transpose(2, 0, 1),
            np.array(tissue),
            np.full((1, 1), picture.has_tissue),
        )

    def _add_lesion(
        self, picture: Picture, layers: Floats, rng: np.random.Generator
    ) -> tuple[Floats, str]:
        """Sometimes add a real or a made-up lesion, and return its mask and its kind."""
        draw = rng.random()
        donors = self._donors.get((picture.plane, picture.set))
        if donors and draw < PASTED_SHARE:
            donor = nearest_in_level(donors, picture.level_mm, rng)
            return lesions.paste(layers, donor, rng), donor.kind
        if picture.plane and 1 - draw < SYNTHETIC_SHARE / (1 if picture.set == SCANS else 4):
            return lesions.synthesise(layers, rng), ""
        return np.zeros(layers.shape[:2], np.float32), ""


def _scaling(factor: float) -> Floats:
    return about(factor * np.eye(2), np.full(2, -0.5), np.full(2, -0.5))


def _warped(image: Array, to_image: Floats, side: int) -> Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image[:2], (side, side), flags=flags)


def _framing(rng: np.random.Generator, *, may_mirror: bool) -> Floats:
    """Return the map from a canvas to a pooled picture, as an imperfect pose would give it."""
    slack = 2.5 if rng.random() < 0.25 else 1
    turn = slack * rng.normal(0, 5) + 90 * rng.integers(1, 4) * (rng.random() < TURNED_SHARE)
    scales = np.exp(slack * rng.normal(0, 0.05) + rng.normal(0, 0.04, 2))
    scales[0] *= -1 if may_mirror and rng.random() < 0.5 else 1
    middle = (POOL_SIDE - 1) / 2 + slack * rng.normal(0, 4, 2)
    return about(rotation(turn) * scales, np.full(2, (SIDE - 1) / 2), middle)


def _degraded(image: Floats, rng: np.random.Generator) -> Floats:
    """Change the scanner and the export: bias, window, gamma, sharpness and noise."""
    image = image * np.exp(rng.uniform(0, 0.15) * smooth_noise(rng, 3, side=SIDE))
    if rng.random() < 0.3:
        image = np.minimum(image, np.float32(rng.uniform(1.4, 3)))
    image = image.clip(0) ** np.float32(np.exp(rng.normal(0, 0.2)))
    if rng.random() < 0.5:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.4))
        image = image + np.float32(rng.uniform(-1, 1)) * (blurred - image)
    if rng.random() < 0.5:
        grain = smooth_noise(rng, int(rng.integers(SIDE // 2, SIDE + 1)), side=SIDE)
        image = np.abs(image + np.float32(rng.uniform(0, 0.1)) * grain)
    return np.asarray(image.clip(0), np.float32)
