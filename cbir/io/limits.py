"""The sizes past which an input is refused, each checked before memory is set aside."""

import math
from collections.abc import Sequence
from typing import IO

from cbir.core.errors import InputError

MAX_VOXELS = 1 << 29  # a 0.35 mm head has a third as many
MAX_VOLUME_SIDE = 4095
MAX_PICTURE_SIDE = 8192
FIELD_MM = (8, 2000)
SMALL_BYTES, MAX_INFLATION = 128 << 20, 100  # even a skull-stripped scan packs under 30-fold


def check_shape(label: object, shape: Sequence[int]) -> None:
    """Refuse an absurd size."""
    side = MAX_PICTURE_SIDE if sum(length > 1 for length in shape) < 3 else MAX_VOLUME_SIDE
    size = " x ".join(map(str, shape))
    if math.prod(map(int, shape)) > MAX_VOXELS or max(shape, default=0) > side:
        raise InputError(
            label, f"is {size}, past the limit of {side} a side and {MAX_VOXELS:,} in all"
        )
    if sum(length > 1 for length in shape) < 2 or min(shape) < 1:
        raise InputError(label, f"is {size or 'empty'}, too small to be a picture")


def check_field(label: object, field_mm: float) -> None:
    """Refuse a width that no head has."""
    if not FIELD_MM[0] <= field_mm <= FIELD_MM[1]:
        raise InputError(label, f"is {field_mm:g} mm across by its header: not a head")


def check_inflation(label: object, unpacked_bytes: int, packed_bytes: int) -> None:
    """Refuse a small file that would fill the memory."""
    if unpacked_bytes > max(SMALL_BYTES, MAX_INFLATION * packed_bytes):
        raise InputError(
            label,
            f"inflates past the limit of {SMALL_BYTES >> 20} MiB and {MAX_INFLATION} times its "
            "size: it is damaged, or nearly blank",
        )


def check_stream(label: object, stream: IO[bytes], packed_bytes: int) -> None:
    """Apply `check_inflation` to a stream whose header cannot be trusted, by reading it through."""
    while stream.read(1 << 20):
        check_inflation(label, stream.tell(), packed_bytes)
