"""Metrics of rankings and of yes-or-no decisions, and their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbir.core.arrays import Array, Bools, Floats

RECALLS = np.linspace(0, 1, 11)
RESAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Ranking:
    """Whether each item of a list, best first, is relevant. At least one must be."""

    relevant: Bools

    @property
    def ranks(self) -> Array:
        """The ranks of the relevant items, from 0."""
        return np.flatnonzero(self.relevant)

    @property
    def precisions(self) -> Floats:
        """The precision at each relevant item."""
        return np.asarray(np.arange(1, len(self.ranks) + 1) / (self.ranks + 1))

    def precision_at(self, count: int) -> float:
        """Return the share of the first `count` places that hold a relevant item."""
        return float(self.relevant[:count].sum() / count)

    def curve(self) -> Floats:
        """Return the best precision at or beyond each of `RECALLS`."""
        best = np.maximum.accumulate(self.precisions[::-1])[::-1]
        return np.asarray(best[(np.ceil(RECALLS * len(best) - 1e-9).astype(int) - 1).clip(0)])

    def measures(self) -> dict[str, float]:
        """Return every measure. The first and the mean rank count from 1, as people do."""
        ranks, count = self.ranks, len(self.ranks)
        return {
            "p_at_20": self.precision_at(20),
            "p_at_50": self.precision_at(50),
            "p_at_nr": self.precision_at(count),
            "average_precision": float(self.precisions.mean()),
            "first_rank": float(ranks[0] + 1),
            "mean_rank": float(ranks.mean() + 1),
            "normalised_rank": float(
                (ranks.sum() - count * (count - 1) / 2) / (len(self.relevant) * count)
            ),
        }


def decisions(said: Bools, true: Bools) -> dict[str, float | None]:
    """Return the statistics of a yes-or-no decision: None where one would divide by zero.

    The likelihood ratios are ratios; the rest are percentages.
    """
    tp, fp, fn, tn = (int((a & b).sum()) for a in (said, ~said) for b in (true, ~true))

    def ratio(part: float, whole: float, scale: float = 100) -> float | None:
        return scale * part / whole if whole else None

    return {
        "accuracy": ratio(tp + tn, len(said)),
        "sensitivity": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "ppv": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "fpr": ratio(fp, fp + tn),
        "fnr": ratio(fn, fn + tp),
        "lr_positive": ratio(tp * (fp + tn), fp * (tp + fn), 1),
        "lr_negative": ratio(fn * (fp + tn), tn * (tp + fn), 1),
        "prevalence": ratio(tp + fn, len(said)),
    }


def paired_test(differences: Array, patients: Sequence[str]) -> float:
    """Return the two-sided p that two methods do equally well, by swapping them within patients."""
    totals = np.bincount(np.unique(patients, return_inverse=True)[1], differences)
    swaps = np.random.default_rng(0).choice([-1, 1], (RESAMPLES, len(totals)))
    as_large = np.count_nonzero(np.abs(swaps @ totals) >= abs(totals.sum()) - 1e-12)
    return float((as_large + 1) / (RESAMPLES + 1))


def with_interval(
    name: str, values: Array, patients: Sequence[str] | Array
) -> dict[str, float | None]:
    """Return a mean and its 95% interval, resampling patients: their slices are not independent."""
    _, patient = np.unique(patients, return_inverse=True)
    totals = np.bincount(patient, values)
    counts = np.bincount(patient)
    low = high = None
    if len(counts) > 1:
        drawn = np.random.default_rng(0).multinomial(
            len(counts), np.full(len(counts), 1 / len(counts)), RESAMPLES
        )
        low, high = np.percentile(drawn @ totals / (drawn @ counts), [2.5, 97.5]).tolist()
    return {name: float(np.mean(values)), f"{name}_low": low, f"{name}_high": high}
