"""Search and ingest as an archive grows, on randomly deformed copies of the train scans.

It leaves an index of each size in --folder, for benchmarks/viewer.py and interfaces.py.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np

import cbir
import corpus
from corpus import report, seconds

PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def grow(index: Path, originals: list[nib.Nifti1Image], numbers: range) -> tuple[float, float]:
    """Write more scans and add them with the command; return its seconds and its peak megabytes."""
    folder = index.with_name("scans")
    folder.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda n: nib.save(
                    corpus.deformed(originals[n % len(originals)], n), folder / f"{n}.nii"
                ),
                numbers,
            )
        )
    start = time.perf_counter()
    # A small launcher, as a child's peak counts the memory of the process that forked it.
    done = subprocess.run(
        [sys.executable, "-c", PEAK, "cbir", "index", "add", index, folder],
        check=True,
        stdout=subprocess.PIPE,
    )
    elapsed = time.perf_counter() - start
    shutil.rmtree(folder)
    return elapsed, int(done.stdout.split()[-1]) / 1024


def measure(folder: Path, asked: list[np.ndarray]) -> dict[str, float]:
    index = cbir.Index(folder)
    png = folder.with_name("query.png")
    cv2.imwrite(str(png), asked[0])
    cold_s = min(
        seconds(
            subprocess.run,
            ["cbir", "search", png, "--index", folder],
            check=True,
            capture_output=True,
        )
        for _ in range(3)
    )
    cbir.search(asked[0], index)
    warm_ms = [1000 * seconds(cbir.search, pixels, index, pixel_size_mm=1) for pixels in asked[1:]]
    near = []
    for pixels in asked[::5]:
        short, full = (
            cbir.search(pixels, index, pixel_size_mm=1, exhaustive=e) for e in (False, True)
        )
        near += [ours.score >= 0.98 * best.score for ours, best in zip(short, full, strict=True)]
    megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    return {
        "scans": len(index.scans),
        "warm_ms": np.median(warm_ms),
        "warm_p95_ms": np.percentile(warm_ms, 95),
        "cold_s": cold_s,
        "hits_within_2_percent": 100 * np.mean(near),
        "mb_per_scan": megabytes / len(index.scans),
    }


def main() -> None:
    options = corpus.arguments(__doc__, sizes="100,1000,3000", folder=Path("build/scale"))
    images = (
        nib.load(corpus.path(member))
        for member in corpus.members(options.manifest, "train", "healthy")
    )
    originals = [
        nib.Nifti1Image(np.asarray(image.dataobj.get_unscaled()), image.affine) for image in images
    ]
    asked = [
        query.pixels
        for query in corpus.queries(
            corpus.members(options.manifest, options.split, "healthy"), step_mm=24
        )
    ]
    count = 0
    for size in map(int, options.sizes.split(",")):
        index = options.folder / str(size)
        if count:
            shutil.copytree(options.folder / str(count), index, copy_function=os.link)
        elapsed_s, peak_mb = grow(index, originals, range(count, size))
        report(
            "scale",
            **measure(index, asked),
            ingest_s_per_scan=elapsed_s / (size - count),
            ingest_peak_mb=peak_mb,
        )
        count = size


if __name__ == "__main__":
    main()
