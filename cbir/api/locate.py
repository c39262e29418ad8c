"""Locating slices and stacks in a reference."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Unpack

from cbir.api.hints import Hints
from cbir.api.index import IndexLike, open_index
from cbir.api.location import LocatedStack, Location, Target, nothing_found
from cbir.api.stacks import locate_whole
from cbir.archive import builtin
from cbir.archive.archive import Archive
from cbir.archive.settings import Settings, SettingsOptions, model_of
from cbir.atlas.atlas import ICBM152, Atlas
from cbir.core.errors import InputError, UsageError
from cbir.core.images import Slice, Volume
from cbir.core.options import PLANES, Plane, split_options
from cbir.core.parameters import HintOptions
from cbir.core.workers import Workers, each
from cbir.io.readers import PathLike, Scan, each_scan
from cbir.matching.method import Method, traits
from cbir.model.model import Model


class LocateOptions(HintOptions, SettingsOptions, total=False):
    """The keywords of `locate`: those of `Hints`, those of `Settings`, and `reference`."""

    reference: str | None


def locate(
    query: Scan, index: IndexLike | None = None, **options: Unpack[LocateOptions]
) -> Location:
    """Locate one slice in a volume of an index or, by default, in the built-in atlas.

    >>> locate("slice.png").level_mm  # doctest: +SKIP
    >>> locate("scan.nii.gz", "archive", reference="colin27", slice=60).slice  # doctest: +SKIP
    """
    locator = Locator.of(index, options)
    image = locator.hints.read(query)
    if isinstance(image, Volume) and locator.hints.slice is None:
        raise UsageError(f"{image.origin.label} is a volume: give slice=, or call locate_stack")
    return locator.locate(image).locations[0]


def locate_stack(
    scan: Scan, index: IndexLike | None = None, **options: Unpack[LocateOptions]
) -> LocatedStack:
    """Locate every slice of a volume, as one piece."""
    return Locator.of(index, options)(scan)


def locate_all(
    queries: PathLike | Iterable[Scan],
    index: IndexLike | None = None,
    *,
    cluster: Workers | None = None,
    **options: Unpack[LocateOptions],
) -> Iterator[LocatedStack | InputError]:
    """Locate many slices or volumes in parallel, in order. A bad file yields its error."""
    return each(Locator.of(index, options), each_scan(queries), cluster)


@dataclass(frozen=True, eq=False)
class Locator:
    """A method, a reference and hints, ready for any number of queries on any worker."""

    method: Method
    archive: Archive | None
    reference: str
    hints: Hints
    atlas: Atlas = ICBM152

    @classmethod
    def of(cls, index: IndexLike | None, options: LocateOptions) -> "Locator":
        """Check the options, and choose the reference."""
        rest = {key: value for key, value in options.items() if key != "reference"}
        name = options.get("reference")
        hints, settings = split_options(rest, Hints, Settings)
        if index is None:
            if name not in (None, ICBM152.name):
                raise UsageError("--reference names a volume of an index: give --index too")
            return cls(settings.make(), None, ICBM152.name, hints)
        archive = open_index(index).archive
        settings.check(archive)
        scan = archive.scan(name or _default_reference(archive))
        if hints.plane not in (None, *scan.planes):
            raise UsageError(
                f"{scan.name} is not indexed in the {hints.plane} plane: add it with --plane"
            )
        return cls(archive.method, archive, scan.name, hints)

    @property
    def model(self) -> Model:
        """The index's own, or else the method's."""
        return self.archive.model if self.archive else model_of(self.method)

    def __call__(self, query: Scan) -> LocatedStack:
        """Read and locate a query."""
        return self.locate(self.hints.read(query))

    def locate(self, query: Slice | Volume) -> LocatedStack:
        """Locate a query that has been read."""
        if isinstance(query, Slice):
            return LocatedStack([self._locate_slice(query)])
        indexed = self.archive.scans[self.reference].planes if self.archive else ()
        opened = self.hints.open(query, self.model, indexed)
        if self.hints.slice is not None:
            return self.locate(opened.chosen())
        if opened.registered and traits(self.method).finds_pose:
            target = self.target(opened.stack.grid.plane)
            if target and (found := locate_whole(opened, target)):
                return found
        return LocatedStack([self._locate_slice(opened.slice(k)) for k in range(len(opened.stack))])

    def target(self, plane: Plane) -> Target | None:
        """Return the reference's stack in a plane, if it has one."""
        archive = self.archive or builtin.index_of(self.atlas, self.method, plane)
        entry = archive.stacks.entries.get((self.reference, plane))
        return None if entry is None else Target(archive, entry)

    def _locate_slice(self, image: Slice) -> Location:
        provides = traits(self.method)
        if self.archive and not image.plane and not provides.finds_pose:
            indexed = self.archive.scans[self.reference].planes
            image = replace(image, plane=next((p for p in PLANES if p in indexed), None))
        features = self.method.describe(image)
        if not len(features.points):
            return Location(image, self.reference, reason=nothing_found(image, provides.lacking))
        if not (target := self.target(features.plane)):
            reason = f"it is {features.plane}, and {self.reference} is not indexed in that plane"
            return Location(image, self.reference, reason=reason)
        votes = self.method.vote(features, target.reference, image.hemisphere)
        return Location.of(image, votes, target, features)


def _default_reference(archive: Archive) -> str:
    names = [scan.name for scan in archive.scans.values() if scan.is_atlas] or list(archive.scans)
    if len(names) != 1:
        folder = archive.folder
        raise UsageError(
            f"{folder} has {len(names)} volumes to locate in: name one with --reference"
        )
    return names[0]
