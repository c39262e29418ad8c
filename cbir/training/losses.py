"""What the network is trained to get right, one term for each group of its channels."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, conv2d, smooth_l1_loss

from cbir.features.cells import BRAIN, CELL_PIXELS, DOUBT, LOOK, PATCHES, PLACE
from cbir.training.examples import Batch

WEIGHTS = {"across_mm": 1.0, "along_mm": 0.6, "look": 8.0, "brain": 8.0, "doubt": 0.5}


def losses(cells: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Return each term of `WEIGHTS`, unweighted, for the network's answer to a batch."""
    # Every slice counts about the same, however little brain it shows.
    share = batch.brain / (batch.brain.sum((1, 2), keepdim=True) + 15)
    share = share / share.sum().clamp(min=1e-6)
    error_mm = smooth_l1_loss(cells[:, PLACE], batch.place, reduction="none")
    across_mm = (error_mm * batch.across).sum(1)
    patches = torch.from_numpy(PATCHES[:, None]).to(cells.device)
    look = conv2d(batch.tissue, patches, stride=CELL_PIXELS, padding=CELL_PIXELS // 2)
    look_error = smooth_l1_loss(cells[:, LOOK], look, reduction="none", beta=0.1).mean(1)
    doubt = cells[:, DOUBT].clamp(-2, 5)
    per_cell = {
        "across_mm": across_mm,
        "along_mm": (error_mm.sum(1) - across_mm) / 2,
        "look": look_error * batch.has_tissue,
        "doubt": doubt + (across_mm.detach() + 0.5) * torch.exp(-doubt),  # Laplace likelihood
    }
    terms = {name: (term * share).sum() for name, term in per_cell.items()}
    return terms | {"brain": binary_cross_entropy_with_logits(cells[:, BRAIN], batch.brain)}
