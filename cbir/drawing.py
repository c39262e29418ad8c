"""Slices as people look at them: upright, with outlines. Shared by the plots and the viewer."""

import colorsys

import cv2
import numpy as np

from cbir.anatomy.labels import LabelMap
from cbir.arrays import Array, Floats, Grey
from cbir.features.dense import shipped
from cbir.features.resampling import View
from cbir.geometry import about, nearest_rotation, voxel_size_mm
from cbir.io.scan import Slice
from cbir.location import Location, Target
from cbir.similarity import frame, tissue
from cbir.similarity.frame import Frame

PIXELS = 448
FIELD_MM = 236
TISSUE_COLOURS = np.array(
    [(0, 0, 0), (66, 133, 244), (140, 140, 150), (245, 240, 225), (240, 90, 50)], np.uint8
)
_MIDDLE = np.full(2, (PIXELS - 1) / 2)


def upright(view: View, pixel_mm: Floats | None, turn: Floats, atlas_pose: Floats | None) -> View:
    """Turn and scale a slice as its pose says, undistorted; with no pose, fit all of it in."""
    pixel_mm = np.ones(2) if pixel_mm is None else pixel_mm
    if atlas_pose is None:
        size = view.size * np.diag(view.to_original)[:2]
        to_mm, centre = turn.T * (size * pixel_mm).max() / PIXELS, (size - 1) / 2
    else:
        to_slice = Frame.of(atlas_pose).to_slice
        to_mm = pixel_mm[:, None] * to_slice[:2, :2] * FIELD_MM / PIXELS / frame.PIXEL_MM
        to_mm = nearest_rotation(to_mm) * np.sqrt(abs(np.linalg.det(to_mm)))
        centre = to_slice[:2] @ [frame.SIDE / 2, frame.SIDE / 2, 1]
    to_original = about(to_mm / pixel_mm[:, None], _MIDDLE, centre)
    steps = np.hypot.reduce(np.linalg.solve(view.to_original, to_original)[:2, :2], 1)
    view = view.resized(np.minimum(1 / steps, 2048 / view.size))
    return view.warped(np.linalg.solve(view.to_original, to_original), (PIXELS, PIXELS))


def query_view(image: Slice, atlas_pose: Floats | None) -> View:
    """Return the picture of a query."""
    return upright(View.of(image.pixels), image.pixel_mm, image.to_upright, atlas_pose)


def stored_view(target: Target, number: int) -> View:
    """Return the picture of an indexed slice, from its preview."""
    grid = target.reference.grid
    preview, size_mm = target.archive.preview(target.entry, number), voxel_size_mm(grid.affine)[:2]
    return upright(preview, size_mm, grid.to_upright, target.reference.atlas_pose(number))


def colour(name: str) -> tuple[int, int, int]:
    """Return a structure's RGB colour, which is the same on both sides and in every picture."""
    hue = (sum(i * byte for i, byte in enumerate(name.encode(), 1)) * 0.618034) % 1
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.62, 1))
    return red, green, blue


def is_outlined(name: str) -> bool:
    """Tell whether a structure is drawn. The white matter's outline would only double others."""
    return name.lower() not in ("", "cerebral white matter")


def outlined(view: View, labelled: tuple[LabelMap, Floats] | None) -> Grey:
    """Return a view in RGB, with the outline of each structure that its slice's pose cuts."""
    picture = np.repeat(view.pixels[..., None], 3, axis=2)
    if labelled is None:
        return picture
    label_map, pose = labelled
    steps = np.arange(PIXELS, dtype=float)
    numbers = label_map.cut(pose @ view.to_original, steps, steps).astype(np.uint16)
    numbers = np.asarray(cv2.medianBlur(cv2.medianBlur(numbers, 5), 5))
    square = np.ones((3, 3), np.uint8)
    drawn = np.array([is_outlined(s.name) for s in label_map.structures])
    edge = (cv2.morphologyEx(numbers, cv2.MORPH_GRADIENT, square) > 0) & drawn[numbers]
    palette = np.array([colour(structure.name) for structure in label_map.structures])
    picture[edge] = 0.3 * picture[edge] + 0.7 * palette[numbers[edge]]
    return picture


def tissue_map(location: Location, view: View) -> Grey | None:
    """Return the tissue classes of a located query in RGB, lying as `view` does."""
    pose = location.atlas_pose
    features = shipped().describe(location.image)
    if pose is None or features.placement is None:
        return None
    framed = tissue.of_slices([features], [pose])
    to_frame = np.linalg.solve(framed.frames[0].to_slice, view.to_original)
    layers = [
        View.of((framed.classes[0] == n) * np.uint8(255)) for n in range(1, len(TISSUE_COLOURS))
    ]
    shares = np.array([layer.warped(to_frame, (PIXELS, PIXELS)).pixels for layer in layers])
    return np.asarray(TISSUE_COLOURS[(shares.argmax(0) + 1) * (shares.sum(0) > 127)])


def encode(picture: Array, suffix: str) -> bytes:
    """Return a grey or RGB picture as the content of a file."""
    return cv2.imencode(suffix, picture[..., ::-1] if picture.ndim == 3 else picture)[1].tobytes()
