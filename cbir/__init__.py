"""Index brain MRI once; then locate any 2-D slice, and find its like in other patients.

>>> import cbir
>>> cbir.locate("slice.png").level_mm  # doctest: +SKIP

Names are imported when first used, so `import cbir` is instant. docs/python.md is the guide.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULES = {
    "anatomy.labels": ("Region",),
    "anatomy.registration": ("Registration", "register"),
    "anatomy.selection": ("Selection", "select", "select_in"),
    "archive.adding": ("AddReport",),
    "archive.archive": ("IndexedScan",),
    "errors": ("CbirError", "InputError", "NotAScanError", "StoreError", "UsageError"),
    "evaluation.experiments": ("Evaluation", "evaluate"),
    "features.keypoints": ("KeypointMethod",),
    "features.method": ("Method",),
    "features.registry": ("add_method",),
    "hits": ("Hit", "SearchResult"),
    "index": ("Index",),
    "io.readers": ("read",),
    "io.scan": ("Slice", "Volume"),
    "locating": ("locate", "locate_all", "locate_stack"),
    "location": ("LocatedStack", "Location"),
    "parallel.cluster": ("Cluster",),
    "plots": ("plot",),
    "searching": ("search", "search_all"),
    "similarity.comparison": ("Comparison", "compare"),
    "similarity.duplicates": ("Duplicate", "duplicates"),
    "training.recipe": ("train",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if TYPE_CHECKING:
    from cbir.anatomy.labels import Region as Region
    from cbir.anatomy.registration import Registration as Registration
    from cbir.anatomy.registration import register as register
    from cbir.anatomy.selection import Selection as Selection
    from cbir.anatomy.selection import select as select
    from cbir.anatomy.selection import select_in as select_in
    from cbir.archive.adding import AddReport as AddReport
    from cbir.archive.archive import IndexedScan as IndexedScan
    from cbir.errors import CbirError as CbirError
    from cbir.errors import InputError as InputError
    from cbir.errors import NotAScanError as NotAScanError
    from cbir.errors import StoreError as StoreError
    from cbir.errors import UsageError as UsageError
    from cbir.evaluation.experiments import Evaluation as Evaluation
    from cbir.evaluation.experiments import evaluate as evaluate
    from cbir.features.keypoints import KeypointMethod as KeypointMethod
    from cbir.features.method import Method as Method
    from cbir.features.registry import add_method as add_method
    from cbir.hits import Hit as Hit
    from cbir.hits import SearchResult as SearchResult
    from cbir.index import Index as Index
    from cbir.io.readers import read as read
    from cbir.io.scan import Slice as Slice
    from cbir.io.scan import Volume as Volume
    from cbir.locating import locate as locate
    from cbir.locating import locate_all as locate_all
    from cbir.locating import locate_stack as locate_stack
    from cbir.location import LocatedStack as LocatedStack
    from cbir.location import Location as Location
    from cbir.parallel.cluster import Cluster as Cluster
    from cbir.plots import plot as plot
    from cbir.searching import search as search
    from cbir.searching import search_all as search_all
    from cbir.similarity.comparison import Comparison as Comparison
    from cbir.similarity.comparison import compare as compare
    from cbir.similarity.duplicates import Duplicate as Duplicate
    from cbir.similarity.duplicates import duplicates as duplicates
    from cbir.training.recipe import train as train
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'cbir' has no attribute {name!r}")
        return getattr(import_module(f"cbir.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_HOMES)
