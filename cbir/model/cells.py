"""The contract between the coordinate network, its training and its use.

The network sees a square canvas and answers once per cell. Its channels are:

- *coordinates*: where in a standard brain the cell lies, in MNI millimetres. A sagittal slice
  cannot show its side, so it is placed as if it were of the right hemisphere.
- *anatomy*: how the tissue around the cell would look in a clean T1 scan, whatever the contrast of
  the slice, as the lowest frequencies of a 16 mm patch.
- *brain*: the log-odds that the cell is in the brain of an upright slice.
- *log scale*: the logarithm of the predicted error across the slice, in millimetres.
"""

import numpy as np

from cbir.core.arrays import Floats, Grey

PIXEL_MM = 2.0
CANVAS_PIXELS = 112
CELL_PIXELS = 4
CELLS = CANVAS_PIXELS // CELL_PIXELS

COORDINATES = slice(0, 3)
ANATOMY = slice(3, 16)
BRAIN = 16
LOG_SCALE = 17
CHANNELS = 18

# (CELLS * CELLS, 2): the (column, row) of each cell's centre on the canvas, row by row.
CELL_CENTRES = (
    np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T * CELL_PIXELS + (CELL_PIXELS - 1) / 2
)

ANATOMY_STEP = 1 / 40  # of one unit in a descriptor
ANATOMY_ZERO = np.array([24] + [128] * 12)  # the first frequency is the mean, which is positive
COORDINATE_ZERO = 128


def _cosine_patches() -> Floats:
    side = 2 * CELL_PIXELS
    waves = np.cos(np.arange(4)[:, None] * (np.arange(side) + 0.5) * np.pi / side)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    patches = [np.outer(waves[v], waves[u]) for v in range(4) for u in range(4) if u + v <= 4]
    return np.array(patches, np.float32) / 2


# (13, 8, 8): *anatomy* is the product of these with the patch, two cells wide, around a cell.
PATCHES = _cosine_patches()


def encode(cells: Floats) -> Grey:
    """Return the 16-byte descriptors of (n, CHANNELS) cells: coordinates in mm, then anatomy."""
    coordinates = cells[:, COORDINATES] + COORDINATE_ZERO
    anatomy = cells[:, ANATOMY] / ANATOMY_STEP + ANATOMY_ZERO
    return (np.hstack([coordinates, anatomy]) + 0.5).clip(0, 255).astype(np.uint8)


def coordinates_of(descriptors: Grey) -> Floats:
    """Return the (n, 3) atlas positions that descriptors state."""
    return descriptors[:, COORDINATES] - float(COORDINATE_ZERO)


def anatomy_of(descriptors: Grey) -> Floats:
    """Return the (n, 13) frequencies that descriptors state."""
    anatomy: Floats = np.subtract(descriptors[:, ANATOMY], ANATOMY_ZERO, dtype=np.float32)
    return anatomy * np.float32(ANATOMY_STEP)
