"""Localisation: patients' slices against a patient or an atlas."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbir.core.arrays import Floats
from cbir.core.errors import InputError, UsageError
from cbir.core.geometry import AXES
from cbir.core.images import Grid, Stack
from cbir.core.options import Hemisphere
from cbir.evaluation.cohort import Member
from cbir.evaluation.metrics import decisions, with_interval
from cbir.evaluation.results import Columns, Record, groups, once
from cbir.evaluation.trial import Trial
from cbir.io.names import Directory
from cbir.io.tables import read_table
from cbir.matching.reference import Reference

BASELINE = "height"
SETTING = ("method", "preprocess", "plane", "hemisphere", "reference")

# By (scan, plane, reference), where "" stands for any: the expected slice of each query slice.
Expected = Mapping[tuple[str, str, str], dict[int, float]]


class Answer(NamedTuple):
    """What a method said of a query. The baseline says only `found`."""

    found: int | None
    snr: float | None = None
    confident: bool = False
    ms: float | None = None
    series: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Standard:
    """A reference, with the relative height of each of its slices, and whose head it is."""

    member: Member
    reference: Reference
    heights: Floats
    people: frozenset[str]


@dataclass(frozen=True, eq=False)
class Localisation:
    """Describes each query slice once, and locates it in every reference."""

    trial: Trial
    standards: list[Standard]
    truth: str
    expected: Expected

    def __call__(self, member: Member) -> list[Record]:
        """Return a record for each query, reference and way of asking, and for the baseline."""
        if (stack := member.stack(self.trial.plane)) is None:
            return []
        standards = [s for s in self.standards if member.patient not in s.people]
        queries = member.queries(stack, self.trial.step_mm)
        if self.truth == "expected slices":
            listed = sorted({number for s in standards for number in self._listed(member, s)})
            queries = {stack.slice(k).number or 0: member.brain(stack, k)[0] for k in listed}
        answers: dict[tuple[Standard, str, str], dict[int, Answer]] = {}
        heights = relative_heights(stack)
        for number, centre in queries.items():
            for (standard, side), answer in self._ask(stack, number, centre, standards):
                guess = Answer(int(np.abs(standard.heights - heights[number]).argmin()))
                answers.setdefault((standard, side, self.trial.method.name), {})[number] = answer
                answers.setdefault((standard, side, BASELINE), {})[number] = guess
        records: list[Record] = []
        for (standard, side, method), said in answers.items():
            setting = {
                "method": method,
                "reference": standard.member.name,
                "hemisphere": side,
                "truth": self.truth,
            }
            for number, verdict in self._judge(member, stack.grid, standard, queries, said):
                records.append(
                    self.trial.record(member, number, queries[number]) | setting | verdict
                )
        return records

    def _listed(self, member: Member, standard: Standard) -> dict[int, float]:
        keys = (
            (member.name, plane, name)
            for plane in (self.trial.plane, "")
            for name in (standard.member.name, "")
        )
        return next(filter(None, map(self.expected.get, keys)), {})

    def _ask(
        self, stack: Stack, number: int, centre: Floats, standards: list[Standard]
    ) -> Iterator[tuple[tuple[Standard, str], Answer]]:
        sides: dict[str, Hemisphere | None] = {"": None}
        if self.trial.plane == "sagittal":
            sides = {"given": "left" if centre[0] < 0 else "right", "not given": None}
        method, start = self.trial.method, time.perf_counter()
        features = method.describe(stack.slice(number))
        describing_s = time.perf_counter() - start
        for standard in standards:
            for label, side in sides.items():
                start = time.perf_counter()
                votes = method.vote(features, standard.reference, side)
                ms = 1000 * (time.perf_counter() - start + describing_s)
                best = votes.series.best
                snr = None if best is None else float(votes.series.snr[best])
                yield (
                    (standard, label),
                    Answer(best, snr, votes.confident, ms, votes.series.snr.tolist()),
                )

    def _judge(
        self,
        member: Member,
        grid: Grid,
        standard: Standard,
        centres: dict[int, Floats],
        said: dict[int, Answer],
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Give each answer its error. No answer has the largest that the reference allows."""
        theirs = standard.reference.grid
        unit_mm = theirs.spacing_mm
        if self.truth == "expected slices":
            listed = self._listed(member, standard)
            expected = {
                k: np.interp(j, np.arange(len(theirs)), theirs.positions) for k, j in listed.items()
            }
        elif self.truth == "median offset":
            ours = (
                grid.positions * grid.spacing_mm / unit_mm * _direction(grid) * _direction(theirs)
            )
            offsets = [
                theirs.positions[a.found] - ours[k] for k, a in said.items() if a.found is not None
            ]
            expected = {k: ours[k] + np.median(offsets or [0]) for k in said}
        else:
            assert standard.member.to_mni is not None
            to_position = np.linalg.inv(standard.member.to_mni @ theirs.affine)[2]
            expected = {k: to_position @ [*centre, 1] for k, centre in centres.items()}
            unit_mm = float(1 / np.linalg.norm(to_position[:3]))
        for number, position in expected.items():
            errors_mm = np.abs(theirs.positions - position) * unit_mm
            answer = said[number]
            error_mm = errors_mm.max() if answer.found is None else errors_mm[answer.found]
            yield (
                number,
                answer._asdict() | {"expected": float(position), "error_mm": float(error_mm)},
            )


