"""How like a query each slice of a reference is, along the query's own tilted plane.

Each stored descriptor near that plane is matched with the query's tissue at the same spot. It votes
for its own slice, corrected for the tilt: the one through which a parallel plane passes at the
middle of the brain.
"""

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.atlas_grid import SIDE, AtlasGrid
from cbir.core.geometry import homogeneous, through
from cbir.matching.method import Features
from cbir.matching.reference import Reference
from cbir.model import cells
from cbir.model.anatomy import describe_everywhere, render

REACH_MM = 26.0
MOST_VOTERS = 7000


def likeness(query: Features, pose: Floats, reference: Reference) -> tuple[Floats, Floats]:
    """Return offsets from a pose in mm, along the reference's slices, and a vote from 0 to 1 each.

    The vote is over the mean size of the two brains, so that a different outline counts against.
    """
    assert reference.to_atlas is not None
    grid, spacing_mm = AtlasGrid.of(through(reference.to_atlas, pose)), reference.grid.spacing_mm
    tissue, cover = render(grid.from_slice(query.points), query.descriptors)
    reach = max(round(REACH_MM / spacing_mm), 1)
    positions = homogeneous(query.points) @ through(reference.grid.inverse, pose)[2]
    ends = positions.min() - reach - 2, positions.max() + reach + 2
    first, end = reference.starts[reference.grid.positions.searchsorted(ends)].tolist()
    step = (end - first) // MOST_VOTERS + 1
    voters = np.arange(first, end, step)

    to_grid = (grid.from_atlas @ reference.fields_to_atlas).astype(np.float32)
    to_grid[2] /= to_grid[2, 2]  # off the plane in slices
    columns, rows, offsets = to_grid[:3] @ reference.fields(voters).T
    pixels = rows.clip(0, SIDE - 1).astype(np.intp) * SIDE + columns.clip(0, SIDE - 1).astype(
        np.intp
    )
    gaps = describe_everywhere(tissue).take(pixels, 0)
    gaps -= cells.anatomy_of(reference.descriptors[first:end:step])
    votes = cover.take(pixels) / (1 + np.einsum("ij,ij->i", gaps, gaps))
    layers = (offsets + np.float32(reach + 1.5)).clip(0, 2 * reach + 2).astype(np.intp)
    totals, sizes = (np.bincount(layers, v, 2 * reach + 3)[1:-1] for v in (votes, None))
    offsets_mm = np.arange(-reach, reach + 1) * spacing_mm
    return offsets_mm, 2 * totals / (sizes + len(query.points) / step)
