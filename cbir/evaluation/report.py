"""One self-contained HTML page of an experiment's tables and figures."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from cbir import __version__
from cbir.core.outputs import replacing
from cbir.evaluation import figures
from cbir.evaluation.presentation import readable
from cbir.evaluation.results import Columns

if TYPE_CHECKING:
    from cbir.evaluation.evaluate import Evaluation


def write_report(evaluation: "Evaluation", columns: Columns) -> None:
    """Write the page to `evaluation.report`."""
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True
    )
    drawn = figures.draw(evaluation.experiment, columns, evaluation.tolerance_mm)
    page = template.render(
        evaluation=evaluation,
        version=__version__,
        tables={
            name: readable(rows, evaluation.tolerance_mm)
            for name, rows in evaluation.tables.items()
        },
        figures={title: base64.b64encode(svg).decode() for title, svg in drawn},
    )
    with replacing(evaluation.report) as draft:
        draft.write_text(page, "utf-8", "backslashreplace")
