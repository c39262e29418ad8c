"""Lesions added to training pictures: real ones from other people, and made-up ones.

Both work in place on (rows, columns, layers) floats, whose image has its brain at about 1.
"""

import cv2
import numpy as np

from cbir.core.arrays import Floats
from cbir.model.appearance_cells import tissue_level
from cbir.training.pictures import (
    BRAIN,
    BRIGHT,
    IMAGE,
    LESION,
    PARENCHYMA,
    POOL_SIDE,
    Picture,
    brightness,
)
from cbir.training.textures import smooth_noise

_ROWS, _COLUMNS = np.indices((POOL_SIDE, POOL_SIDE), np.float32)


def paste(layers: Floats, donor: Picture, rng: np.random.Generator) -> Floats:
    """Blend in another person's lesion and its surround, where it lay in them. Return its mask.

    The host's scanner then says nothing of the lesion's kind.
    """
    theirs = donor.layers * np.float32(1 / 255)
    if donor.plane != "sagittal" and rng.random() < 0.5:
        theirs = np.ascontiguousarray(theirs[:, ::-1])
    theirs[..., IMAGE] /= tissue_level(theirs[..., IMAGE])
    mask = np.ascontiguousarray(theirs[..., LESION])
    distance = cv2.distanceTransform((mask < 0.5).view(np.uint8), cv2.DIST_L2, 3)
    reach = rng.uniform(4, 16)
    opacity = np.clip(1.5 * (1 - distance / reach), 0, 1)
    theirs[..., LESION] = 0
    layers += opacity[..., None] * (theirs - layers)
    return mask


def synthesise(layers: Floats, rng: np.random.Generator) -> Floats:
    """Draw oedema, a cavity, a mass or scattered spots, darker or brighter. Return the mask."""
    inside = np.argwhere(layers[::4, ::4, BRAIN] > 0.5)
    if not len(inside):
        return np.zeros(layers.shape[:2], np.float32)
    row, column = (4 * inside[rng.integers(len(inside))]).tolist()
    radius = float(np.exp(rng.uniform(np.log(5), np.log(42))))
    across, down = _COLUMNS - column, _ROWS - row
    kind = rng.choice(["oedema", "cavity", "mass", "spots"], p=(0.35, 0.2, 0.3, 0.15))
    if kind == "mass":  # which pushes the brain aside
        push = rng.uniform(0, 0.6) * np.exp((across**2 + down**2) / (-3 * radius**2))
        layers[:] = cv2.remap(layers, _COLUMNS - push * across, _ROWS - push * down, 1)

    image = layers[..., IMAGE]
    width, height = (radius * np.exp(rng.normal(0, 0.25, 2))).tolist()
    depth = 1 - np.hypot(across / width, down / height)
    depth += rng.uniform(0.03, 0.25) * smooth_noise(rng, int(rng.integers(8, 30)), side=POOL_SIDE)
    brain = cv2.blur(layers[..., BRAIN], (7, 7)) * np.clip(8 * cv2.blur(image, (5, 5)), 0, 1)
    if kind == "spots":
        depth = smooth_noise(rng, int(rng.integers(25, 60)), side=POOL_SIDE) - rng.uniform(1.5, 2.3)
        brain = cv2.erode(brain, np.ones((25, 25)))
    mask = np.clip(depth * radius / rng.uniform(1, 4), 0, 1) * brain
    is_bright = rng.random() < (0.3 if kind == "cavity" else 0.65)
    texture = 1 + rng.uniform(0, 0.2) * smooth_noise(rng, int(rng.integers(15, 90)), side=POOL_SIDE)
    if kind in ("oedema", "spots"):
        mask *= layers[..., PARENCHYMA]
        gain = rng.uniform(1.3, 2.2) if is_bright else rng.uniform(0.45, 0.75)
        filling = gain * texture * (image + rng.uniform(0, 0.8) * (1 - image))
    else:
        filling = texture * (rng.uniform(1.4, 3) if is_bright else rng.uniform(0.05, 0.65))
        if rng.random() < 0.6:
            rim = np.clip(rng.uniform(2, 8) - depth * radius, 0, 1)
            filling += rim * (rng.uniform(0.6, 2.5) * texture - filling)
        halo = cv2.GaussianBlur(mask, (0, 0), rng.uniform(2, 7)) * brain
        image *= 1 + rng.uniform(-0.6, 1) * halo
    image += mask * (filling - image)
    layers[..., BRIGHT] += mask * (brightness(filling) - layers[..., BRIGHT])
    if kind == "cavity":
        layers[..., PARENCHYMA] *= 1 - mask
    return np.asarray(mask, np.float32)
