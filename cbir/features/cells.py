"""The contract between the descriptor network, its training and its use.

The network sees a square canvas and answers once per cell. Its channels are:

- *place*: where in a standard brain the cell lies, in MNI millimetres. A sagittal slice cannot
  show its side, so it is placed as if it were of the right hemisphere.
- *look*: how the tissue around the cell would look in a clean T1 scan, whatever the contrast of
  the slice, as the lowest frequencies of a 16 mm patch.
- *brain*: the log-odds that the cell is in the brain of an upright slice.
- *doubt*: the logarithm of the error to expect across the slice, in millimetres.
"""

import numpy as np

PIXEL_MM = 2.0
CANVAS_PIXELS = 112
CELL_PIXELS = 4
CELLS = CANVAS_PIXELS // CELL_PIXELS

PLACE = slice(0, 3)
LOOK = slice(3, 16)
BRAIN = 16
DOUBT = 17
CHANNELS = 18

# (CELLS * CELLS, 2): the (column, row) of each cell's centre on the canvas, row by row.
CELL_CENTRES = np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T * CELL_PIXELS + (CELL_PIXELS - 1) / 2
