"""Reading an index of format 1, so that it can be upgraded."""

import hashlib
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from cbir.archive.identity import People
from cbir.archive.records import Copy, Record
from cbir.archive.stored import Contents, StoredStack, StoredVolume
from cbir.core.arrays import Array
from cbir.core.images import Grid
from cbir.io import bids
from cbir.io.paths import as_path
from cbir_indexes import files
from cbir_indexes.catalogue import OFFLINE
from cbir_indexes.errors import damaged

DEFAULT_WEIGHTS_SHA256 = "76a7d0923633538cf55919b4ab0da73c78bf012ff2c28c88760dc0980ce55205"

Row = dict[str, Any]


def read(folder: Path, pointer: bytes) -> Contents:
    """Return all that the index holds. A stack that is damaged is left out of its volume."""
    tables = _tables(folder, json.loads(pointer))
    (settings,) = tables["settings"]
    weights, is_dense = settings["weights"], settings["method"] == "dense"
    is_default = is_dense and hashlib.sha256(weights).hexdigest() == DEFAULT_WEIGHTS_SHA256
    return Contents(
        settings={name: settings[name] for name in ("method", "preprocess", "salt")},
        own_model=weights if is_dense and not is_default else None,
        weights=None if is_dense else weights,
        next_entry=0,
        count=len(tables["volumes"]),
        volumes=_volumes(folder, tables, People(settings["salt"]), keeps_vectors=not is_dense),
    )


def _tables(folder: Path, pointer: Row) -> dict[str, list[Row]]:
    """Read a copy of the catalogue: DuckDB parses paths, and opens no file twice."""
    path = folder / Path(str(pointer.get("catalogue"))).name
    if not path.is_file() or files.digest(path.read_bytes()) != pointer.get("digest"):
        raise damaged(path, "it is missing, or its checksum is wrong", "restore it from a copy")
    names = "settings layout volumes stacks entries metadata labels"
    with (
        tempfile.TemporaryDirectory(prefix="cbir-") as scratch,
        duckdb.connect(shutil.copy(path, scratch), read_only=True, config=OFFLINE) as database,
    ):
        found = {name: database.sql(f"FROM {name} ORDER BY rowid") for name in names.split()}
        return {
            name: [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
            for name, table in found.items()
        }


def _volumes(
    folder: Path, tables: dict[str, list[Row]], people: People, *, keeps_vectors: bool
) -> Iterator[StoredVolume]:
    of_volume = defaultdict(list)
    for table in ("stacks", "metadata", "labels"):
        for row in tables[table]:
            of_volume[table, row["volume"]].append(row)
    extents = {row["entry"]: row for row in tables["entries"]}
    totals = defaultdict[str, int](int)
    for extent in extents.values():
        totals[extent["segment"]] += extent["vector_count"]
    kind = np.float32 if tables["layout"][0]["kind"] == "floats" else np.uint8
    for number, row in enumerate(tables["volumes"]):
        name, stacks = row["volume"], []
        for stack in of_volume["stacks", name]:
            extent = extents[stack["entry"]]
            parts = _parts(folder, extent, totals[extent["segment"]])
            affine, shape = np.reshape(stack["affine"], (4, 4)), (stack["width"], stack["height"])
            grid = Grid(stack["plane"], affine, np.array(stack["positions"]), shape)
            own = (parts[0].view(kind), parts[1].view("<i8")) if parts and keeps_vectors else None
            stacks.append(StoredStack(stack["plane"], grid, parts[2] if parts else None, own))
        own_fields = {key: row[key] for key in vars(Record("", 0, "", "")) if key in row}
        metadata = {value["name"]: value["value"] for value in of_volume["metadata", name]}
        record = Record(**own_fields, added=number, copies=[_copy(row, people)], metadata=metadata)
        labels = [label["content"] for label in of_volume["labels", name]]
        yield StoredVolume(record, labels[0] if labels else None, stacks)


def _copy(row: Row, people: People) -> Copy:
    """Format 1 hashed a BIDS subject together with its dataset, so that is read off the path."""
    source, identity = row["source"], (row["identity"], list[str]())
    paths = row["files"] or [source] * (not source.startswith("<"))
    if row["identity"] and row["geometry_from"] != "dicom" and paths:
        identity = people.hashes(bids.identity(as_path(paths[0])))
    return Copy(
        source, paths, row["frame"], None, [], None, row["side_known"], identity[0], identity[1]
    )


def _parts(folder: Path, extent: Row, segment_vectors: int) -> tuple[Array, Array, Array] | None:
    """Return the bytes of an entry's vectors, ids and previews, or None if any is damaged."""
    try:
        flat, data = (
            np.asarray(
                np.memmap(folder / f"{Path(extent['segment']).name}.{suffix}", np.uint8, "r")
            )
            for suffix in ("vectors.faiss", "data")
        )
        dimensions, is_binary = int(flat[4:8].view("<i4")[0]), flat[:4].tobytes() == b"IBxF"
        is_bytes = flat[:4].tobytes() == b"IxSQ"
        width = dimensions // 8 if is_binary else dimensions * (1 if is_bytes else 4)
        vectors = flat[len(flat) - segment_vectors * width :].reshape(-1, width)
    except (OSError, ValueError, IndexError):
        return None
    count, own = extent["vector_count"], data[extent["first_byte"] :][: extent["byte_count"]]
    parts = (
        vectors[extent["first_vector"] :][:count].copy(),
        own[: 8 * count].copy(),
        own[8 * count :],
    )
    digests = [extent[f"{name}_digest"] for name in ("vectors", "ids", "blobs")]
    return parts if list(map(files.digest, parts)) == digests else None
