"""The default method: a learned descriptor every 8 mm, which knows its place in the brain."""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
import onnxruntime

from cbir.core.arrays import Floats
from cbir.core.brain import in_brain
from cbir.core.errors import InputError, UsageError, reading
from cbir.core.geometry import AXES, homogeneous, nearest_rotation, plane_of
from cbir.core.images import Slice
from cbir.core.options import Hemisphere
from cbir.core.resampling import View
from cbir.data import WEIGHTS
from cbir.localisation import votes as dense
from cbir.matching.method import Features, Method, Placement, Votes
from cbir.matching.pose import fit_affine
from cbir.matching.reference import Reference
from cbir.model import cells, confidence
from cbir.model.canvas import Hypothesis, Resampler
from cbir.model.confidence import Evidence
from cbir_indexes.flat import Kind

MIN_CELLS = 5
SURE = 0.9  # no further reading is tried after one this good
SURE_UPRIGHT = 0.6  # the same, when a header has settled the turn
PROMISING = 0.01  # a reading this good is worth correcting
# What the network takes in its stride: in log scale, in radians, and off centre.
SLACK_SCALE, SLACK_TURN, SLACK_MM = 0.1, 0.15, 18
_MIDDLE = np.array([cells.CANVAS_PIXELS / 2] * 2 + [1])
_CENTRES = homogeneous(cells.CELL_CENTRES)


class Dense:
    """Runs the network on ONNX Runtime, one thread to a slice."""

    name: ClassVar[str] = "dense"
    kind: Kind = "bytes"

    def __init__(self, preprocess: str = "", weights: bytes | None = None) -> None:
        if preprocess.lower() not in ("", "none"):
            raise UsageError("the method dense takes no preprocessing: choose another --method")
        self.preprocess = ""
        self.weights: bytes | None = WEIGHTS.read_bytes() if weights is None else weights

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ("", self.weights)

    @cached_property
    def session(self) -> Any:
        """The network, loaded on first use."""
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        with reading("the weights"):
            session = onnxruntime.InferenceSession(self.weights, options, ["CPUExecutionProvider"])
        if [output.name for output in session.get_outputs()] != ["cells"]:
            raise InputError("the weights", "were not made by `cbir train`")
        return session

    def describe(self, image: Slice) -> Features:
        """Try readings of the slice, likeliest first, until one is sure; keep the best."""
        best = self.best_reading(image)
        if best and _plausibility(best) > confidence.LOCATED_ABOVE:
            return best
        nothing = np.zeros((0, cells.ANATOMY.stop), np.uint8)
        return Features(image, image.plane or "axial", np.zeros((0, 2)), nothing)

    def best_reading(self, image: Slice) -> Features | None:
        """Return the features under the best reading, however poor that is."""
        resampler, best = Resampler(image), None
        for guess in resampler.readings():
            best = max(best, self._read_and_correct(image, resampler, guess), key=_merit)
            if _plausibility(best) > (SURE if image.axes is None else SURE_UPRIGHT):
                break
        return best

    def _read_and_correct(
        self, image: Slice, resampler: Resampler, guess: Hypothesis
    ) -> Features | None:
        """Read again if the first pose shows that the slice was drawn well out of place."""
        canvas = resampler.draw(guess)
        found = self.read(image, canvas, guess)
        if not found or not found.placement or _plausibility(found) < PROMISING:
            return found
        better, centre = _corrected(guess, found.placement.pose)
        off_centre_mm = np.abs((canvas.to_original[:2] @ _MIDDLE - centre) * guess.pixel_mm).max()
        if not _differ(guess, better):
            if off_centre_mm < SLACK_MM:
                return found
            better = guess
        again = self.read(image, resampler.draw(better, centre), better)
        return again if _plausibility(again) > _plausibility(found) - 0.1 else found

    def vote(self, query: Features, reference: Reference, hemisphere: Hemisphere | None) -> Votes:
        """Fit a pose to the matches, and let each vote for the level that it implies."""
        return dense.vote(query, reference, hemisphere)

    def read(self, image: Slice, canvas: View, guess: Hypothesis) -> Features | None:
        """Run the network once, and fit a pose to the places that it states."""
        pixels = canvas.pixels[None, None] * np.float32(1 / 255)
        answer = self.session.run(None, {"canvas": pixels})[0].reshape(cells.CHANNELS, -1)
        points = _CENTRES @ canvas.to_original[:2].T
        in_picture = ((points > -0.5) & (points < image.size - 0.5)).all(1)
        is_brain = (answer[cells.BRAIN] > 0) & in_picture
        if (count := np.count_nonzero(is_brain)) < MIN_CELLS:
            return None
        chosen = answer[:, is_brain].T
        trust = np.exp(-2 * chosen[:, cells.LOG_SCALE].clip(-2, 5), dtype=float)
        fit = fit_affine(cells.CELL_CENTRES[is_brain], chosen[:, cells.COORDINATES], trust)
        plane = plane_of(fit.matrix)
        stretch = np.linalg.svd(fit.matrix[:, :2], compute_uv=False) / cells.PIXEL_MM
        is_ruled_out = image.plane not in (None, plane) or (guess.mirrored and plane != "sagittal")
        if is_ruled_out or stretch[1] < 0.2:
            return None
        expected = in_brain(fit.matrix @ _CENTRES.T) & in_picture
        evidence = Evidence(
            log_cells=np.log(count),
            doubt=float(chosen[:, cells.LOG_SCALE].mean()),
            log_spread=np.log(fit.spread_mm + 0.5),
            misfit=1 - 2 * np.count_nonzero(expected & is_brain) / (expected.sum() + count),
        )
        pose = fit.matrix @ np.linalg.inv(canvas.to_original)
        placement = Placement(pose, trust, evidence)
        return Features(image, plane, points[is_brain], cells.encode(chosen), placement)


@cache
def shipped() -> Dense:
    """Return the method with the weights that ship."""
    return Dense()


def placer(method: Method) -> Dense:
    """Return what places whole volumes in the atlas on behalf of a method."""
    return method if isinstance(method, Dense) else shipped()


def _plausibility(features: Features | None) -> float:
    return features.placement.plausibility if features and features.placement else -1


def _merit(features: Features | None) -> float:
    placement = features and features.placement
    return placement.plausibility + placement.chance if placement else -1


def _corrected(guess: Hypothesis, pose: Floats) -> tuple[Hypothesis, Floats]:
    """Return the reading and the centre that a pose found under `guess` says would be right."""
    along = list(AXES[plane_of(pose)][:2])
    to_upright = -pose[along, :2] / guess.pixel_mm
    scale = np.sqrt(abs(np.linalg.det(to_upright))) / cells.HEAD_SCALE
    centre = np.linalg.solve(pose[along, :2], np.array([0, -15, 0])[along] - pose[along, 2])
    return replace(
        guess, pixel_mm=guess.pixel_mm * scale, turn=nearest_rotation(to_upright)
    ), centre


def _differ(first: Hypothesis, second: Hypothesis) -> bool:
    rescaling = abs(np.log(second.pixel_mm[0] / first.pixel_mm[0]))
    return bool(rescaling > SLACK_SCALE or np.abs(first.turn - second.turn).max() > SLACK_TURN)
