"""The results of every query, in DuckDB, so that a long grid resumes and can be queried."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from cbir.core.arrays import Array, Floats
from cbir.core.errors import CbirError, saving
from cbir_indexes.catalogue import OFFLINE, insert

_QUERY = """unit TEXT, method TEXT, preprocess TEXT, plane TEXT, scan TEXT, patient TEXT,
    scan_group TEXT, slice INTEGER, level_mm DOUBLE"""
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS salt (salt TEXT);
CREATE TABLE IF NOT EXISTS done (unit TEXT);
CREATE TABLE IF NOT EXISTS registrations (stamp TEXT, to_mni DOUBLE[]);
CREATE TABLE IF NOT EXISTS localisation ({_QUERY}, reference TEXT, hemisphere TEXT, truth TEXT,
    expected DOUBLE, found INTEGER, error_mm DOUBLE, snr DOUBLE, confident BOOLEAN, ms DOUBLE,
    series FLOAT[]);
CREATE TABLE IF NOT EXISTS robustness ({_QUERY}, degradation TEXT, snr DOUBLE, r DOUBLE,
    keypoints INTEGER, series FLOAT[]);
CREATE TABLE IF NOT EXISTS retrieval ({_QUERY}, relevant TEXT, truth TEXT, items INTEGER,
    nr INTEGER, p_at_20 DOUBLE, p_at_50 DOUBLE, p_at_nr DOUBLE, average_precision DOUBLE,
    first_rank DOUBLE, mean_rank DOUBLE, normalised_rank DOUBLE, curve FLOAT[]);
"""

Record = dict[str, Any]
Columns = dict[str, Array]


class Results:
    """A unit is all the queries of one scan under one setting. It is saved whole or not at all."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with saving(path, duckdb.Error):
            self._database = duckdb.connect(path.absolute(), config=OFFLINE)
            tables = {name for (name,) in self._database.sql("SHOW TABLES").fetchall()}
            if tables and "done" not in tables:
                self.close()
                raise CbirError(f"{path}: was not written by cbir: name another --output")
            self._database.execute(SCHEMA)
        if not self._database.sql("FROM salt").fetchall():
            insert(self._database, "salt", {"salt": [secrets.token_hex(16)]})
        self.salt: str = self._database.sql("FROM salt").fetchall()[0][0]
        self.done = {unit for (unit,) in self._database.sql("FROM done").fetchall()}
        rows = self._database.sql("FROM registrations").fetchall()
        self.registrations: dict[str | None, Floats] = {
            stamp: np.reshape(m, (4, 4)) for stamp, m in rows
        }

    def close(self) -> None:
        """Let other programs open the file."""
        self._database.close()

    def save_registration(self, stamp: str, to_mni: Floats) -> None:
        """Keep an affine that was slow to find."""
        with saving(self._path, duckdb.Error):
            insert(
                self._database,
                "registrations",
                {"stamp": [stamp], "to_mni": [to_mni.ravel().tolist()]},
            )

    def save(self, table: str, unit: str, records: Sequence[Record]) -> None:
        """Keep a unit's records."""
        names = self._database.table(table).columns[1:]
        columns = {name: [record[name] for record in records] for name in names}
        with saving(self._path, duckdb.Error):
            self._database.begin()
            if records:
                insert(self._database, table, columns | {"unit": [unit] * len(records)})
            insert(self._database, "done", {"unit": [unit]})
            self._database.commit()

    def load(self, table: str, units: list[str]) -> Columns:
        """Return the records of some units as columns, with NaN for missing numbers."""
        sql = f"FROM {table} WHERE unit IN ?::TEXT[] ORDER BY list_position(?::TEXT[], unit), rowid"
        columns = self._database.execute(sql, [units, units]).fetchnumpy()
        return {
            name: np.ma.filled(values.astype(float), np.nan)
            if values.dtype.kind in "if"
            else np.asarray(values)
            for name, values in columns.items()
        }


def once(columns: Columns, baseline: str, *query: str) -> Columns:
    """Every method's unit also holds a baseline's answers: keep one copy of each, last."""
    is_baseline = columns["method"] == baseline
    keys = zip(*(columns[key][is_baseline] for key in query), strict=True)
    kept = sorted(dict(zip(keys, np.flatnonzero(is_baseline), strict=True)).values())
    rows = np.concatenate([np.flatnonzero(~is_baseline), np.array(kept, int)])
    columns = columns | {"preprocess": np.where(is_baseline, "none", columns["preprocess"])}
    return {name: column[rows] for name, column in columns.items()}


def groups(columns: Columns, *keys: str) -> list[tuple[dict[str, Any], Columns]]:
    """Split records by their values in some columns, in the order in which those first appear."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    for number, values in enumerate(zip(*(columns[key].tolist() for key in keys), strict=True)):
        rows.setdefault(values, []).append(number)
    return [
        (
            dict(zip(keys, values, strict=True)),
            {name: column[chosen] for name, column in columns.items()},
        )
        for values, chosen in rows.items()
    ]
