"""The training loop: stage after stage, with a checkpoint from which a run resumes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from cbir.core.errors import InputError, reading, saving
from cbir.core.progress import Progress

CHECKPOINT_STEPS = 100
WARMUP_STEPS = 50
DECAY_SHARE = 0.7  # of a stage, over which the rates fall to zero
MAX_GRADIENT = 5.0


@dataclass(frozen=True, eq=False)
class Stage:
    """A part of a network that learns alone.

    Attributes:
        name: For the progress bar and the checkpoint.
        network: All that takes part, and is saved.
        part: What learns.
        steps: Each also seeds its batch.
        draw: Makes the batch of a step, a named tuple of tensors.
        losses: Returns the unweighted terms of a batch.
        weights: Of each term.
        optimisers: Each with its highest learning rate.
    """

    name: str
    network: torch.nn.Module
    part: torch.nn.Module
    steps: range
    draw: Callable[[int], Any]
    losses: Callable[[Any], dict[str, torch.Tensor]]
    weights: Mapping[str, float]
    optimisers: Sequence[tuple[torch.optim.Optimizer, float]]


@dataclass
class Run:
    """The stages of one recipe. `means` has the running mean of each loss."""

    checkpoint: Path
    recipe: dict[str, object]
    progress: Progress
    means: dict[str, float] = field(default_factory=dict)
    _stages: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.checkpoint.exists():
            with reading(self.checkpoint):
                saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
                if saved["stages"] and saved["recipe"] != self.recipe:
                    cause = f"is of another run, {saved['recipe']}: delete it to start anew"
                    raise InputError(self.checkpoint, cause)
                self._stages, self.means = saved["stages"], saved["means"]
        self._save()  # fails now if the folder cannot be written

    def train(self, stage: Stage) -> None:
        """Do the steps of a stage that are not done yet."""
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        stage.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        parts: list[Any] = [stage.network, *(optimiser for optimiser, _ in stage.optimisers)]
        done, states = self._stages.get(stage.name, (0, []))
        for part, state in zip(parts, states, strict=False):
            part.load_state_dict(state)
        batches = _batches(stage.draw, stage.steps[done:], device)
        for number, batch in enumerate(
            self.progress(batches, len(stage.steps) - done, stage.name), done
        ):
            terms = _learn(stage, number, type(batch)(*(part.to(device) for part in batch)))
            self.means |= {
                n: 0.98 * self.means.get(n, term) + 0.02 * term for n, term in terms.items()
            }
            if (number + 1) % CHECKPOINT_STEPS == 0 or number + 1 == len(stage.steps):
                self._stages[stage.name] = number + 1, [part.state_dict() for part in parts]
                self._save()
        stage.network.cpu().eval()

    def _save(self) -> None:
        draft = self.checkpoint.with_name(f".{self.checkpoint.name}")
        with saving(draft), draft.open("wb") as file:
            torch.save({"recipe": self.recipe, "stages": self._stages, "means": self.means}, file)
        draft.replace(self.checkpoint)


def _learn(stage: Stage, done: int, batch: Any) -> dict[str, float]:
    stage.network.eval().zero_grad()
    stage.part.train()
    terms = stage.losses(batch)
    torch.stack([stage.weights[name] * term for name, term in terms.items()]).sum().backward()  # type: ignore[no-untyped-call]
    torch.nn.utils.clip_grad_norm_(stage.part.parameters(), MAX_GRADIENT)
    decayed = max(1 - (1 - done / len(stage.steps)) / DECAY_SHARE, 0)
    for optimiser, rate in stage.optimisers:
        optimiser.param_groups[0]["lr"] = rate * min((done + 1) / WARMUP_STEPS, 1 - decayed**0.5)
        optimiser.step()
    return {name: term.item() for name, term in terms.items()}


def _batches(draw: Any, steps: range, device: torch.device) -> Iterable[Any]:
    """Draw batches in other processes, if there are cores to spare: a GPU wants all there are."""
    threads = torch.get_num_threads()
    workers = threads if device.type == "cuda" else int(threads > 1)
    return DataLoader(steps, batch_size=None, collate_fn=draw, num_workers=workers)  # type: ignore[arg-type]
