"""Tables, in CSV or a workbook, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from cbir.core.errors import InputError, reading
from cbir.core.identity import canonical

MAX_BYTES = 1 << 28
DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS)

Row = dict[str, str]
Lines = Iterator[tuple[int, list[str]]]  # the cells of each record, and the line that it starts on
UNCLOSED: list[str] = []


def column_name(heading: str) -> str:
    """Return a heading in the one spelling that the program uses: `Age (y)` gives `age_y`."""
    return re.sub(r"\W+", "_", canonical(heading).casefold()).strip("_")


def read_table(path: Path, *, any_of: tuple[str, ...]) -> dict[int, Row]:
    """Read a table into rows of text, keyed by their line in the file.

    The header is the first line with a column named in `any_of`, so titles above it are passed
    over, and that line shows the delimiter. Blank rows and unnamed columns are dropped.
    """
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"is larger than the limit of {MAX_BYTES >> 20} MiB for a table")
        is_workbook = path.suffix.lower() in WORKBOOKS
        for lines in _sheets(path) if is_workbook else _readings(path):
            for _, cells in lines:
                header = [column_name(cell) for cell in cells]
                if set(header) & set(any_of):
                    return _rows(path, header, dict(lines))
    raise InputError(path, f"has no column named {' or '.join(any_of)}")


def _sheets(path: Path) -> Iterator[Lines]:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            texts = ([f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in rows)
            yield enumerate(texts, 1)


def _readings(path: Path) -> Iterator[Lines]:
    """Yield a text's lines as each delimiter would cut them."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise InputError(path, "is not UTF-8 text: save it as 'CSV UTF-8'") from error
    return (_records(lines, delimiter) for delimiter in DELIMITERS)


def _records(lines: list[str], delimiter: str) -> Lines:
    """Yield records, with `UNCLOSED` for one that runs on over further lines by mistake."""
    reader = csv.reader([*lines, "\n", "\n"], delimiter=delimiter, skipinitialspace=True)
    first = 0
    try:
        for cells in reader:
            if reader.line_num > first + 1:
                own = lines[first : reader.line_num]
                list(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield first + 1, _decimal_points(cells) if delimiter == ";" else cells
            first = reader.line_num
    except csv.Error:
        yield first + 1, UNCLOSED


def _decimal_points(cells: list[str]) -> list[str]:
    """Spreadsheets separate with semicolons just where the comma is the decimal mark."""
    return [re.sub(r"^\s*(-?\d+),(\d+)\s*$", r"\1.\2", cell) for cell in cells]


def _rows(path: Path, header: list[str], lines: dict[int, list[str]]) -> dict[int, Row]:
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(path, f"has two columns named {name}")
    rows = {}
    for number, cells in lines.items():
        if cells is UNCLOSED:
            raise InputError(path, f"line {number} opens a quote that is never closed")
        values = [canonical(cell) for cell in cells] + [""] * (len(header) - len(cells))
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
