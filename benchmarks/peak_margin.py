"""Choose the margin by which a count method's peak must pass chance to be confident."""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

import cbir
import corpus
from cbir.baselines import keypoints


def counts(options) -> None:
    """Find how high a count method's peak must be, over references of three lengths."""
    reference, *others = corpus.members(options.manifest, options.split, "healthy")
    asked = list(corpus.queries(others, step_mm=32))
    margins = []
    errors = []
    image = nib.load(corpus.path(reference))
    axis = cbir.read(image).axis("axial")
    for method, step in (
        ("orb", 1),
        ("akaze", 1),
        ("akaze", 2),
        ("gftt", 2),
        ("gftt", 4),
        ("brisk", 4),
    ):
        with tempfile.TemporaryDirectory() as folder:
            index = cbir.Index(Path(folder), method=method)
            index.add(
                image.slicer[(slice(None),) * axis + (slice(None, None, step),)], planes="axial"
            )
            grid = index.archive.stacks.grid(0)
            for query, stack in zip(
                asked, cbir.locate_all([q.pixels for q in asked], index), strict=True
            ):
                if (found := stack.locations[0]).slice is not None:
                    expected = grid.position_of(np.append(query.centre, 1), reference.to_mni)
                    margins.append(
                        found.snr * keypoints.PEAK_MARGIN / keypoints.peak_threshold(len(grid))
                    )
                    errors.append(abs(found.slice - expected) * grid.spacing_mm)
    margins, errors = np.array(margins), np.array(errors)
    for margin in (0, 0.8, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6):
        sure = margins > margin
        corpus.report(
            f"PEAK_MARGIN {margin}",
            confident=sure.mean(),
            confident_over_10mm=np.mean(sure & (errors > 10)),
        )


if __name__ == "__main__":
    counts(corpus.arguments(__doc__, split="valid"))
