"""`Index`: a folder of indexed scans."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union, Unpack

import numpy as np

from cbir.archive.archive import Archive, IndexedScan
from cbir.archive.settings import Settings, SettingsOptions
from cbir.atlas.labels import LabelMap
from cbir.core.errors import InputError, UsageError
from cbir.core.options import PLANES, Plane, check_choice
from cbir.core.progress import Progress, silent
from cbir.core.workers import Workers
from cbir.io.readers import PathLike, Scan, read_volume
from cbir_indexes.snapshot import POINTER

if TYPE_CHECKING:
    from cbir.archive.adding import AddReport

IndexLike: TypeAlias = Union["Index", PathLike]


class Index:
    """An index, which its first `add` creates. It always shows the last commit of any process.

    `method`, `preprocess` and `weights` choose the method of a new index. An index that exists
    keeps its own, and refuses others.

    >>> index = Index("archive")
    >>> index.add("scans/", metadata="patients.csv").added  # doctest: +SKIP
    """

    def __init__(self, path: PathLike, **settings: Unpack[SettingsOptions]) -> None:
        self.path = Path(path)
        self._settings = Settings(**settings)
        self._archive: Archive | None = None

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r})"

    @property
    def archive(self) -> Archive:
        """The last commit. It is for the library's own use."""
        archive = self._archive
        if archive is None or archive.snapshot.is_stale():
            archive = Archive(self.path)
            self._settings.check(archive)
            self._archive = archive
        return archive

    @property
    def method(self) -> str:
        """The name of the method that the index was made with."""
        return str(self.archive.method_name)

    @property
    def scans(self) -> list[IndexedScan]:
        """The volumes, in the order in which they were added."""
        return list(self.archive.scans.values())

    def add(
        self,
        scans: Scan | Iterable[Scan],
        *,
        planes: Plane | Sequence[Plane] = (),
        atlas: bool | None = None,
        labels: tuple[PathLike, PathLike] | None = None,
        metadata: PathLike | None = None,
        name: str | None = None,
        frame: int | None = None,
        cluster: Workers | None = None,
        progress: Progress = silent,
    ) -> "AddReport":
        """Add every scan that is not there yet. Bad files are reported, and stop nothing.

        Args:
            scans: Files, folders or zip files to walk, nibabel images or arrays.
            planes: By default, the plane that a thick stack was acquired in, and else axial.
            atlas: Mark the scans as references: `locate` uses them, `search` leaves them out.
                False takes the mark away.
            labels: An atlas's label image, and the CSV of its numbers and names.
            metadata: A CSV of patients or scans. It describes the patients of `scans`, new or
                already there; with no `scans`, it describes the whole index.
            name: For a single scan, in place of its file's name.
            frame: The volume to take of each 4-D series.
            cluster: Where to do the work, if not on this machine.
            progress: Draws progress bars.
        """
        from cbir.archive.adding import Addition, AddReport, editing
        from cbir.archive.ingest import Ingest
        from cbir.archive.metadata import Metadata

        chosen = tuple(dict.fromkeys([planes] if isinstance(planes, str) else planes))
        for plane in chosen:
            check_choice("plane", plane, PLANES)
        label_map = labels and LabelMap.read(*map(Path, labels))
        table = None if metadata is None else Metadata(Path(metadata))
        is_new = not (self.path / POINTER).exists()
        method = self._settings.make() if is_new else self.archive.method
        found = _gather(scans, progress)
        errors = [scan for scan in found if isinstance(scan, InputError)]
        if is_new and errors and len(errors) == len(found):  # a mistyped path leaves no index
            report = AddReport()
            for error in errors:
                report.reject(error)
            return report
        if (labels or name) and len(found) - len(errors) > 1:
            raise UsageError("labels and a name are for one scan at a time")
        for scan in found if labels else ():
            if (
                not isinstance(scan, InputError)
                and not (volume := read_volume(scan, frame)).side_known
            ):
                raise InputError(
                    volume.origin.label, "has no sure orientation, so it cannot take labels"
                )
        with editing(self.path, method) as editor:
            if is_new:  # another process may have made it meanwhile
                Settings(method.name, method.preprocess, self._settings.weights).check(self.archive)
            addition = Addition(True if labels else atlas, label_map, table, name, frame)
            return editor.add(found, Ingest(method, chosen, frame), addition, cluster, progress)

    def remove(self, *names: str) -> None:
        """Erase volumes: their descriptors, previews and rows all leave the disk."""
        from cbir.archive.adding import editing

        with editing(self.path, self.archive.method) as editor:
            self._archive = None
            editor.remove(names)

    def compact(self) -> None:
        """Merge the segments into as few as can be."""
        from cbir_indexes.writer import writing

        with writing(self.archive.snapshot.folder) as writer:
            writer.commit(compact=True)

    def check(self) -> None:
        """Verify every checksum, and that FAISS and DuckDB agree; raise `StoreError` if not."""
        Archive(self.path).check()


def open_index(index: IndexLike) -> Index:
    """Return an index, keeping the last few that were named by path warm."""
    return index if isinstance(index, Index) else _named(os.fspath(index), Path.cwd())


@lru_cache(4)
def _named(path: str, _working_folder: Path) -> Index:
    return Index(path)


def _gather(scans: Scan | Iterable[Scan], progress: Progress) -> list[Scan | InputError]:
    from cbir.io import walk

    is_one = (
        isinstance(scans, str | np.ndarray)
        or not isinstance(scans, Iterable)
        or hasattr(scans, "dataobj")
    )
    given: list[Scan] = [scans] if is_one else list(scans)  # type: ignore[list-item, arg-type]
    paths = [Path(scan) for scan in given if isinstance(scan, str | os.PathLike)]
    return [
        *walk.find(paths, progress),
        *(s for s in given if not isinstance(s, str | os.PathLike)),
    ]
