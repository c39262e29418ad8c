"""Robustness: degraded slices of a scan against that same scan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cbir.core.arrays import Grey
from cbir.core.geometry import about, upright_axes
from cbir.core.resampling import View, rotation
from cbir.evaluation.cohort import Member
from cbir.evaluation.metrics import with_interval
from cbir.evaluation.results import Columns, Record, groups
from cbir.evaluation.trial import Trial

TURN_DEG, ENLARGEMENT, NOISE_LEVELS = 5, 1.05, (10, 20, 30)
LEVEL_BAND_MM = 20
SETTING = ("method", "preprocess", "plane")


def degradations(pixels: Grey, seed: int) -> Iterator[tuple[str, Grey]]:
    """Yield an upright picture under each of the survey's degradations."""
    view, size = View.of(pixels), pixels.shape[::-1]
    middle = (view.size - 1) / 2
    yield "rotation", view.warped(about(rotation(-TURN_DEG), middle, middle), size).pixels
    yield "enlargement", view.warped(about(np.eye(2) / ENLARGEMENT, middle, middle), size).pixels
    noise = np.random.default_rng(seed).standard_normal(pixels.shape)
    for level in NOISE_LEVELS:
        yield f"noise {level}", np.rint(pixels + level * noise).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Robustness:
    """R is the unsmoothed SNR at a slice's own place when degraded, over that when it is not."""

    trial: Trial

    def __call__(self, member: Member) -> list[Record]:
        """Return a record for each query slice and degradation."""
        if (stack := member.stack(self.trial.plane)) is None:
            return []
        method = self.trial.method
        reference = self.trial.describe(stack.volume)
        records: list[Record] = []
        for number, centre in member.queries(stack, self.trial.step_mm).items():
            original = stack.slice(number)
            upright = View.upright(original)
            base = replace(original, pixel_mm=np.ones(2), axes=upright_axes(self.trial.plane))
            images = {
                name: replace(base, pixels=pixels)
                for name, pixels in degradations(upright.pixels, number)
            }
            snrs = {}
            for name, image in ({"identity": original} | images).items():
                features = method.describe(image)
                series = method.vote(
                    features, reference, "left" if centre[0] < 0 else "right"
                ).series.raw_snr
                snrs[name] = float(np.nan_to_num(series[number]))
                ratio = snrs[name] / snrs["identity"] if snrs["identity"] > 0 else 0.0
                result = {
                    "snr": snrs[name],
                    "r": ratio,
                    "keypoints": len(features.points),
                    "series": series.tolist(),
                }
                records.append(
                    self.trial.record(member, number, centre) | {"degradation": name} | result
                )
        return records


def summarise(columns: Columns, _tolerance_mm: float) -> dict[str, list[Record]]:
    """Return the tables: for each degradation, and for each band of levels."""

    def figures(part: Columns) -> Record:
        counts = {"queries": len(part["r"]), "patients": len(set(part["patient"]))}
        means = {
            "mean_snr": float(part["snr"].mean()),
            "keypoints": float(part["keypoints"].mean()),
        }
        return counts | with_interval("r", part["r"], part["patient"]) | means

    banded = columns | {"band_mm": LEVEL_BAND_MM * np.rint(columns["level_mm"] / LEVEL_BAND_MM) + 0}
    by_level = [s | figures(c) for s, c in groups(banded, *SETTING, "degradation", "band_mm")]
    return {
        "robustness": [s | figures(c) for s, c in groups(columns, *SETTING, "degradation")],
        "by level": sorted(
            by_level, key=lambda row: [row[key] for key in (*SETTING, "degradation", "band_mm")]
        ),
    }
