"""Elastic against global alignment under a known warp, and where each measure has its optimum."""

import cv2
import numpy as np
from scipy import ndimage

import cbir
import corpus
from cbir.atlas.atlas import ICBM152
from cbir.baselines.measures import LOWER_IS_BETTER, Pair
from cbir.core.geometry import about, transform
from cbir.core.options import MEASURES
from cbir.core.outline import head_mask
from cbir.core.resampling import View, rotation
from corpus import report

WARP_MM = 2.5
WRONG = [(0, dx, dy) for dx in (-8, -3, 0, 3, 8) for dy in (-8, -3, 0, 3, 8) if dx or dy] + [
    (a, 0, 0) for a in (-8, -3, 3, 8)
]
rng = np.random.default_rng(0)


def pairs(scans: list) -> dict[str, list]:
    """Pair each query with itself under noise, or with that person's T2 on its plane."""
    found = {"one contrast": [], "two contrasts": []}
    for member in (m for m in scans if m.columns["contrast"] == "T1"):
        other = next(
            (m for m in scans if m.patient == member.patient and m.columns["contrast"] == "T2"),
            None,
        )
        asked = [
            q
            for q in corpus.queries([member], step_mm=12 if other else 40)
            if -25 < q.centre[2] < 50
        ]
        if not other:
            noisy = (
                (q.pixels + rng.normal(0, 10, q.pixels.shape)).clip(0, 255).astype(np.uint8)
                for q in asked
            )
            found["one contrast"] += zip(asked, noisy, strict=True)
            continue
        volume = other.volume()
        for query in asked:
            points = transform(query.pose, np.indices(query.pixels.shape)[::-1].T)
            voxels = transform(np.linalg.inv(other.to_mni @ volume.affine)[:3], points).T
            found["two contrasts"].append(
                (query, ndimage.map_coordinates(volume.voxels, voxels, order=1))
            )
    return found


def mean_dice(a: np.ndarray, b: np.ndarray) -> float:
    labels = [label for label in np.unique(a)[1:] if (a == label).sum() > 100]
    return np.mean(
        [2 * ((a == n) & (b == n)).sum() / ((a == n).sum() + (b == n).sum()) for n in labels]
    )


def overlaps(query: corpus.Query, other: np.ndarray) -> list[float]:
    rows, columns = np.indices(other.shape, np.float32)
    shift = cv2.resize(
        rng.normal(0, WARP_MM, (7, 7, 2)).astype(np.float32),
        other.shape[::-1],
        interpolation=cv2.INTER_CUBIC,
    )
    warp = columns + shift[..., 0], rows + shift[..., 1]
    labels = ICBM152.labels.cut(query.pose, columns[0], rows[:, 0])
    warped = cv2.remap(other, *warp, cv2.INTER_LINEAR)
    warped_labels = cv2.remap(labels, *warp, cv2.INTER_NEAREST)
    return [
        mean_dice(
            labels,
            cbir.compare(query.pixels, warped, elastic=e, pixel_size_mm=1).carry(warped_labels),
        )
        for e in (False, True)
    ]


def optimum_is_true(fixed: np.ndarray, other: np.ndarray) -> list[bool]:
    """Every candidate is resampled alike: the true one too is a quarter of a pixel off."""
    mask = head_mask(fixed) > 0
    middle = np.array(fixed.shape[::-1]) / 2
    matrices = (
        about(rotation(a), middle, middle + (dx, dy) + 0.25) for a, dx, dy in [(0, 0, 0), *WRONG]
    )
    candidates = [
        Pair(fixed, View.of(other).warped(m, fixed.shape[::-1]).pixels, mask, 32) for m in matrices
    ]
    return [
        (np.argmin if name in LOWER_IS_BETTER else np.argmax)(
            [pair.measure(name) for pair in candidates]
        )
        == 0
        for name in MEASURES
    ]


if __name__ == "__main__":
    options = corpus.arguments(__doc__, pairs=20)
    for kind, found in pairs(corpus.members(options.manifest, options.split)).items():
        found = [found[i] for i in rng.permutation(len(found))[: options.pairs]]
        dice = np.array([overlaps(*pair) for pair in found])
        report(
            f"Dice, {kind}",
            n=len(found),
            globally=dice[:, 0].mean(),
            elastically=dice[:, 1].mean(),
            raised=int((dice[:, 1] > dice[:, 0]).sum()),
        )
        shares = 100 * np.mean([optimum_is_true(query.pixels, other) for query, other in found], 0)
        report(f"optimum is true, {kind}", **dict(zip(MEASURES, shares, strict=True)))
