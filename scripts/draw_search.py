"""Draw docs/search.png: a search among the bundled heads, some with a lesion painted in."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

import cbir
from cbir.core.resampling import View
from cbir.data import ATLAS, COLIN27, ITK_HEAD

PICTURE = Path(__file__).parents[1] / "docs/search.png"
HEADS = {"a": (ITK_HEAD, 68), "b": (ATLAS, 92), "query": (COLIN27, 91)}
FRONT, BACK = (32, -34), (-34, 44)  # from the middle of the head, in millimetres


def painted(head: str, offset: tuple[int, int] | None, radius: int) -> np.ndarray:
    """Return a slice, perhaps with a ragged bright ring around a dark core."""
    path, number = HEADS[head]
    pixels = View.upright(cbir.read(path).stack("axial").slice(number)).pixels.astype(np.float32)
    white = np.percentile(pixels[pixels > 30], 70)
    if offset:
        points = np.indices(pixels.shape)[::-1].transpose(1, 2, 0)
        noise = cv2.GaussianBlur(
            np.random.default_rng(radius).normal(0, 1, pixels.shape), (0, 0), 3
        )
        middle = points[pixels > 30].mean(0)
        reach = np.linalg.norm(points - middle - offset, axis=2) / radius + 1.2 * noise
        opacity = np.interp(reach, [1, 1.7], [1, 0])
        pixels += opacity * (
            white * np.interp(reach, [0.4, 0.75, 1, 1.1], [0.45, 1.5, 1.4, 0.6]) - pixels
        )
    return (pixels * 150 / white).clip(0, 255).astype(np.uint8)


def main(folder: Path) -> None:
    """Index five cases, and plot a search among them."""
    cases = [("a", FRONT, 15), ("b", FRONT, 12), ("a", BACK, 14), ("a", None, 0), ("b", None, 0)]
    paths = [folder / f"case {number}.png" for number in range(1, len(cases) + 1)]
    for path, case in zip(
        [*paths, folder / "slice.png"], [*cases, ("query", FRONT, 14)], strict=True
    ):
        cv2.imwrite(str(path), painted(*case))
    cbir.Index(folder / "index").add(paths)
    PICTURE.unlink(missing_ok=True)
    cbir.plot(cbir.search(folder / "slice.png", folder / "index"), PICTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
