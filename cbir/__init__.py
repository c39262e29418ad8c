"""Index brain MRI once; then locate any 2-D slice, and find its like in other patients.

>>> import cbir
>>> cbir.locate("slice.png").level_mm  # doctest: +SKIP

Names are imported when first used, so `import cbir` is instant. docs/python.md is the guide.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULES = {
    "atlas.labels": ("Region",),
    "api.register": ("Registration", "register"),
    "api.select": ("Selection", "select", "select_in"),
    "archive.adding": ("AddReport",),
    "archive.archive": ("IndexedScan",),
    "core.errors": ("CbirError", "InputError", "NotAScanError", "StoreError", "UsageError"),
    "evaluation.evaluate": ("Evaluation", "evaluate"),
    "baselines.keypoints": ("KeypointMethod",),
    "matching.method": ("Method",),
    "archive.registry": ("add_method",),
    "api.hits": ("Hit", "SearchResult"),
    "api.index": ("Index",),
    "io.readers": ("read",),
    "core.images": ("Slice", "Volume"),
    "api.locate": ("locate", "locate_all", "locate_stack"),
    "api.location": ("LocatedStack", "Location"),
    "core.cluster": ("Cluster",),
    "api.plots": ("plot",),
    "api.search": ("search", "search_all"),
    "api.compare": ("Comparison", "compare"),
    "api.duplicates": ("Duplicate", "duplicates"),
    "training.recipe": ("train",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if TYPE_CHECKING:
    from cbir.api.compare import Comparison as Comparison
    from cbir.api.compare import compare as compare
    from cbir.api.duplicates import Duplicate as Duplicate
    from cbir.api.duplicates import duplicates as duplicates
    from cbir.api.hits import Hit as Hit
    from cbir.api.hits import SearchResult as SearchResult
    from cbir.api.index import Index as Index
    from cbir.api.locate import locate as locate
    from cbir.api.locate import locate_all as locate_all
    from cbir.api.locate import locate_stack as locate_stack
    from cbir.api.location import LocatedStack as LocatedStack
    from cbir.api.location import Location as Location
    from cbir.api.plots import plot as plot
    from cbir.api.register import Registration as Registration
    from cbir.api.register import register as register
    from cbir.api.search import search as search
    from cbir.api.search import search_all as search_all
    from cbir.api.select import Selection as Selection
    from cbir.api.select import select as select
    from cbir.api.select import select_in as select_in
    from cbir.archive.adding import AddReport as AddReport
    from cbir.archive.archive import IndexedScan as IndexedScan
    from cbir.archive.registry import add_method as add_method
    from cbir.atlas.labels import Region as Region
    from cbir.baselines.keypoints import KeypointMethod as KeypointMethod
    from cbir.core.cluster import Cluster as Cluster
    from cbir.core.errors import CbirError as CbirError
    from cbir.core.errors import InputError as InputError
    from cbir.core.errors import NotAScanError as NotAScanError
    from cbir.core.errors import StoreError as StoreError
    from cbir.core.errors import UsageError as UsageError
    from cbir.core.images import Slice as Slice
    from cbir.core.images import Volume as Volume
    from cbir.evaluation.evaluate import Evaluation as Evaluation
    from cbir.evaluation.evaluate import evaluate as evaluate
    from cbir.io.readers import read as read
    from cbir.matching.method import Method as Method
    from cbir.training.recipe import train as train
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'cbir' has no attribute {name!r}")
        return getattr(import_module(f"cbir.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_HOMES)
