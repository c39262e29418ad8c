"""Planes and the matrices between pixels and millimetres.

World space is RAS millimetres. A pixel is (column, row), counted from 0 at the centre of the top
left pixel. A *pose* is the 3x3 matrix from (column, row, 1) to a point of some world space.
An *upright* slice is shown as radiologists show it: the patient's left on the right of axial and
coronal slices, the nose on the left of sagittal ones.
"""

from itertools import permutations

import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.options import PLANES, Plane

# The world axes along an upright slice's columns, along its rows, and across it. Columns and rows
# both run against their axis.
AXES: dict[Plane, tuple[int, int, int]] = {
    "axial": (0, 1, 2),
    "coronal": (0, 2, 1),
    "sagittal": (1, 2, 0),
}


def upright_axes(plane: Plane) -> Floats:
    """Return the world directions of an upright slice's columns and rows, as a 3x2 matrix."""
    return -np.eye(3)[:, AXES[plane][:2]]


def normal(pose: Floats) -> Floats:
    """Return the unit normal of a pose, pointing along the world axis that it is nearest to."""
    (a, b), (c, d), (e, f) = pose[:3, :2].tolist()
    across = np.array([c * f - e * d, e * b - a * f, a * d - c * b])
    length = np.copysign(np.sqrt(across @ across), across[np.abs(across).argmax()])
    return across / length if length else across


def plane_of(pose: Floats) -> Plane:
    """Return the plane that a pose is nearest to."""
    return PLANES[2 - int(np.abs(normal(pose)).argmax())]


def pixel_size_mm(pose: Floats) -> Floats:
    """Return the distance between a pose's columns and between its rows."""
    size: Floats = np.hypot.reduce(pose[:3, :2])
    return size


def tilt_deg(pose: Floats) -> float:
    """Return the angle between a pose and the plane that it is nearest to."""
    return float(np.degrees(np.arccos(np.abs(normal(pose)).max().clip(max=1))))


def turn_deg(pose: Floats) -> float:
    """Return how far clockwise the picture is turned from upright, in [-180, 180].

    It is the direction of the top of the head (the nose, if axial), which a mirror leaves alone.
    """
    right, down = pose[AXES[plane_of(pose)][1], :2] / pixel_size_mm(pose)
    return float(np.degrees(np.arctan2(right, -down)))


def homogeneous(points: Array) -> Floats:
    """Append a column of ones to (n, d) points."""
    return np.column_stack([points, np.ones(len(points))])


def transform(matrix: Floats, points: Array) -> Floats:
    """Apply a pose or an affine to (..., d) points. The result keeps every row of `matrix`."""
    moved: Floats = points @ matrix[:, :-1].T + matrix[:, -1]
    return moved


def nearest_rotation(matrix: Floats) -> Floats:
    """Return the matrix with orthonormal columns that is nearest to `matrix`."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    rotation: Floats = left @ right
    return rotation


def about(linear: Floats, source: Array, target: Array) -> Floats:
    """Return the 3x3 map of the plane that has this 2x2 part and takes `source` to `target`."""
    matrix = np.eye(3)
    matrix[:2, :2] = linear
    matrix[:2, 2] = target - linear @ source
    return matrix


def voxel_size_mm(affine: Floats) -> Floats:
    """Return the length of each voxel axis of a 4x4 affine."""
    size: Floats = np.hypot.reduce(affine[:3, :3])
    return size


def nearest_permutation(matrix: Floats) -> Floats:
    """Return the signed permutation matrix whose columns point most nearly as `matrix`'s do."""
    size = len(matrix)
    cosines = np.abs(matrix) / np.hypot.reduce(matrix)
    columns = range(size)
    rows = max(permutations(columns), key=lambda rows: cosines[rows, columns].sum())
    result = np.zeros((size, size))
    result[rows, columns] = np.copysign(1, matrix[rows, columns])
    return result


def through(affine: Floats, pose: Floats) -> Floats:
    """Carry a pose into another world space by a 4x4 affine."""
    carried: Floats = affine[:3, :3] @ pose
    carried[:, 2] += affine[:3, 3]
    return carried


def mirrored(matrix: Floats) -> Floats:
    """Swap left and right in the world space of a pose or an affine."""
    return np.vstack([-matrix[:1], matrix[1:]])
