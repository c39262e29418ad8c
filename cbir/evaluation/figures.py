"""The report's figures. Each function fills one panel from the records of one curve."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cbir.core.arrays import Array
from cbir.core.figures import STYLE, Axes, Figure, Line2D, rc_context
from cbir.evaluation.localisation import BASELINE
from cbir.evaluation.metrics import RECALLS
from cbir.evaluation.results import Columns, groups
from cbir.evaluation.retrieval import CHANCE

BAND_MM, MAX_ERROR_MM, PANELS_PER_ROW = 12, 30, 3

Curve = tuple[Array, Array]
Chart = tuple[str, str, str, Callable[[Columns], Curve | None]]  # title, both axes, the curve


def draw(experiment: str, columns: Columns, tolerance_mm: float) -> Iterator[tuple[str, bytes]]:
    """Yield the title and the SVG of each figure of an experiment."""
    level = "Level (MNI mm)"
    series: Chart = (
        "The SNR series of one query from mid-brain",
        "Slice of the reference",
        "SNR",
        _series,
    )
    charts: dict[str, list[Chart]] = {
        "localisation": [
            ("Accuracy against tolerance", "d (mm)", "A_d (%)", _accuracy),
            (
                "Hits by level",
                level,
                f"A_{tolerance_mm:g} (%)",
                lambda c: _by_level(c, 100.0 * (c["error_mm"] <= tolerance_mm)),
            ),
            series,
        ],
        "robustness": [
            ("Robustness by level", level, "R", lambda c: _by_level(c, c["r"])),
            ("SNR by level", level, "Mean SNR", lambda c: _by_level(c, c["snr"])),
            (
                "Keypoints by level",
                level,
                "Keypoints in a slice",
                lambda c: _by_level(c, c["keypoints"]),
            ),
            series,
        ],
        "retrieval": [
            (
                "Precision against recall",
                "Recall",
                "Precision",
                lambda c: (RECALLS, np.stack(list(c["curve"])).mean(0)),
            ),
            (
                "Average precision by level",
                level,
                "mAP",
                lambda c: _by_level(c, c["average_precision"]),
            ),
        ],
    }
    keys = [key for key in ("plane", "hemisphere", "reference", "degradation") if key in columns]
    for chart in charts[experiment]:
        yield chart[0], _figure(groups(columns, *keys), chart)


def _figure(panels: list[tuple[dict[str, str], Columns]], chart: Chart) -> bytes:
    width = min(len(panels), 2 if len(panels) == 4 else PANELS_PER_ROW)
    height, file = -(-len(panels) // width), io.BytesIO()
    with rc_context(STYLE):
        figure = Figure((11, 2.8 * height + 0.6), layout="constrained")
        grid = figure.subplots(height, width, squeeze=False, sharey=True).ravel()
        lines: dict[str, Line2D] = {}
        for axes, (setting, part) in zip(grid, panels, strict=False):
            words = (f"hemisphere {v}" if k == "hemisphere" else v for k, v in setting.items() if v)
            axes.set(title=", ".join(words), xlabel=chart[1], ylabel=chart[2])
            lines |= _panel(axes, part, chart[3])
        for axes in grid[len(panels) :]:
            axes.set_axis_off()
        below: Any = "outside lower center"
        figure.legend(lines.values(), lines, loc=below, ncols=7, frameon=False)
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _panel(
    axes: Axes, columns: Columns, curve_of: Callable[[Columns], Curve | None]
) -> dict[str, Line2D]:
    axes.grid(alpha=0.25)
    lines: dict[str, Line2D] = {}
    for setting, part in groups(columns, "method", "preprocess"):
        is_baseline = setting["method"] in (BASELINE, CHANCE)
        label = (
            f"{setting['method']} (baseline)"
            if is_baseline
            else " ".join(setting.values()).removesuffix(" none")
        )
        if label not in lines and (curve := curve_of(part)):
            dashes = ("-", "--", "-.")[sum("(baseline)" not in name for name in lines) // 10 % 3]
            (lines[label],) = axes.plot(
                *curve, ":" if is_baseline else dashes, color="0.4" if is_baseline else None
            )
    return lines


def _accuracy(part: Columns) -> Curve:
    tolerances_mm = np.linspace(0, MAX_ERROR_MM, 61)
    return tolerances_mm, 100 * (part["error_mm"] <= tolerances_mm[:, None]).mean(1)


def _by_level(part: Columns, values: Array) -> Curve:
    bands, band = np.unique(np.rint(np.nan_to_num(part["level_mm"]) / BAND_MM), return_inverse=True)
    return bands * BAND_MM, np.bincount(band, values) / np.bincount(band)


def _series(part: Columns) -> Curve | None:
    if part["method"][0] == BASELINE:
        return None
    values = np.ma.filled(part["series"][np.abs(part["level_mm"] - 20).argmin()], np.nan)
    return np.arange(len(values)), values
