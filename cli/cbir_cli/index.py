"""`cbir index ...` and `cbir duplicates`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cbir
from cbir.data import MODEL
from cbir_cli import options as o
from cbir_cli.output import Output, Row, plain, progress, say, table

SKIPPED_NAMED = 5  # for each reason; --json lists them all

app = typer.Typer(help="Add scans to an index, and look after it.", no_args_is_help=True)


@app.command()
def add(
    context: typer.Context,
    index: o.IndexPath,
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="PATH...", help="Scans, pictures, or folders and zip or tar files to search."
        ),
    ] = None,
    method: o.Method = None,
    preprocess: o.Preprocess = None,
    weights: o.Weights = None,
    plane: Annotated[
        list[str] | None,
        Option(
            metavar=o.PLANES,
            help="Repeatable. By default a thick stack's own plane, and else axial.",
        ),
    ] = None,
    atlas: Annotated[
        bool | None,
        Option("--atlas/--no-atlas", help="A reference: `locate` uses it, `search` leaves it out."),
    ] = None,
    labels: Annotated[
        tuple[Path, Path] | None,
        Option(metavar="IMAGE CSV", help="The atlas's label image, and the table of its names."),
    ] = None,
    metadata: Annotated[
        Path | None, Option(metavar="TABLE", help="A row for each patient or scan.")
    ] = None,
    frame: o.Frame = None,
    scheduler: o.Scheduler = None,
    insecure: o.Insecure = False,
    as_json: o.Json = False,
) -> None:
    """Add scans, making the index if need be. Run it again to resume, or to add what is new."""
    if not paths and not metadata:
        raise cbir.UsageError("name the scans to add, or a table with --metadata")
    output = Output(as_json)
    planes = list[Any](plane or ())
    report = cbir.Index(index, method=method, preprocess=preprocess, weights=weights).add(
        paths or [],
        planes=planes,
        atlas=atlas,
        labels=labels,
        metadata=metadata,
        frame=frame,
        cluster=o.workers(context, scheduler, insecure, paths or []),
        progress=progress,
    )
    for error in report.failed:
        output.fail(error)
    for note in report.notes:
        say(note)
    summary: dict[str, Any] = {"added": report.added, "already_there": report.already_there}
    for key, errors in (("skipped", report.skipped), ("failed", report.failed)):
        summary[key] = [{"path": error.source, "reason": error.cause} for error in errors]
    output.emit([summary], lambda _: _show_summary(summary))
    output.finish()


def _show_summary(summary: Row) -> None:
    by_reason = defaultdict(list)
    for skipped in summary["skipped"]:
        by_reason[skipped["reason"]].append(skipped["path"])
    for reason, paths in by_reason.items():
        for path in paths[:SKIPPED_NAMED]:
            say(f"skipped: {path}: {reason}")
        if len(paths) > SKIPPED_NAMED:
            say(f"skipped: {len(paths) - SKIPPED_NAMED} more like that")
    print(", ".join(f"{len(items)} {key.replace('_', ' ')}" for key, items in summary.items()))


@app.command("list")
def list_scans(index: o.IndexPath, as_json: o.Json = False, as_csv: o.Csv = False) -> None:
    """List the volumes."""
    opened = cbir.Index(index)

    def flatten(scan: Row) -> list[Row]:
        row = {key: value for key, value in scan.items() if key != "metadata"} | {
            "planes": " ".join(scan["planes"])
        }
        return [row | {f"metadata_{k}" if k in row else k: v for k, v in scan["metadata"].items()}]

    def show(scans: list[Row]) -> None:
        rows = [
            {key: scan[key] for key in ("name", "patient", "slices")}
            | {"planes": " ".join(scan["planes"]), "atlas": scan["is_atlas"] or None}
            | {"side": None if scan["side_known"] else "unknown"}
            | {"place": None if scan["placed_confidently"] else "unsure", "source": scan["source"]}
            for scan in scans
        ]
        table(rows, f"{index}: {len(rows)} volumes, method {opened.method}")

    Output(as_json, as_csv).emit(map(cbir.IndexedScan.to_dict, opened.scans), show, flatten)


@app.command()
def remove(
    index: o.IndexPath,
    names: Annotated[list[str], Argument(metavar="NAME...", help="As `index list` shows them.")],
) -> None:
    """Erase volumes from the index and from its files."""
    cbir.Index(index).remove(*names)
    print(f"{len(set(names))} removed")


@app.command()
def check(index: o.IndexPath) -> None:
    """Verify every checksum, and that FAISS and DuckDB agree."""
    opened = cbir.Index(index)
    opened.check()
    print(f"The index is sound: {len(opened.scans)} volumes")


@app.command()
def repair(index: o.IndexPath) -> None:
    """Keep all that damage has spared, and read the rest again where its sources exist."""
    report = cbir.Index(index).repair(progress)
    for note in (*report.notes, *(f"lost, as its source is gone: {name}" for name in report.lost)):
        say(note)
    print(f"{len(report.reread)} read again, {len(report.lost)} lost")


@app.command()
def upgrade(
    context: typer.Context,
    index: o.IndexPath,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Upgrade a copy there.")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE|shipped", help="By default it keeps weights of your own.")
    ] = None,
    scheduler: o.Scheduler = None,
    insecure: o.Insecure = False,
) -> None:
    """Move an index to the present format, and to the Model that ships. Run it again to resume."""
    cluster = o.workers(context, scheduler, insecure, None)
    model = MODEL if weights == Path("shipped") else weights
    was_due = cbir.Index(index).upgrade(output, weights=model, cluster=cluster, progress=progress)
    print(plain(f"{output or index} is {'upgraded' if was_due else 'up to date already'}"))


@app.command()
def compact(index: o.IndexPath) -> None:
    """Merge the index's segments."""
    cbir.Index(index).compact()
    print("The index is compact")


def duplicates(
    index: o.IndexPath,
    threshold: Annotated[
        float | None,
        Option(metavar="SCORE", help="By default it rises with the size of the index."),
    ] = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """List scans that are probably the same person under different ids."""
    output = Output(as_json, as_csv)
    pairs = cbir.duplicates(index, threshold=threshold, progress=progress)
    output.emit(
        [p.to_dict() for p in pairs], lambda rows: table(rows, f"{len(rows)} probable pairs")
    )
    if plot and pairs:
        cbir.plot(pairs, plot)
        say(f"Wrote {plot}")
