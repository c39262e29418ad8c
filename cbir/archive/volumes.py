"""The rows that say what each volume of the next commit is, where it lies, and whose it is."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cbir.archive import schema
from cbir.archive.identity import hashed, patient_label
from cbir.archive.ingest import Prepared
from cbir.archive.metadata import Joined, Known, Metadata
from cbir.atlas.labels import LabelMap
from cbir.core.arrays import Floats
from cbir.core.errors import NotAScanError
from cbir.core.geometry import nearest_permutation
from cbir.core.options import unknown_name
from cbir.io.names import absolute, as_text, unused_name
from cbir_indexes.writer import Writer

FOLDERS_IN_A_NAME = 3


class Volumes:
    """`names` has the name of each volume by its fingerprint."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._salt = self._run("SELECT salt FROM settings")[0][0]
        self.names: dict[str, str] = dict(self._run("SELECT fingerprint, volume FROM volumes"))

    def add(self, scan: Prepared, name: str | None, frame: int | None) -> None:
        """Write a new volume, under a name that no other has."""
        origin = scan.origin
        name = self._free_name(name or scan.name, Path(scan.source if origin.name else ""))
        row = {
            "volume": name,
            "patient": self._patient(origin.identity) if origin.identity else name,
            "identity": origin.identity and hashed(origin.identity, self._salt),
            "fingerprint": scan.fingerprint,
            "source": scan.source,
            "is_atlas": False,
            "side_known": scan.side_known,
            "geometry_from": scan.geometry_from,
            "placed_confidently": scan.placed_confidently,
            "to_atlas": None if scan.to_atlas is None else scan.to_atlas.ravel().tolist(),
            "files": list(map(absolute, origin.files)),
            "files_plane": scan.files_plane,
            "frame": frame,
        }
        marks = ", ".join("?" * len(row))
        self._run(f"INSERT INTO volumes ({', '.join(row)}) VALUES ({marks})", *row.values())
        self.names[scan.fingerprint] = name

    def earlier_states(self, scan: Prepared, frame: int | None) -> list[str]:
        """Return the volumes that were read from a scan's files when those held other voxels."""
        sql = """SELECT volume FROM volumes
            WHERE source = ? AND fingerprint <> ? AND frame IS NOT DISTINCT FROM ?
            AND NOT starts_with(source, '<') AND (files = [] OR list_has_any(files, ?::TEXT[]))"""
        files = list(map(absolute, scan.origin.files))
        return [name for (name,) in self._run(sql, scan.source, scan.fingerprint, frame, files)]

    def follow(self, scan: Prepared) -> None:
        """Note the new place of a known volume, if this is its file and the old path is gone."""
        ((old,),) = self._run("SELECT source FROM volumes WHERE fingerprint = ?", scan.fingerprint)
        if Path(old).name == Path(scan.source).name and not Path(old).exists():
            sql = "UPDATE volumes SET source = ?, files = ? WHERE fingerprint = ?"
            self._run(sql, scan.source, list(map(absolute, scan.origin.files)), scan.fingerprint)

    def to_stored(self, scan: Prepared) -> Floats:
        """Return the 4x4 into a known volume's world space: this file may have another header.

        Refuse a copy whose slices run another way, as hits name slices of the stored file.
        """
        ((name, source, to_atlas, affine),) = self._run(
            "SELECT volume, source, to_atlas, affine FROM volumes JOIN stacks USING (volume) "
            "WHERE fingerprint = ? LIMIT 1",
            scan.fingerprint,
        )
        ours, theirs = (
            nearest_permutation(np.reshape(matrix, (4, 4))[:3, :3]).sum(1)
            for matrix in (affine, scan.stacks[0].grid.affine)
        )
        if (ours != theirs).any():
            cause = f"is {name} in another voxel order: add further planes from {source}"
            raise NotAScanError(scan.origin.label, cause)
        if to_atlas is None or scan.to_atlas is None:
            return np.eye(4)
        return np.linalg.solve(np.reshape(to_atlas, (4, 4)), scan.to_atlas)

    def mark(self, names: Collection[str], *, is_atlas: bool) -> None:
        """Make volumes references, or patients' scans."""
        self._run("UPDATE volumes SET is_atlas = ? WHERE volume IN ?::TEXT[]", is_atlas, [*names])

    def label(self, names: Collection[str], labels: LabelMap) -> None:
        """Give volumes a label map, in place of any that they had."""
        self._run("DELETE FROM labels WHERE volume IN ?::TEXT[]", [*names])
        self._writer.insert("labels", [(name, labels.encode()) for name in names])

    def describe(self, table: Metadata, sources: Mapping[str, str] | None) -> Joined:
        """Join a table to the volumes read from `sources` and their patients', or else to all."""
        everyone = [
            Known(*row)
            for row in self._run("SELECT volume, patient, identity, source FROM volumes")
        ]
        volumes = everyone
        if sources is not None:
            patients = {volume.patient for volume in everyone if volume.name in sources}
            volumes = [
                volume._replace(source=sources.get(volume.name, volume.source))
                for volume in everyone
                if volume.patient in patients
            ]
        joined = table.join(volumes, self._salt, {v.identity: v.patient for v in everyone})
        self._run(
            "UPDATE volumes SET patient = new "
            "FROM (SELECT unnest(?::TEXT[]) AS name, unnest(?::TEXT[]) AS new) WHERE volume = name",
            list(joined.patients),
            list(joined.patients.values()),
        )
        sql = "DELETE FROM metadata WHERE volume IN ?::TEXT[] AND name IN ?::TEXT[]"
        self._run(sql, list(joined.values), table.columns)
        rows = [(name, *item) for name, row in joined.values.items() for item in row.items()]
        self._writer.insert("metadata", rows)
        return joined

    def remove(self, names: Collection[str]) -> None:
        """Delete every row of some volumes."""
        known = set(self.names.values())
        for name in names:
            if name not in known:
                raise unknown_name("the index has no volume", name, known)
        for table in schema.BY_ENTRY:
            entries = "SELECT entry FROM stacks WHERE volume IN ?"
            self._run(f"DELETE FROM {table} WHERE entry IN ({entries})", [*names])
        for table in schema.BY_VOLUME:
            self._run(f"DELETE FROM {table} WHERE volume IN ?", [*names])

    def _run(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._writer.database.execute(sql, parameters).fetchall()

    def _patient(self, identity: str) -> str:
        """Return the label that a patient already has, or a new one that no other has."""
        code = hashed(identity, self._salt)
        label = patient_label(identity, self._salt)
        if known := self._run("SELECT patient FROM volumes WHERE identity = ? LIMIT 1", code):
            return str(known[0][0])
        is_taken = self._run("FROM volumes WHERE patient = ? AND identity <> ?", label, code)
        return f"{label}-{code[:6]}" if is_taken else label

    def _free_name(self, stem: str, source: Path) -> str:
        """Tell equal names apart by their folders, or else by a number."""
        stem, folders = as_text(stem), source.parent.parts[1:]
        depths = range(1, min(len(folders), FOLDERS_IN_A_NAME) + 1)
        by_folder = ("_".join([*folders[-depth:], stem]) for depth in depths)
        return unused_name(stem, set(self.names.values()), by_folder)
