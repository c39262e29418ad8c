"""Coarse codes: a copy of a stack's folds, from which a large index draws its shortlist.

The atlas is cut into tiles of 16 x 16 mm every 4 mm. A stack has one 16-byte code for each tile,
and each tile is one inverted list, so a query is compared only with the same place in others.
"""

import numpy as np

from cbir.core.arrays import Floats, Grey, Ints
from cbir.core.atlas_grid import CENTRE_MM, SIDE, AtlasGrid
from cbir.core.geometry import AXES, transform
from cbir.core.options import PLANES
from cbir.model.anatomy import mean_tissue
from cbir.model.model import Model

TILE_PIXELS, SAMPLES = 8, 4  # to the side of a tile
LEVEL_STEP_MM, LEVELS = 4, 48
TILES = SIDE // TILE_PIXELS
CODE_WIDTH = SAMPLES**2
LIST_COUNT = len(PLANES) * LEVELS * TILES**2
MIN_COVER = 0.3
FAINT = 0.15  # a tile that differs from the mean by less than this counts for little
UNIT = 120  # the length of a code
LEAST_COSINE = -0.3  # below which a code gets no vote
RADIUS = 2 * (1 - LEAST_COSINE) * UNIT**2

_CENTRES = (np.indices((TILES, TILES))[::-1].reshape(2, -1).T + 0.5) * TILE_PIXELS - 0.5
_SAMPLE_PIXELS = np.vstack(
    [2 * np.indices((SIDE // 2,) * 2)[::-1].reshape(2, -1) + 0.5, np.ones(SIDE**2 // 4)]
)


def tiles(images: Floats) -> Floats:
    """Return the (..., TILES^2, CODE_WIDTH) samples of (..., SIDE, SIDE) atlas grids."""
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return _cut((rows[..., ::2] + rows[..., 1::2]) / 4)


def list_numbers(grid: AtlasGrid, shift_mm: float = 0) -> Ints:
    """Return the list of each tile of a grid, moved across its plane by `shift_mm`."""
    across = AXES[grid.plane][2]
    levels_mm = transform(grid.pose[across, None], _CENTRES)[:, 0] + shift_mm - CENTRE_MM[across]
    levels = (levels_mm // LEVEL_STEP_MM + LEVELS // 2).clip(0, LEVELS - 1).astype(np.int64)
    layers: Ints = PLANES.index(grid.plane) * LEVELS + levels
    return layers * TILES**2 + np.arange(TILES**2)


def of_stack(
    model: Model, grids: list[AtlasGrid], tissue: Floats, cover: Floats, thickness_mm: float
) -> tuple[Grey, Ints]:
    """Return the codes and the lists of a stack, from the (n, SIDE, SIDE) tissue of its slices."""
    layers = int(np.ceil(thickness_mm / (LEVEL_STEP_MM - 1)))  # so that no level is stepped over
    shifts_mm = thickness_mm * ((np.arange(layers) + 0.5) / layers - 0.5)
    covered = tiles(cover).mean(2) > MIN_COVER
    mean = _cut(
        np.reshape(
            [mean_tissue(model, g.pose, _SAMPLE_PIXELS) for g in grids], (-1, SIDE // 2, SIDE // 2)
        )
    )
    samples = np.tile((tiles(tissue) - mean)[covered], (layers, 1))
    numbers = [np.array([list_numbers(g, shift) for g in grids])[covered] for shift in shifts_mm]
    lists, tile, counts = np.unique(
        np.concatenate(numbers), return_inverse=True, return_counts=True
    )
    totals = np.column_stack([np.bincount(tile, column, len(lists)) for column in samples.T])
    patterns, strengths = _patterns(totals / counts[:, None])
    # A pattern has no mean, so a mean can bring every code to one length and harm no cosine.
    return _encode(
        patterns * strengths[:, None] + np.sqrt((1 - strengths[:, None] ** 2) / CODE_WIDTH)
    ), lists


def of_query(grid: AtlasGrid, difference: Floats, weights: Floats) -> tuple[Grey, Ints, Floats]:
    """Return codes, lists and weights from how a query differs from the mean tissue."""
    patterns, strengths = _patterns(tiles(difference))
    weights = tiles(weights).mean(1)
    counted = weights > MIN_COVER * min(weights.max(), 1)
    return _encode(patterns[counted]), list_numbers(grid)[counted], (weights * strengths)[counted]


def _cut(samples: Floats) -> Floats:
    by_tile = samples.reshape(*samples.shape[:-2], TILES, SAMPLES, TILES, SAMPLES).swapaxes(-3, -2)
    return by_tile.reshape(*samples.shape[:-2], -1, CODE_WIDTH)


def _patterns(samples: Floats) -> tuple[Floats, Floats]:
    """Return each tile as a unit vector with no mean, and how strong it is from 0 to 1."""
    centred = samples - samples.mean(1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1) + 1e-6
    return centred / lengths[:, None], lengths / np.hypot(lengths, FAINT)


def _encode(vectors: Floats) -> Grey:
    return (vectors * UNIT + 128.5).astype(np.uint8)
