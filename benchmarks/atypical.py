"""How often the atypical class flags a slice: healthy, with an inserted lesion, or of a stroke."""

import cv2
import numpy as np

import cbir
import corpus
from cbir.atlas.atlas import ICBM152
from cbir.baselines import tissue
from corpus import report

FLAGGED_CM2 = 1.0
# The axial slices of each stroke scan that plainly show the lesion, and those that plainly do not.
# They are model-labelled, from pictures of the slices; slices in between are left out.
STROKES = {
    "cstar": (range(62, 83, 2), [range(30, 51, 2), range(102, 119, 2)]),
    "clinicaltbx": (range(86, 111, 2), [range(30, 67, 2)]),
}
rng = np.random.default_rng(0)


def is_flagged(pixels: np.ndarray) -> bool:
    found = cbir.locate(pixels, pixel_size_mm=1)
    if found.pose is None:
        return False
    features = tissue.of_slices([found.features], [found.atlas_pose]).features[0]
    return features[tissue.FEATURES.index("atypical_area_cm2")] > FLAGGED_CM2


def with_lesion(query: corpus.Query) -> np.ndarray:
    """Paint a dark or a bright ellipse, 16 to 50 mm across, somewhere in the brain."""
    brain = ICBM152.mask.pixels(query.pose, np.array(query.pixels.shape[::-1], float)).T
    centre = brain.mean(0) + 0.8 * (brain[rng.integers(len(brain))] - brain.mean(0))
    mask = cv2.ellipse(
        np.zeros(query.pixels.shape, np.float32),
        (centre, rng.uniform(16, 50, 2), rng.uniform(0, 180)),
        1,
        -1,
    )
    white = np.percentile(query.pixels[tuple(brain.round().astype(int).T[::-1])], 80)
    filling = white * rng.choice([rng.uniform(0.15, 0.55), rng.uniform(1.3, 1.8)]) + rng.normal(
        0, 4, mask.shape
    )
    return (query.pixels + cv2.GaussianBlur(mask, (0, 0), 1.5) * (filling - query.pixels)).astype(
        np.float32
    )


if __name__ == "__main__":
    options = corpus.arguments(__doc__)
    healthy = list(corpus.queries(corpus.members(options.manifest, options.split, "healthy")))
    report(
        "healthy",
        slices=len(healthy),
        specificity=100 * np.mean([not is_flagged(q.pixels) for q in healthy]),
    )
    report(
        "inserted lesions",
        slices=len(healthy),
        sensitivity=100 * np.mean([is_flagged(with_lesion(q)) for q in healthy]),
    )
    for member in corpus.members(options.manifest, options.split, "lesion"):
        ill, well = STROKES[member.patient]
        stack = member.stack("axial")
        flags = [
            [is_flagged(corpus.cut(member, stack, k).pixels) for k in numbers]
            for numbers in (ill, [k for r in well for k in r])
        ]
        report(
            member.name,
            with_lesion=len(flags[0]),
            sensitivity=100 * np.mean(flags[0]),
            without=len(flags[1]),
            specificity=100 - 100 * np.mean(flags[1]),
        )
