"""`train`, and what decides its result. Imports torch only when it is called."""

import os
from dataclasses import dataclass
from pathlib import Path

from cbir.errors import UsageError, needs_extra
from cbir.io.readers import PathLike
from cbir.options import TRAINING_BATCH, TRAINING_STEPS
from cbir.progress import Progress, silent

STEPS_TO_A_PAINTER_STEP = 9


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the weights. A checkpoint resumes only under the same recipe."""

    manifest: str
    split: str
    steps: int
    painter_steps: int
    batch_size: int
    seed: int
    start_from: str | None


def train(
    manifest: PathLike,
    output: PathLike,
    *,
    split: str = "train",
    steps: int = TRAINING_STEPS,
    painter_steps: int | None = None,
    batch_size: int = TRAINING_BATCH,
    seed: int = 0,
    start_from: PathLike | None = None,
    progress: Progress = silent,
) -> dict[str, float]:
    """Train the dense descriptor on a manifest of registered scans, and return the last losses.

    The part that places learns for `steps`, and then the part that paints for `painter_steps`, by
    default a ninth as many. `start_from` names weights to adapt. A run that is cut off resumes from
    its checkpoint when it is called again.
    """
    if painter_steps is None:
        painter_steps = steps // STEPS_TO_A_PAINTER_STEP
    if steps < 1 or batch_size < 2 or min(seed, painter_steps) < 0:
        raise UsageError("training needs 1 step or more, 2 slices in a batch, and nothing negative")
    with needs_extra("train", "training"):
        from cbir.training.trainer import run

    start = None if start_from is None else os.fspath(start_from)
    recipe = Recipe(os.fspath(manifest), split, steps, painter_steps, batch_size, seed, start)
    return run(recipe, Path(output), progress)
