"""Methods by name: the built-in ones, and those that users add."""

from importlib import import_module
from typing import TypeVar

from cbir.core.errors import UsageError
from cbir.core.options import DEFAULT_METHOD, KEYPOINT_METHODS
from cbir.matching.method import Method

ENTRY_POINTS = "cbir.methods"
BUILT_IN = (DEFAULT_METHOD, *KEYPOINT_METHODS)

M = TypeVar("M", bound=type[Method])
_added: dict[str, type[Method]] = {}


def add_method(method: M) -> M:
    """Make a method class known by its `name` in this process. Use it as a decorator."""
    if method.name in BUILT_IN:
        raise UsageError(f"{method.name} is the name of a built-in method")
    _added[method.name] = method
    return method


def method_class(name: str) -> type[Method]:
    """Find a method, importing only its own module."""
    if name in BUILT_IN:
        members = vars(
            import_module(
                f"cbir.{'localisation' if name == DEFAULT_METHOD else 'baselines'}.{name}"
            )
        ).values()
        return next(m for m in members if isinstance(m, type) and vars(m).get("name") == name)
    if name in _added:
        return _added[name]
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join([*BUILT_IN, *_added, *sorted(installed.names)])
        raise UsageError(f"method must be one of {known}, not {name!r}")
    found: type[Method] = installed[name].load()
    return found
