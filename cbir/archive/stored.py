"""All that an index holds, in a form that does not depend on its format or its Model."""

from collections.abc import Iterator
from typing import NamedTuple

from cbir.archive import records, schema
from cbir.archive.archive import Archive
from cbir.archive.records import Record
from cbir.core.arrays import Array, Grey
from cbir.core.images import Grid
from cbir.matching.method import Traits

OWN_VECTORS = Traits().vectors


class StoredStack(NamedTuple):
    """A stack's packed previews, None if it is damaged, and a method's own descriptors and ids."""

    plane: str
    grid: Grid
    previews: Grey | None
    own: tuple[Array, Array] | None


class StoredVolume(NamedTuple):
    """A volume, with its label map if it has one."""

    record: Record
    labels: bytes | None
    stacks: list[StoredStack]


class Contents(NamedTuple):
    """An index. `own_model` is None if it had the Model that shipped then."""

    settings: dict[str, str]
    own_model: bytes | None
    weights: bytes | None  # of a method that is not made of the Model
    next_entry: int
    count: int  # type: ignore[assignment]
    volumes: Iterator[StoredVolume]


def read(archive: Archive) -> Contents:
    """Return the contents of an index of the present format."""

    def stack(entry: int, plane: str) -> StoredStack:
        own = archive.reference(entry, OWN_VECTORS)
        vectors = (own.descriptors, own.ids) if len(own.ids) else None
        return StoredStack(plane, own.grid, archive.read(entry, schema.PREVIEWS), vectors)

    labels, entries = dict(archive.rows("FROM labels")), archive.stacks.entries
    volumes = (
        StoredVolume(
            record,
            labels.get(name),
            [stack(entries[name, p], p) for p in archive.scans[name].planes],
        )
        for name, record in records.read(archive.snapshot).items()
    )
    return Contents(
        settings={name: archive.settings[name] for name in ("method", "preprocess", "salt", "id")},
        own_model=archive.model.content if archive.settings["model"] == "own" else None,
        weights=archive.weights if archive.settings["weights"] == "weights" else None,
        next_entry=archive.snapshot.pointer.next_entry,
        count=len(archive.scans),
        volumes=volumes,
    )