def relative_heights(stack: Stack) -> Floats:
    """Return how far through the head each slice lies, from 0 to 1: the naive baseline's clue."""
    sample = stack.pixels[:, ::2, ::2]
    areas = (sample > sample.mean()).sum((1, 2))
    positions = stack.grid.positions * _direction(stack.grid)
    in_head = positions[areas >= 0.05 * areas.max()]
    heights: Floats = (positions - in_head.min()) / max(np.ptp(in_head), 1)
    return heights


def _direction(grid: Grid) -> float:
    return float(np.sign(grid.affine[AXES[grid.plane][2], 2]))


def read_expected(path: Path, scans: Directory) -> Expected:
    """Read a table of `file`, `slice` and `expected`, and perhaps `plane` and `reference`."""
    expected: dict[tuple[str, str, str], dict[int, float]] = {}
    for line, row in read_table(path, any_of=("expected",)).items():
        try:
            scan = row.get("scan") or row["file"]
            number = float(row["slice"])
            value = float(row["expected"])
            if number % 1 or not 0 <= value < np.inf:
                raise ValueError
        except (KeyError, ValueError) as error:
            raise InputError(
                path, f"line {line}: needs a file, and slice numbers under slice and expected"
            ) from error
        try:
            scan, reference = (
                next(iter(scans.find(text, path.parent)), text) if text else ""
                for text in (scan, row.get("reference"))
            )
        except UsageError as error:
            raise InputError(path, f"line {line}: {error}") from error
        key = scan, row.get("plane", "").lower(), reference
        expected.setdefault(key, {})[int(number)] = value
    return expected


def summarise(columns: Columns, tolerance_mm: float) -> dict[str, list[Record]]:
    """Return the tables: over all queries, by group of scans, and of `confident`."""
    columns = once(columns, BASELINE, *SETTING[2:], "scan", "slice")
    tables: dict[str, list[Record]] = {
        "localisation": [s | _figures(c, tolerance_mm) for s, c in groups(columns, *SETTING)]
    }
    if len(set(columns["scan_group"])) > 1:
        tables["by group"] = [
            s | _figures(c, tolerance_mm) for s, c in groups(columns, *SETTING, "scan_group")
        ]
    tables["confidence"] = [
        setting | decisions(part["confident"], part["error_mm"] <= tolerance_mm)
        for setting, part in groups(columns, *SETTING)
        if setting["method"] != BASELINE
    ]
    return tables


def _figures(part: Columns, tolerance_mm: float) -> dict[str, Any]:
    errors_mm = part["error_mm"]
    located = ~np.isnan(part["found"])
    is_method = part["method"][0] != BASELINE
    return {
        "truth": part["truth"][0],
        "queries": len(errors_mm),
        "patients": len(set(part["patient"])),
        **with_interval("accuracy", 100.0 * (errors_mm <= tolerance_mm), part["patient"]),
        "cumulative_mm": float(errors_mm.sum()),
        **with_interval("mean_mm", errors_mm, part["patient"]),
        "median_mm": float(np.median(errors_mm)),
        "mean_snr": float(np.nan_to_num(part["snr"]).mean()) if is_method else None,
        "unsure": int((located & ~part["confident"]).sum()) if is_method else None,
        "not_located": int((~located).sum()),
        "ms_per_query": float(part["ms"].mean()) if is_method else None,
    }
