"""The training loop."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from cbir.core.errors import InputError, reading, saving
from cbir.core.progress import Progress, silent
from cbir.io.manifest import read_manifest
from cbir.training.examples import Batch, batch
from cbir.training.heads import Head, prepare
from cbir.training.losses import WEIGHTS, painting, placing
from cbir.training.network import Network, export, load
from cbir.training.optimiser import Muon
from cbir.training.recipe import Recipe

CHECKPOINT_STEPS = 100
PLACER_STEPS_TO_PAINTER = 9
WARMUP_STEPS = 50
LEARNING_RATES = (0.016, 0.003)  # of Muon and of Adam
DECAY_SHARE = 0.7  # of the run, over which the rates fall to zero


class Stage(NamedTuple):
    """A part of the network, the steps in which it alone learns, and what it learns from."""

    part: torch.nn.Module
    steps: range
    losses: Callable[[Network, Batch], dict[str, torch.Tensor]]
    optimisers: list[torch.optim.Optimizer]


def run(recipe: Recipe, output: Path, progress: Progress = silent) -> dict[str, float]:
    """Train the placer and then the painter, write the weights, and return the last losses."""
    scans = read_manifest(Path(recipe.manifest), recipe.split)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(recipe.seed)
    network = load(Path(recipe.start_from)) if recipe.start_from else Network()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    last = recipe.steps + recipe.steps // PLACER_STEPS_TO_PAINTER
    stages = [
        Stage(network.placer, range(recipe.steps), placing, _optimisers(network.placer)),
        Stage(network.painter, range(recipe.steps, last), painting, _optimisers(network.painter)),
    ]
    parts: list[Any] = [network, *(optimiser for stage in stages for optimiser in stage.optimisers)]

    checkpoint = output.with_name(f"{output.name}.checkpoint")
    first, means = _resume(checkpoint, recipe, parts) if checkpoint.exists() else (0, {})
    _save(checkpoint, recipe, parts, first, means)  # fails now if the folder cannot be written
    heads = list(progress(prepare(scans), len(scans), "Reading scans"))
    steps = range(first, last)
    batches = _batches(heads, recipe, steps, device)
    for step, drawn in progress(zip(steps, batches, strict=True), len(steps), "Training"):
        stage = next(stage for stage in stages if step in stage.steps)
        terms = _learn(network, stage, step, Batch(*(part.to(device) for part in drawn)))
        means |= {name: 0.98 * means.get(name, term) + 0.02 * term for name, term in terms.items()}
        if (step + 1) % CHECKPOINT_STEPS == 0:
            _save(checkpoint, recipe, parts, step + 1, means)
    with saving(output):
        export(network.cpu(), output)
    checkpoint.unlink()
    return means


def _learn(network: Network, stage: Stage, step: int, examples: Batch) -> dict[str, float]:
    network.eval().zero_grad()
    stage.part.train()
    terms = stage.losses(network, examples)
    torch.autograd.backward([WEIGHTS[name] * term for name, term in terms.items()])
    done = stage.steps.index(step)
    decayed = max(1 - (1 - done / len(stage.steps)) / DECAY_SHARE, 0)
    pace = min((done + 1) / WARMUP_STEPS, 1 - decayed**0.5)
    for optimiser, rate in zip(stage.optimisers, LEARNING_RATES, strict=True):
        optimiser.param_groups[0]["lr"] = rate * pace
        optimiser.step()
    return {name: term.item() for name, term in terms.items()}


def _batches(heads: list[Head], recipe: Recipe, steps: range, on: torch.device) -> Iterable[Batch]:
    """Draw batches in other processes: one keeps up with a CPU, and a GPU wants all there are."""
    draw: Any = partial(batch, heads, recipe.batch_size, recipe.seed)
    workers = torch.get_num_threads() if on.type == "cuda" else 1
    return DataLoader(steps, batch_size=None, collate_fn=draw, num_workers=workers)  # type: ignore[arg-type]


def _optimisers(part: torch.nn.Module) -> list[torch.optim.Optimizer]:
    hidden = list[torch.Tensor]()
    other = list[torch.Tensor]()
    for name, weight in part.named_parameters():
        (hidden if weight.ndim == 4 and "head" not in name else other).append(weight)
    return [Muon(hidden, 0, weight_decay=0.04), torch.optim.Adam(other, 0, (0.9, 0.98), fused=True)]


def _save(path: Path, recipe: Recipe, parts: list[Any], step: int, means: dict[str, float]) -> None:
    states = [part.state_dict() for part in parts]
    draft = path.with_suffix(".draft")
    with saving(draft), draft.open("wb") as file:
        torch.save({"recipe": asdict(recipe), "states": states, "step": step, "means": means}, file)
    draft.replace(path)


def _resume(path: Path, recipe: Recipe, parts: list[Any]) -> tuple[int, dict[str, float]]:
    with reading(path):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["step"] == 0:
            return 0, {}
        if saved["recipe"] != asdict(recipe):
            raise InputError(path, f"is of another run, {saved['recipe']}: delete it to start anew")
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)
        return saved["step"], saved["means"]
