"""Speed, side by side with the survey's matching loop and with DINOv2."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

import cbir
import corpus
import dino
from corpus import report, seconds


def main(folder: Path) -> None:
    options = corpus.arguments(__doc__, queries=8)
    reference, *others = corpus.members(options.manifest, options.split, "healthy")
    asked = [query.pixels for query in corpus.queries(others[: options.queries], step_mm=24)][2::4][
        : options.queries
    ]
    gftt, dense = (
        corpus.index_of([reference], folder / name, method=name) for name in ("gftt", "dense")
    )
    stored = gftt.archive.own_reference(0)
    method = gftt.archive.method
    kept = [stored.descriptors[stored.rows(k)].astype(np.float32) for k in range(len(stored.grid))]

    def loop(pixels: np.ndarray) -> list[int]:
        ours = method.describe(cbir.read(pixels)).descriptors.astype(np.float32)
        matcher = cv2.BFMatcher(cv2.NORM_L1)
        return [
            sum(a.distance < 0.75 * b.distance for a, b in matcher.knnMatch(ours, theirs, 2))
            if len(theirs) > 1
            else 0
            for theirs in kept
        ]

    assert loop(asked[0]) == cbir.locate(asked[0], gftt).series.votes.tolist()
    cbir.locate(asked[0], dense)
    loop_s = np.mean([seconds(loop, pixels) for pixels in asked])
    for name, index, repeats in (("gftt", gftt, 1), ("dense", dense, 20)):
        query_s = np.mean(
            [seconds(cbir.locate, pixels, index, pixel_size_mm=1) for pixels in asked * repeats]
        )
        report(
            f"{name} query", ms=1000 * query_s, loop_ms=1000 * loop_s, times_faster=loop_s / query_s
        )

    def embed_brain_slices() -> None:
        dino.embed([query.pixels for query in corpus.queries(others[:1], step_mm=1)])

    dino.embed(asked[:1])
    dino_s = seconds(embed_brain_slices)
    ours_s = seconds(corpus.index_of, others, folder / "all") / len(others)
    report("indexing a scan", s=ours_s, dinov2_s=dino_s, times_faster=dino_s / ours_s)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
