"""CSV tables, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from cbir.core.errors import InputError, reading

MAX_BYTES = 1 << 28
DELIMITERS = ",;\t|"

Row = dict[str, str]


def column_name(heading: str) -> str:
    """Return a heading in the one spelling that the program uses: `Age (y)` gives `age_y`."""
    return re.sub(r"\W+", "_", heading.casefold()).strip("_")


def read_table(path: Path, *, any_of: tuple[str, ...]) -> dict[int, Row]:
    """Read a table into rows of text, keyed by their line in the file.

    The header is the first line with a column named in `any_of`, so titles above it are passed
    over, and that line shows the delimiter. Blank rows and unnamed columns are dropped.
    """
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"is larger than the limit of {MAX_BYTES >> 20} MiB for a table")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(path, "is not UTF-8 text: save it as 'CSV UTF-8'") from error
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                header = [column_name(cell) for cell in cells]
                if set(header) & set(any_of):
                    lines = {reader.line_num: cells for cells in reader}  # noqa: B035
                    return _rows(
                        path, header, _decimal_points(lines) if delimiter == ";" else lines
                    )
    raise InputError(path, f"has no column named {' or '.join(any_of)}")


def _decimal_points(lines: dict[int, list[str]]) -> dict[int, list[str]]:
    """Spreadsheets separate with semicolons just where the comma is the decimal mark."""
    return {
        number: [re.sub(r"^\s*(-?\d+),(\d+)\s*$", r"\1.\2", cell) for cell in cells]
        for number, cells in lines.items()
    }


def _rows(path: Path, header: list[str], lines: dict[int, list[str]]) -> dict[int, Row]:
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(path, f"has two columns named {name}")
    rows = {}
    for number, cells in lines.items():
        values = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(values[len(header) :]):
            raise InputError(path, f"line {number} has more cells than the header")
        if any(values):
            rows[number] = {name: text for name, text in zip(header, values, strict=False) if name}
    return rows


def write_table(file: TextIO, rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows as CSV, with a column for every key.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, and stays text.
    """
    rows = list(rows)
    if columns := list(dict.fromkeys(key for row in rows for key in row)):
        lines: list[Sequence[object]] = [
            columns,
            *([row.get(name) for name in columns] for row in rows),
        ]
        csv.writer(file, lineterminator="\n").writerows(map(_cell, line) for line in lines)


def _cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value)
    is_formula = isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value)
    return f"'{value}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d*)?", str(value)) else value
