"""What the network is trained to get right."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from cbir.model.cells import ANATOMY, BRAIN, COORDINATES, LOG_SCALE
from cbir.training.coordinates.examples import Batch
from cbir.training.coordinates.network import Network, anatomy_of

WEIGHTS = {"across_mm": 1.0, "along_mm": 0.6, "anatomy": 8.0, "brain": 8.0, "log_scale": 0.5}
WEIGHTS |= {"pixels": 1.0, "folds": 4.0}
UNREGISTERED_WEIGHT = 0.4  # of a slice whose coordinates are only the last Model's


def of_coordinates(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Return the coordinate network's terms, unweighted."""
    cells, _ = network.coordinates(batch.canvas)
    # Every slice counts about the same, however little brain it shows.
    share = batch.brain / (batch.brain.sum((1, 2), keepdim=True) + 15)
    share = share * (UNREGISTERED_WEIGHT + (1 - UNREGISTERED_WEIGHT) * batch.is_registered)
    share = share / share.sum().clamp(min=1e-6)
    error_mm = smooth_l1_loss(cells[:, COORDINATES], batch.coordinates, reduction="none")
    across_mm = (error_mm * batch.across).sum(1)
    anatomy = anatomy_of(batch.tissue)
    anatomy_error = smooth_l1_loss(cells[:, ANATOMY], anatomy, reduction="none", beta=0.1).mean(1)
    log_scale = cells[:, LOG_SCALE].clamp(-2, 5)
    laplace = log_scale + (across_mm.detach() + 0.5) * torch.exp(-log_scale)
    per_cell = {
        "across_mm": across_mm,
        "along_mm": (error_mm.sum(1) - across_mm) / 2,
        "anatomy": anatomy_error * batch.has_tissue,
        "log_scale": laplace * batch.is_registered,
    }
    terms = {name: (term * share).sum() for name, term in per_cell.items()}
    return terms | {"brain": binary_cross_entropy_with_logits(cells[:, BRAIN], batch.brain)}


def of_synthesis(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Return the T1 synthesis's terms, unweighted. The coordinate network is left as it is."""
    with torch.no_grad():
        cells, features = network.coordinates(batch.canvas)
    error = network.synthesis(batch.canvas, cells, features) - batch.tissue
    counted = batch.has_tissue * batch.brain.amax((1, 2), keepdim=True)
    folds = anatomy_of(error)[:, 1:].abs().mean(1) * batch.brain
    return {
        "pixels": 4 * (error[:, 0].abs() * counted).mean(),
        "folds": 4 * (folds * counted).mean(),
    }
