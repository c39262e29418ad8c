"""The fixed choices that options take. Imports nothing heavy, so that `cbir --help` stays fast."""

from collections.abc import Collection
from typing import Literal, get_args

from cbir.errors import UsageError

Plane = Literal["axial", "coronal", "sagittal"]
Hemisphere = Literal["left", "right"]
Convention = Literal["radiological", "neurological"]

DEFAULT_METHOD = "dense"
SURVEY_METHODS = ("agast", "akaze", "brisk", "gftt", "hardnet", "orb")
PLANES: tuple[Plane, ...] = get_args(Plane)
HEMISPHERES: tuple[Hemisphere, ...] = get_args(Hemisphere)
CONVENTIONS: tuple[Convention, ...] = get_args(Convention)


def check_choice(option: str, value: str | None, choices: Collection[str]) -> None:
    """Refuse a value that is given and is not one of `choices`."""
    if value is not None and value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
