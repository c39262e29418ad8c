"""Training batches. Each is a pure function of the seed and the step, so a run can resume."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from cbir.core.arrays import Array
from cbir.core.geometry import AXES
from cbir.model.cells import CELLS
from cbir.training.cutting import cut, sample
from cbir.training.heads import FAR_MM, Head, atlas_depth
from cbir.training.synthesis import degrade, repaint
from cbir.training.textures import not_a_brain

MARGIN_MM = 4  # cells this near to the atlas's brain count as brain
TURNED_SHARE = 0.07
NOT_A_BRAIN_SHARE = 0.03
RARE_CONTRAST_BOOST = 0.25


class Batch(NamedTuple):
    """Canvases, and what the network should say of them."""

    canvas: Tensor  # (n, 1, 112, 112)
    tissue: Tensor  # (n, 1, 112, 112)
    place: Tensor  # (n, 3, 28, 28)
    brain: Tensor  # (n, 28, 28)
    across: Tensor  # (n, 3, 1, 1): 1 on the axis across the slice
    has_tissue: Tensor  # (n, 1, 1)


def batch(heads: Sequence[Head], size: int, seed: int, step: int) -> Batch:
    """Draw the batch of one step."""
    rng = np.random.default_rng([seed, step])
    counts = Counter(head.contrast for head in heads)
    odds = np.array([counts[head.contrast] for head in heads]) ** -RARE_CONTRAST_BOOST
    examples = [_example(heads[i], rng) for i in rng.choice(len(heads), size, p=odds / odds.sum())]
    parts = (np.stack(part, dtype=np.float32) for part in zip(*examples, strict=True))
    return Batch(*map(torch.from_numpy, parts))


def _example(head: Head, rng: np.random.Generator) -> tuple[Array, ...]:
    piece = repaint(cut(head, rng), rng, is_t1=head.contrast == "T1")
    image = piece.image.astype(np.float32)
    place = np.asarray(
        cv2.resize(piece.mni, (CELLS, CELLS), interpolation=cv2.INTER_AREA), np.float32
    )
    depth, affine = atlas_depth()
    brain = sample(depth[None], affine, place)[0] > FAR_MM - MARGIN_MM
    if piece.plane == "sagittal" and place[brain, 0].sum() < 0:
        place[..., 0] *= -1

    # A slice that is not upright must find no brain: that is how its true turn is picked out.
    draw = rng.random()
    if draw < TURNED_SHARE:
        turns = int(rng.integers(0 if piece.plane == "sagittal" else 1, 4))
        image = np.rot90(np.fliplr(image) if turns == 0 or rng.random() < 0.5 else image, turns)
    elif draw < TURNED_SHARE + NOT_A_BRAIN_SHARE:
        image = not_a_brain(rng, image)
    return (
        degrade(np.ascontiguousarray(image), rng)[None],
        piece.tissue[None].clip(0, 1.2),
        place.transpose(2, 0, 1),
        brain & (draw >= TURNED_SHARE + NOT_A_BRAIN_SHARE),
        np.eye(3)[AXES[piece.plane][2], :, None, None],
        np.full((1, 1), head.has_t1),
    )
