"""Sketches: a coarse copy of a stack's tissue, from which a large index draws its shortlist.

The atlas is cut into tiles of 16 x 16 mm every 4 mm. A stack has one 16-byte code for each tile,
and each tile is one inverted list, so a query is compared only with the same place in others.
"""

import numpy as np

from cbir.arrays import Floats, Grey, Ints
from cbir.geometry import AXES, transform
from cbir.options import PLANES
from cbir.similarity.frame import CENTRE_MM, SIDE, Frame

TILE_PIXELS, SAMPLES = 8, 4  # to the side of a tile
LEVEL_STEP_MM, LEVELS = 4, 48
TILES = SIDE // TILE_PIXELS
CODE_WIDTH = SAMPLES**2
LIST_COUNT = len(PLANES) * LEVELS * TILES**2
WHITE = 160  # the code of white matter
MIN_COVER = 0.3

_CENTRES = (np.indices((TILES, TILES))[::-1].reshape(2, -1).T + 0.5) * TILE_PIXELS - 0.5


def tiles(image: Floats) -> Floats:
    """Return the (TILES^2, CODE_WIDTH) samples of a picture in a frame."""
    small = (image[::2] + image[1::2])[:, ::2] + (image[::2] + image[1::2])[:, 1::2]
    cut: Floats = small.reshape(TILES, SAMPLES, TILES, SAMPLES).swapaxes(1, 2) / 4
    return cut.reshape(-1, CODE_WIDTH)


def list_numbers(frame: Frame, shift_mm: float = 0) -> Ints:
    """Return the list of each tile of a frame, moved across its plane by `shift_mm`."""
    across = AXES[frame.plane][2]
    levels_mm = transform(frame.pose[across, None], _CENTRES)[:, 0] + shift_mm - CENTRE_MM[across]
    levels = (levels_mm // LEVEL_STEP_MM + LEVELS // 2).clip(0, LEVELS - 1).astype(np.int64)
    layers: Ints = PLANES.index(frame.plane) * LEVELS + levels
    return layers * TILES**2 + np.arange(TILES**2)


def encode(samples: Floats) -> Grey:
    """Return the codes of tiles' samples."""
    return (samples * WHITE + 0.5).clip(0, 255).astype(np.uint8)


def sketch(
    frames: list[Frame], tissue: Floats, cover: Floats, thickness_mm: float
) -> tuple[Grey, Ints]:
    """Return the codes and the lists of a stack, from the (n, SIDE, SIDE) tissue of its slices."""
    layers = int(np.ceil(thickness_mm / (LEVEL_STEP_MM - 1)))  # so that no level is stepped over
    shifts_mm = thickness_mm * ((np.arange(layers) + 0.5) / layers - 0.5)
    covered = np.array([tiles(image).mean(1) > MIN_COVER for image in cover])
    samples = np.tile(np.array([tiles(image) for image in tissue])[covered], (layers, 1))
    numbers = [np.array([list_numbers(f, shift) for f in frames])[covered] for shift in shifts_mm]
    lists, tile, counts = np.unique(
        np.concatenate(numbers), return_inverse=True, return_counts=True
    )
    totals = np.column_stack([np.bincount(tile, column, len(lists)) for column in samples.T])
    return encode(totals / counts[:, None]), lists
