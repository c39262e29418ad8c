"""`train`, and what decides its result. Imports torch only when it is called."""

import os
from dataclasses import dataclass
from pathlib import Path

from cbir.core.errors import UsageError, needs_extra
from cbir.core.options import TRAINING_BATCH, TRAINING_STEPS
from cbir.core.progress import Progress, silent
from cbir.io.readers import PathLike


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the weights. A checkpoint resumes only under the same recipe."""

    manifest: str
    split: str
    steps: int
    batch_size: int
    seed: int
    start_from: str | None


def train(
    manifest: PathLike,
    output: PathLike,
    *,
    split: str = "train",
    steps: int = TRAINING_STEPS,
    batch_size: int = TRAINING_BATCH,
    seed: int = 0,
    start_from: PathLike | None = None,
    progress: Progress = silent,
) -> dict[str, float]:
    """Train the dense descriptor on a manifest of registered scans, and return the last losses.

    The defaults are those of the weights that ship. `start_from` names weights to adapt. A run
    that is cut off resumes from its checkpoint when it is called again.
    """
    if steps < 1 or batch_size < 2 or seed < 0:
        raise UsageError("training needs at least 1 step, 2 slices in a batch, and a seed from 0")
    with needs_extra("train", "training"):
        from cbir.training.trainer import run

    start = None if start_from is None else os.fspath(start_from)
    return run(
        Recipe(os.fspath(manifest), split, steps, batch_size, seed, start), Path(output), progress
    )
