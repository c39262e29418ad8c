"""Retrieval: how well `search` ranks other patients' scans for a query."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from cbir.api.hints import Hints
from cbir.api.hits import Hit
from cbir.api.search import Searcher
from cbir.archive.archive import Archive
from cbir.core.arrays import Bools, Floats
from cbir.core.images import Slice
from cbir.core.parameters import SearchParameters, filled
from cbir.evaluation.cohort import Member
from cbir.evaluation.lesions import overlap
from cbir.evaluation.metrics import Ranking, paired_test, with_interval
from cbir.evaluation.results import Columns, Record, groups, once
from cbir.evaluation.trial import Trial
from cbir.retrieval.query import QuerySlice

LEVEL, MASK, CHANCE = "level", "mask", "chance"
SETTING = ("method", "preprocess", "plane", "relevant", "truth")
LEAST_OVERLAP = 0.25  # the Dice from which two lesions are in one place


@dataclass(frozen=True, eq=False)
class Retrieval:
    """`entries` has each member's stack in the archive, and `people` whom each patient may be.

    With `marked`, each query comes with its own mask.
    """

    trial: Trial
    archive: Archive
    entries: list[tuple[Member, int]]
    people: Mapping[str, frozenset[str]]
    relevant: str
    truth: str
    scope: str
    marked: bool

    def __call__(self, member: Member) -> list[Record]:
        """Return a record for each query to which anything is relevant, and one for chance."""
        others = [(m, e) for m, e in self.entries if m.patient not in self.people[member.patient]]
        if not others:
            return []
        by_scan = None if self.relevant == LEVEL else self._relevant_scans(member, others)
        asked = {"top": len(self.entries), "scope": self.scope, "like": [], "unlike": []}
        asked |= dict.fromkeys(("every_scan", "exhaustive", "own_patient"), True)
        searcher = Searcher(self.archive, Hints(), filled(SearchParameters, asked))
        records: list[Record] = []
        for number, image, centre, mask in self._queries(member):
            rng = np.random.default_rng([number, int(member.fingerprint[:8], 16)])
            query = QuerySlice.located(self.archive, image, mask if self.marked else None, None)
            hits = {hit.target.entry: hit for hit in searcher.search([query])}
            for method, found in ((self.trial.method.name, hits), (CHANCE, {})):
                scores = [found[entry].score if entry in found else -1 for _, entry in others]
                order = np.lexsort((rng.random(len(others)), np.negative(scores)))
                if by_scan is None:
                    relevant = self._by_level([others[k] for k in order], found, centre, rng)
                else:
                    relevant = by_scan[order]
                if relevant.any():
                    ranking = Ranking(relevant)
                    about = {"method": method, "relevant": self.relevant, "truth": self.truth}
                    about |= {"items": len(relevant), "nr": int(relevant.sum())}  # type: ignore[dict-item]
                    result = ranking.measures() | {"curve": ranking.curve().tolist()}
                    records.append(self.trial.record(member, number, centre) | about | result)
        return records

    def _queries(self, member: Member) -> Iterator[tuple[int, Slice, Floats, Bools | None]]:
        """Yield slices with their true centres and masks. If masks count, only slices with one."""
        needs_mask = self.marked or self.relevant == MASK
        for number, image, centre, mask in member.slices(self.trial.plane, self.trial.step_mm):
            if not needs_mask or (mask is not None and mask.any()):
                side = None if member.is_picture else "left" if centre[0] < 0 else "right"
                yield number, replace(image, hemisphere=side), centre, mask  # type: ignore[arg-type]

    def _relevant_scans(self, member: Member, others: list[tuple[Member, int]]) -> Bools:
        if self.relevant == MASK:
            return np.array([overlap(member.lesion, m.lesion) >= LEAST_OVERLAP for m, _ in others])
        value = member.columns.get(self.relevant, "").casefold()
        values = np.array([m.columns.get(self.relevant, "").casefold() for m, _ in others])
        return np.asarray((values == value) & bool(value))

    def _by_level(
        self,
        ranked: list[tuple[Member, int]],
        hits: Mapping[int, Hit],
        centre: Floats,
        rng: np.random.Generator,
    ) -> Bools:
        """Flag the hits that are at the level, and then, at random, all the slices not returned.

        A scan that reaches the level has one relevant slice: its hit, or else one of the rest.
        """
        right, missed, rest = [], 0, 0
        for other, entry in ranked:
            grid = self.archive.stacks.grid(entry)
            assert other.to_mni is not None
            row = np.linalg.inv(other.to_mni @ grid.affine)[2]
            gaps_mm = np.abs(grid.positions - row @ [*centre, 1]) / np.linalg.norm(row[:3])
            is_near = gaps_mm <= self.trial.tolerance_mm
            right.append(is_near[hits[entry].slice if entry in hits else rng.integers(len(grid))])
            missed += is_near.any() and not right[-1]
            rest += len(grid) - 1
        return np.concatenate([right, rng.permutation(rest) < missed])


def summarise(columns: Columns, _tolerance_mm: float) -> dict[str, list[Record]]:
    """Return the table of means over queries, and that of the differences between methods."""

    def figures(part: Columns) -> Record:
        means = "items", "nr", "p_at_20", "p_at_50", "first_rank", "mean_rank", "normalised_rank"
        return (
            {"queries": len(part["nr"]), "patients": len(set(part["patient"]))}
            | with_interval("map", part["average_precision"], part["patient"])
            | with_interval("p_at_nr", part["p_at_nr"], part["patient"])
            | {name: float(part[name].mean()) for name in means}
        )

    columns = once(columns, CHANCE, *SETTING[2:], "scan", "slice")
    return {
        "retrieval": [setting | figures(part) for setting, part in groups(columns, *SETTING)],
        "paired": [
            setting | _difference(*pair)
            for setting, part in groups(columns, "plane")
            for pair in combinations(groups(part, "method", "preprocess"), 2)
        ],
    }


def _difference(*both: tuple[dict[str, str], Columns]) -> Record:
    """Compare two methods on the queries that both have."""
    first, second = (
        dict(
            zip(
                zip(c["patient"], c["scan"], c["slice"], strict=True),
                c["average_precision"],
                strict=True,
            )
        )
        for _, c in both
    )
    shared = [query for query in first if query in second]
    gains, patients = np.array([first[q] - second[q] for q in shared]), [q[0] for q in shared]
    names = (" ".join(setting.values()).removesuffix(" none") for setting, _ in both)
    about = dict(zip(("method", "against"), names, strict=True))
    return about | with_interval("map_gain", gains, patients) | {"p": paired_test(gains, patients)}
