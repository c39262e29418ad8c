"""What the network is trained to get right."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from cbir.model.cells import ANATOMY, BRAIN, COORDINATES, LOG_SCALE
from cbir.training.examples import Batch
from cbir.training.network import Network, anatomy_of

WEIGHTS = {"across_mm": 1.0, "along_mm": 0.6, "look": 8.0, "brain": 8.0, "doubt": 0.5}
WEIGHTS |= {"pixels": 1.0, "folds": 4.0}


def placing(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Return the placer's terms, unweighted."""
    cells, _ = network.placer(batch.canvas)
    # Every slice counts about the same, however little brain it shows.
    share = batch.brain / (batch.brain.sum((1, 2), keepdim=True) + 15)
    share = share / share.sum().clamp(min=1e-6)
    error_mm = smooth_l1_loss(cells[:, COORDINATES], batch.place, reduction="none")
    across_mm = (error_mm * batch.across).sum(1)
    look = anatomy_of(batch.tissue)
    look_error = smooth_l1_loss(cells[:, ANATOMY], look, reduction="none", beta=0.1).mean(1)
    doubt = cells[:, LOG_SCALE].clamp(-2, 5)
    per_cell = {
        "across_mm": across_mm,
        "along_mm": (error_mm.sum(1) - across_mm) / 2,
        "look": look_error * batch.has_tissue,
        "doubt": doubt + (across_mm.detach() + 0.5) * torch.exp(-doubt),  # Laplace likelihood
    }
    terms = {name: (term * share).sum() for name, term in per_cell.items()}
    return terms | {"brain": binary_cross_entropy_with_logits(cells[:, BRAIN], batch.brain)}


def painting(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Return the painter's terms, unweighted. The placer is left as it is."""
    with torch.no_grad():
        cells, features = network.placer(batch.canvas)
    error = network.painter(batch.canvas, cells, features) - batch.tissue
    counted = batch.has_tissue * batch.brain.amax((1, 2), keepdim=True)
    folds = anatomy_of(error)[:, 1:].abs().mean(1) * batch.brain
    return {
        "pixels": 4 * (error[:, 0].abs() * counted).mean(),
        "folds": 4 * (folds * counted).mean(),
    }
