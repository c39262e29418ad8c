"""What the three experiments share: one method in one plane, applied to scan after scan."""

from dataclasses import dataclass
from typing import Any

from cbir.archive.ingest import Ingest
from cbir.archive.settings import model_of
from cbir.core.arrays import Floats
from cbir.core.geometry import AXES
from cbir.core.images import Volume
from cbir.core.options import Plane
from cbir.evaluation.cohort import Member
from cbir.matching.method import Method, traits
from cbir.matching.reference import Reference


@dataclass(frozen=True, eq=False)
class Trial:
    """A cell of the grid. `step_mm` is the distance between query slices."""

    method: Method
    plane: Plane
    step_mm: float
    tolerance_mm: float

    def describe(self, volume: Volume, to_atlas: Floats | None = None) -> Reference:
        """Describe a volume just as an index would, and keep it in memory."""
        prepared = Ingest(model_of(self.method), self.method, (self.plane,), to_atlas=to_atlas)(
            volume
        )
        (stack,) = prepared.stacks
        return stack.reference(traits(self.method).vectors, prepared.to_atlas)

    def record(self, member: Member, number: int, centre: Floats) -> dict[str, Any]:
        """Return the columns that say which query a result is of."""
        return {
            "method": self.method.name,
            "preprocess": self.method.preprocess or "none",
            "plane": self.plane,
            "scan": member.name,
            "patient": member.patient,
            "scan_group": member.group,
            "slice": number,
            "level_mm": float(centre[AXES[self.plane][2]]),
        }
