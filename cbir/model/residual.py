"""The coordinate residual: the coordinates that descriptors state, less those of a pose.

A head's own shape misleads the network in the same way in every scan of it. So where a query and
a stored scan show one person, their difference in residual is the error of the query's pose. At
the top and the bottom of the brain that error is wider than a fold.
"""

import numpy as np

from cbir.core.arrays import Floats, Grey
from cbir.core.atlas_grid import SIDE, AtlasGrid
from cbir.core.geometry import mirrored
from cbir.matching.method import Features
from cbir.model import cells

SLAB_MM = 4.0  # the spread, about a grid's plane, of the stated coordinates that count
STIFFNESS = 5.0  # in square pixels: descriptors that are spread less than this give no slope

_RIDGE = STIFFNESS * np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]])
_CENTRED = np.array([[1, 0, -SIDE / 2], [0, 1, -SIDE / 2], [0, 0, 1]])


def coordinate_residual(grid: AtlasGrid, atlas_points: Floats, descriptors: Grey) -> Floats:
    """Fit the residual of descriptors that lie at (4, n) homogeneous atlas points.

    Return the 3x3 from a grid's (column, row, 1) to a move in columns, rows and millimetres off
    its plane.
    """
    stated = cells.coordinates_of(descriptors).T
    if grid.plane == "sagittal":
        stated[0] = np.copysign(stated[0], atlas_points[0])
    actual = grid.from_atlas @ atlas_points
    moves = grid.from_atlas[:3, :3] @ (stated - atlas_points[:3])
    weights = np.exp(-0.5 * ((actual[2] + moves[2]) / SLAB_MM) ** 2) + 1e-6
    design = _CENTRED @ actual[[0, 1, 3]]
    weighted = design * (weights / weights.sum())
    fitted = np.linalg.solve(weighted @ design.T + _RIDGE, weighted @ moves.T)
    return np.asarray(fitted.T @ _CENTRED)


def as_if_alone(atlas_pose: Floats, features: Features, share: float) -> Floats:
    """Move the pose of a volume's slice to where it would be found as a query."""
    assert features.placement
    is_left = features.plane == "sagittal" and atlas_pose[0] @ [*features.points.mean(0), 1] < 0
    stated = mirrored(features.placement.pose) if is_left else features.placement.pose
    return atlas_pose + share * (stated - atlas_pose)
