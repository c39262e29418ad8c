"""Scans and slices for the tests, all made from the heads that ship with the package."""

import json
import subprocess
import sys
from functools import cache

import cv2
import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cbir.atlas.atlas import ICBM152
from cbir.data import COLIN27

CBIR = [sys.executable, "-m", "cbir_cli"]


@cache
def colin():
    """Colin27 at 2 mm. It lies in MNI space, so its true affine to the atlas is near identity."""
    image = nib.load(COLIN27)
    values = ndimage.gaussian_filter(np.asarray(image.dataobj, np.float32), 0.6)[::2, ::2, ::2]
    return nib.Nifti1Image(
        np.rint(values * 8).astype(np.int16), image.affine @ np.diag([2, 2, 2, 1])
    )


def values_of(image):
    return np.asarray(image.dataobj)


def moved(image, degrees=(0, 0, 0), shift_mm=(0, 0, 0)):
    """Return the head as if it had lain otherwise in the scanner, and the 4x4 that moved it."""
    motion = nib.affines.from_matvec(
        Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm
    )
    padded = np.pad(values_of(image), 8)
    affine = image.affine @ nib.affines.from_matvec(np.eye(3), [-8] * 3)
    matrix = np.linalg.solve(motion @ affine, affine)
    return nib.Nifti1Image(ndimage.affine_transform(padded, matrix, order=1), affine), motion


@cache
def person(seed, ventricles=0.0):
    """A made-up other person: Colin27 with his folds warped and his ventricles swollen."""
    values = values_of(colin())
    grid = np.indices(values.shape, np.float32)
    noise = np.random.default_rng(seed).standard_normal((3, 16, 19, 16)).astype(np.float32)
    warp = np.array([ndimage.zoom(n, np.divide(values.shape, n.shape), order=1) for n in noise])
    offset = grid - np.array([45, 55, 43], np.float32)[:, None, None, None]
    nearness = np.exp(
        -0.5 * ((offset[0] / 11) ** 2 + (offset[1] / 19) ** 2 + (offset[2] / 10) ** 2)
    )
    seen = grid + 2.2 * warp * (1 - nearness) - ventricles * nearness * offset
    return nib.Nifti1Image(ndimage.map_coordinates(values, seen, order=1), colin().affine)


def as_t2(image):
    """The head with its brain repainted: bright fluid, and grey matter above white."""
    values = values_of(image)
    points = nib.affines.apply_affine(image.affine, np.moveaxis(np.indices(values.shape), 0, -1))
    brain = ICBM152.mask.contains(np.moveaxis(points, -1, 0))
    t2 = np.interp(values, [250, 650, 900], [1100, 550, 380])
    return nib.Nifti1Image(np.where(brain, t2, values / 2).astype(np.int16), image.affine)


def as_flair(image):
    """The head with dark fluid, and grey matter as bright as white."""
    return nib.Nifti1Image(values_of(image).clip(max=560), image.affine)


def picture(plane="axial", level_mm=12):
    """An upright 1 mm slice of Colin27 at an MNI level."""
    image = _full_colin()
    axis = ("sagittal", "coronal", "axial").index(plane)
    cut = np.take(values_of(image), round(level_mm - image.affine[axis, 3]), axis)
    return np.ascontiguousarray(cut.T[::-1, ::-1])


def axial_of(image, number=42):
    """An upright 1 mm picture of an axial slice of a 2 mm head."""
    cut = values_of(image)[::-1, ::-1, number].T.astype(np.float32)
    return cv2.resize(cut, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC).clip(0)


@cache
def _full_colin():
    image = nib.load(COLIN27)
    return nib.Nifti1Image(np.asarray(image.dataobj), image.affine)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1])
    else:
        nib.save(nib.Nifti1Image(values_of(image), image.affine), path)
    return path


def run(*words, **options):
    """Run the command in a process of its own."""
    return subprocess.run([*CBIR, *map(str, words)], capture_output=True, text=True, **options)


def lines(*words):
    done = run(*words, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def mean_gap_mm(first, second):
    """How far apart two affines to the atlas put the brain, on average."""
    points = np.random.default_rng(0).uniform([-55, -85, -35], [55, 50, 60], (300, 3))
    return np.linalg.norm(
        nib.affines.apply_affine(first @ np.linalg.inv(second), points) - points, axis=1
    ).mean()


def with_mass(image, centre, value=1500):
    """The head with a ball of 28 mm at some voxel, by default as bright as an enhancing tumour."""
    values = values_of(image).copy()
    values[np.linalg.norm(np.indices(values.shape).T - centre, axis=-1).T < 7] = value
    return nib.Nifti1Image(values, image.affine)


def thick(image):
    """Every third axial slice: quick to index."""
    return image.slicer[:, :, ::3]
