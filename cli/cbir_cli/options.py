"""Options that several commands share."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import cbir
from cbir.core.options import DEFAULT_METHOD, KEYPOINT_METHODS

if TYPE_CHECKING:
    from cbir.core.workers import Workers

FEW_INPUTS = 8
PLANES = "axial|coronal|sagittal"
METHODS = ", ".join([f"{DEFAULT_METHOD} (the default)", *KEYPOINT_METHODS])

Queries = Annotated[
    list[str], Argument(metavar="QUERY...", help="Pictures, DICOM files or folders, or volumes.")
]
IndexPath = Annotated[Path, Argument(metavar="INDEX", help="The folder of the index.")]
Method = Annotated[str | None, Option(metavar="NAME", help=f"{METHODS}, or a plug-in.")]
Preprocess = Annotated[
    str | None,
    Option(
        metavar="STEPS",
        help="For the survey's methods: r turn upright, s scale, b remove the skull, e equalise.",
    ),
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="Weights from `cbir train`, or HardNet's.")
]
Plane = Annotated[str | None, Option(metavar=PLANES, help="The plane of the slices.")]
PixelSize = Annotated[float | None, Option(metavar="MM", help="Of a picture with no header.")]
Hemisphere = Annotated[str | None, Option(metavar="left|right", help="Of a sagittal slice.")]
Convention = Annotated[
    str | None,
    Option(
        metavar="radiological|neurological",
        help="Whether the patient's left is on the right or the left of a headerless picture.",
    ),
]
SliceNumber = Annotated[
    int | None, Option("--slice", metavar="N", help="One slice of a volume, from 0.")
]
Frame = Annotated[int | None, Option(metavar="N", help="One volume of a 4-D series, from 0.")]
Where = Annotated[
    str | None, Option(metavar="CONDITION", help='As in "age > 60 and csf_share > 0.2".')
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw the result (PNG, PDF or SVG).")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
Insecure = Annotated[
    bool, Option("--insecure", help="Allow a scheduler on another machine without TLS.")
]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


def workers(
    context: Context, scheduler: str | None, insecure: bool, inputs: Sequence[str | Path] | None
) -> "Workers | None":
    """Return the cluster that `--scheduler` names or, unless `inputs` are few, our cores."""
    if scheduler is not None:
        return cbir.Cluster(scheduler, insecure)
    are_few = (
        inputs is not None and len(inputs) < FEW_INPUTS and not any(map(os.path.isdir, inputs))
    )
    if are_few or sys.platform != "linux":
        return None
    from cbir.core.processes import Processes

    import_module("cbir.api.index")  # before the fork, so that it is imported once
    return context.with_resource(closing(Processes()))
