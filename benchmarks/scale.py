"""Search and ingest as an archive grows.

The first size is of randomly deformed train scans, added by the command. The larger ones repeat
those under other names, which is quick, and costs a search or a commit what other scans would. It
leaves an index of each size in --folder, for benchmarks/viewer.py and interfaces.py.
"""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np

import cbir
import corpus
from cbir.archive.describing import Described
from cbir.archive.draft import drafting
from corpus import report, seconds

ADDED_ALONE = 5


def command(*words: object) -> float:
    return seconds(subprocess.run, ["cbir", *map(str, words)], check=True, capture_output=True)


def repeat(first: Path, folder: Path, numbers: range) -> None:
    archive = cbir.Index(first).archive
    originals = []
    for entry, scan in archive.stacks.scans.items():
        sql = "SELECT * EXCLUDE entry FROM slices WHERE entry = ? ORDER BY slice"
        columns = archive.snapshot.catalogue.query(sql, [entry]).fetchnumpy()
        columns = {name: np.ma.filled(column, np.nan) for name, column in columns.items()}
        stored = archive.snapshot.segment_of(entry).entry(entry)
        stack = Described(
            plane="axial", grid=archive.stacks.grid(entry), entry=stored, slices=columns
        )
        originals.append((archive.record(scan.name), stack))
    with drafting(folder, archive.model, archive.method) as draft:
        for number in numbers:
            (record, stack), name = originals[number % len(originals)], f"copy{number}"
            copies = [replace(c, source=name, paths=[name], stamp=name) for c in record.copies]
            draft.put(replace(record, volume=name, patient=name, fingerprint=name, copies=copies))
            draft.add_stacks(name, [stack])
            if number % 100 == 99 or number == numbers[-1]:
                draft.commit()


def searches(folder: Path, asked: list[np.ndarray], heads: list[Path]) -> dict[str, float]:
    index, png = cbir.Index(folder), folder.with_name("query.png")
    cv2.imwrite(str(png), asked[0])
    figures = {"cold_s": min(command("search", png, "--index", folder) for _ in range(3))}
    for name, options in {
        "level": {},
        "brain": {"scope": "brain"},
        "anatomy": {"rank": "anatomy"},
    }.items():
        times = [
            seconds(cbir.search, pixels, index, pixel_size_mm=1, **options) for pixels in asked
        ]
        figures[f"{name}_ms"] = 1000 * np.median(times[1:])
    whole = [seconds(cbir.search, head, index, whole_scan=True) for head in heads]
    megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    return figures | {"whole_s": np.median(whole), "mb_per_scan": megabytes / len(index.scans)}


def main() -> None:
    options = corpus.arguments(__doc__, sizes="100,1000,3000", folder=Path("build/scale"))
    sizes = [int(size) for size in options.sizes.split(",")]
    originals = [corpus.path(m) for m in corpus.members(options.manifest, "train", "healthy")]
    others = corpus.members(options.manifest, options.split, "healthy")
    asked = [query.pixels for query in corpus.queries(others, step_mm=24)]
    heads = [corpus.path(member) for member in others[:ADDED_ALONE]]
    (scans := options.folder / "scans").mkdir(parents=True)
    for number in range(sizes[0]):
        image = nib.load(originals[number % len(originals)])
        image = nib.Nifti1Image(np.asarray(image.dataobj.get_unscaled()), image.affine)
        nib.save(corpus.deformed(image, number), scans / f"{number}.nii")
    first = options.folder / str(sizes[0])
    report("ingest", s_per_scan=command("index", "add", first, scans) / sizes[0])
    for last, size in zip([None, *sizes], sizes, strict=False):
        folder = options.folder / str(size)
        if last:
            shutil.copytree(options.folder / str(last), folder, copy_function=os.link)
            repeat(first, folder, range(last, size))
        spare = shutil.copytree(folder, options.folder / "spare", copy_function=os.link)
        add_one_s = np.median([command("index", "add", spare, head) for head in heads])
        shutil.rmtree(spare)
        report("scale", scans=size, add_one_s=add_one_s, **searches(folder, asked, heads))


if __name__ == "__main__":
    main()
