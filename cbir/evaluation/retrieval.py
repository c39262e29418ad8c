"""Retrieval: how well other patients' slices, or scans, are ranked for a query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cbir.api.hints import Hints
from cbir.api.parameters import SearchParameters
from cbir.api.search import Searcher
from cbir.archive.archive import Archive
from cbir.core.arrays import Bools, Floats
from cbir.core.images import Slice
from cbir.evaluation.cohort import Member
from cbir.evaluation.metrics import Ranking, with_interval
from cbir.evaluation.results import Columns, Record, groups
from cbir.evaluation.trial import Trial

LEVEL = "level"
SETTING = ("method", "preprocess", "plane", "relevant", "truth")


@dataclass(frozen=True, eq=False)
class Retrieval:
    """`entries` has each member's stack in the archive, and `people` whom each patient may be.

    By level, the items are all slices, ranked by their SNR. By a column, they are the scans,
    ranked as `search` ranks them.
    """

    trial: Trial
    archive: Archive
    entries: list[tuple[Member, int]]
    people: Mapping[str, frozenset[str]]
    relevant: str
    truth: str

    def __call__(self, member: Member) -> list[Record]:
        """Return a record for each query slice to which anything is relevant."""
        others = [
            (m, entry) for m, entry in self.entries if m.patient not in self.people[member.patient]
        ]
        if not others or (stack := member.stack(self.trial.plane)) is None:
            return []
        records: list[Record] = []
        for number, centre in member.queries(stack, self.trial.step_mm).items():
            image = replace(stack.slice(number), hemisphere="left" if centre[0] < 0 else "right")
            if self.relevant == LEVEL:
                scores, relevant = self._slices(image, centre, others)
            else:
                scores, relevant = self._scans(image, member, others)
            if relevant.any():
                ties = np.random.default_rng(number).random(len(scores))
                ranking = Ranking(relevant[np.lexsort((ties, -scores))])
                setting = {
                    "relevant": self.relevant,
                    "truth": self.truth,
                    "items": len(scores),
                    "nr": int(relevant.sum()),
                }
                result = ranking.measures() | {"curve": ranking.curve().tolist()}
                records.append(self.trial.record(member, number, centre) | setting | result)
        return records

    def _slices(
        self, image: Slice, centre: Floats, others: list[tuple[Member, int]]
    ) -> tuple[Floats, Bools]:
        features = self.trial.method.describe(image)
        scores = []
        relevant = []
        for other, entry in others:
            reference = self.archive.reference(entry)
            assert other.to_mni is not None
            to_position = np.linalg.inv(other.to_mni @ reference.grid.affine)[2]
            gaps_mm = np.abs(
                reference.grid.positions - to_position @ [*centre, 1]
            ) / np.linalg.norm(to_position[:3])
            scores.append(self.trial.method.vote(features, reference, image.hemisphere).series.snr)
            relevant.append(gaps_mm <= self.trial.tolerance_mm)
        return np.nan_to_num(np.concatenate(scores), nan=-np.inf), np.concatenate(relevant)

    def _scans(
        self, image: Slice, member: Member, others: list[tuple[Member, int]]
    ) -> tuple[Floats, Bools]:
        parameters = SearchParameters(
            top=len(self.archive.scans), every_scan=True, exhaustive=True, own_patient=True
        )
        hits = Searcher(self.archive, Hints(), parameters).search(image)
        scores = {hit.target.entry: hit.score for hit in hits}
        value = member.columns.get(self.relevant, "").casefold()
        relevant = [
            bool(value) and other.columns.get(self.relevant, "").casefold() == value
            for other, _ in others
        ]
        return np.array([scores.get(entry, -1) for _, entry in others]), np.array(relevant)


def summarise(columns: Columns, _tolerance_mm: float) -> dict[str, list[Record]]:
    """Return the table of means over queries."""

    def figures(part: Columns) -> Record:
        means = "items", "nr", "p_at_20", "p_at_50", "first_rank", "mean_rank", "normalised_rank"
        return (
            {"queries": len(part["nr"]), "patients": len(set(part["patient"]))}
            | with_interval("map", part["average_precision"], part["patient"])
            | with_interval("p_at_nr", part["p_at_nr"], part["patient"])
            | {name: float(part[name].mean()) for name in means}
        )

    return {"retrieval": [setting | figures(part) for setting, part in groups(columns, *SETTING)]}
