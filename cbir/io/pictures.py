"""PNG, JPEG, TIFF and the like. Pillow checks the header; OpenCV decodes, keeping 16 bits."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from cbir.core.arrays import Array
from cbir.core.errors import InputError, reading
from cbir.core.images import Origin, Slice, Volume
from cbir.io import containers
from cbir.io.intensity import to_grey
from cbir.io.limits import MAX_PICTURE_SIDE, check_inflation, check_shape
from cbir.io.voxels import bare

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
PAPER_GREY, FRAME_GREY, PAPER_TOLERANCE = 96, 16, 12
FRAME_INSETS, FRAME_EVENNESS = (0, 4), 2  # in pixels, and in grey levels


def size(path: Path) -> tuple[int, int]:
    """Return the (columns, rows) that a file's header gives."""
    with reading(path), containers.open_file(path) as file, _open(path, file) as image:
        return image.size


def read(paths: Sequence[Path], origin: Origin) -> Volume | Slice:
    """Read one picture as a slice, or several pictures or pages as a volume."""
    if len(paths) > 1:
        check_shape(origin.label, (*size(paths[0]), len(paths)))
    pages = [page for path in paths for page in decode(path)]
    if len(pages) == 1:
        return from_array(pages[0], origin)
    return bare(np.stack([_without_paper(to_grey(p), p) for p in pages]).T, origin)


def from_array(values: Array, origin: Origin) -> Slice:
    """Make a slice of (rows, columns) values, or of colour ones."""
    values = _one_channel(values)
    grey = to_grey(values)
    cleaned = _without_paper(grey, values)
    return Slice(grey if cleaned is values else to_grey(cleaned), origin)


def _open(label: Path, file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise InputError(label, "is not a picture, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise InputError(label, f"is past the limit of {MAX_PICTURE_SIDE} pixels a side") from error


def decode(path: Path) -> list[Array]:
    """Return the values of each page of a file, as they are."""
    with reading(path), containers.open_file(path) as file:
        content = file.read()
        with _open(path, io.BytesIO(content)) as image:
            count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_shape(path, (*image.size, count))
            check_inflation(path, 4 * image.width * image.height * count, len(content))
            # Only these flags keep alpha, and only the others apply the EXIF turn.
            alpha = image.has_transparency_data and "exif" not in image.info
            flags = cv2.IMREAD_UNCHANGED if alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
            # OpenCV fills in a cut-off JPEG, and lets libpng print its complaints.
            (image.load if image.format == "JPEG" else image.verify)()
        encoded = np.frombuffer(content, np.uint8)
        pages = (
            cv2.imdecodemulti(encoded, flags)[1] if count > 1 else [cv2.imdecode(encoded, flags)]
        )
        if len(pages) != count or any(page is None for page in pages):
            raise InputError(path, "is truncated or damaged")
        return [_one_channel(np.asarray(page)) for page in pages]


def _one_channel(values: Array) -> Array:
    """Take the median of the colours, so that a coloured overlay does not outshine the scan."""
    if values.ndim == 2:
        return values
    first, second, third = (values[..., min(i, values.shape[2] - 1)] for i in range(3))
    grey = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    return grey * (values[..., 3] > 0) if values.shape[2] == 4 else grey


def _without_paper(grey: Array, values: Array) -> Array:
    """Blacken the even margin that a figure or a screenshot leaves around a scan."""
    corners = [(x, y) for x in (0, grey.shape[1] - 1) for y in (0, grey.shape[0] - 1)]
    seeds = [(x, y) for x, y in corners if grey[y, x] > PAPER_GREY]
    seeds += [*_on_frame(grey), *((x, y) for y, x in _on_frame(grey.T))]
    if not seeds:
        return values
    paper = np.zeros(np.add(grey.shape, 2), np.uint8)
    flags = 4 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY
    for seed in seeds:
        cv2.floodFill(grey, paper, seed, (0,), (PAPER_TOLERANCE,), (PAPER_TOLERANCE,), flags)
    return np.where(cv2.dilate(paper[1:-1, 1:-1], np.ones((5, 5))), values.min(), values)


def _on_frame(grey: Array) -> Iterator[tuple[int, int]]:
    """Yield a (column, row) on each outer row that is mostly one grey, as no tissue or noise is."""
    height, width = grey.shape
    for row in (row % height for inset in FRAME_INSETS for row in (inset, -1 - inset)):
        if grey[row].max() > FRAME_GREY:
            low, middle, high = grey[row].argsort()[[width // 5, width // 2, 4 * width // 5]]
            if grey[row, middle] > FRAME_GREY and np.ptp(grey[row, [low, high]]) <= FRAME_EVENNESS:
                yield int(middle), row
