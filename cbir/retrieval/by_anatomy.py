"""Ranking by the person's own folds, which finds their other scans in any contrast."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cbir.archive import schema
from cbir.archive.archive import Archive
from cbir.core.arrays import Bools, Floats
from cbir.core.atlas_grid import SIDE, AtlasGrid
from cbir.core.geometry import about
from cbir.core.parameters import SearchParameters
from cbir.core.resampling import View
from cbir.model import coarse
from cbir.model.appearance import Appearance, VoteMap
from cbir.model.appearance_cells import PIXEL_MM, WIDTH
from cbir.model.appearance_cells import SIDE as CANVAS_SIDE
from cbir.model.correlation import Correlation, Probe, correlate, probes_of
from cbir.retrieval.candidates import Candidates
from cbir.retrieval.query import QuerySlice
from cbir.retrieval.scorer import Explanation, Match

ZOOMS = 0.96, 1.04  # near the top of the brain, a pose mistakes level for size
PROMISING = 0.4  # the share of a stranger's limit from which those are worth trying
MAP_STEP = 4  # pixels of the atlas grid to a cell of a map
_GRID_PIXELS = np.indices((SIDE, SIDE), float)[::-1].reshape(2, -1).T


class ByAnatomy:
    """The score is the residual correlation, moved from [-1, 1] to [0, 1]."""

    needs_pose: ClassVar[bool] = True

    def __init__(
        self, query: QuerySlice, candidates: Candidates, parameters: SearchParameters
    ) -> None:
        assert query.atlas_pose is not None
        self._query, self._candidates, self._archive = query, candidates, candidates.archive
        model, features = query.archive.model, query.features
        self.alike_above, self.weight = (1 + model.calibration.stranger_slice) / 2, 0.0
        if len(features.points):
            probe = Probe.of(model, query.atlas_pose, features.points, features.descriptors)
            if (pixels := query.voting_pixels) is not None:
                drawn = View.of(pixels * np.uint8(255)).drawn(probe.grid.to_slice, SIDE)
                probe = probe.within(drawn / np.float32(255))
            self._probes, self.weight = (probe, probe.mirrored), float(probe.weights.sum())

    def guesses(self, count: int) -> Floats:
        """Tally the coarse codes of each tile, in FAISS's inverted lists."""
        allowed = self._candidates.in_plane(self._query.plane)
        found = [coarse_correlations(probe, self._archive, allowed) for probe in self._probes]
        return np.asarray(np.max(found, 0))

    def matches(self, entries: Sequence[int]) -> list[Match]:
        """Let the descriptors of a thin slab of each stack vote."""
        found = ((entry, self._best(entry)) for entry in entries)
        sure = self._query.confident
        return [Match(e, c[0].slice, (1 + float(c[0].value)) / 2, sure) for e, c in found if c]

    def explain(self, entry: int, number: int) -> Explanation | None:
        """The votes lie where the stored descriptors do."""
        if not (best := self._best(entry)):
            return None
        (found, is_mirrored), count = best, SIDE // MAP_STEP
        columns, rows = found.points
        cells = np.histogram2d(rows, columns, count, [(0, SIDE)] * 2, weights=found.votes)[0]
        to_grid = about(MAP_STEP * np.eye(2), np.full(2, -0.5), np.full(2, -0.5))
        pose = self._archive.reference(entry).atlas_pose(number)
        assert pose is not None
        ours = cells[:, ::-1] if is_mirrored and self._query.plane != "sagittal" else cells
        return Explanation(
            VoteMap(ours, self._probes[0].grid.to_slice @ to_grid),
            VoteMap(cells, AtlasGrid.of(pose).to_slice @ to_grid),
        )

    def _best(self, entry: int) -> tuple[Correlation, bool] | None:
        stacks, reference = self._archive.stacks, self._archive.reference(entry)
        if stacks.planes[entry] != self._query.plane or not len(reference.ids):
            return None
        is_sided = self._query.side_known and stacks.side_known[entry]
        found = []
        for probe in self._probes[: 1 if is_sided else 2]:
            tried = [plain := correlate(probe, reference)]
            if plain and plain.value > PROMISING * probe.model.calibration.stranger_slice:
                tried += [correlate(probe, reference, zoom) for zoom in ZOOMS]
            admitted = (c for c in tried if c and self._candidates.admits(entry, c.slice))
            found += [(correlation, probe is self._probes[1]) for correlation in admitted]
        return max(found, key=lambda pair: pair[0].value, default=None)


def ordinary_probes(archive: Archive, entry: int) -> list[Probe]:
    """Return probes of a stack that leave out what is unusual: two people may share a lesion."""
    reference, probes = archive.reference(entry), []
    described, stored = (archive.read(entry, n) for n in (schema.DESCRIBED, schema.APPEARANCE))
    for number, probe in probes_of(archive.model, reference).items():
        if described is not None and stored is not None:
            nearest = stored.reshape(len(described), -1, WIDTH)[
                np.abs(described[:, 0] - number).argmin()
            ]
            seen = Appearance(
                nearest, AtlasGrid.of(probe.grid.pose, CANVAS_SIDE, PIXEL_MM).to_slice
            )
            probe = probe.within(1 - seen.weights_near(_GRID_PIXELS).reshape(SIDE, SIDE))
        probes.append(probe)
    return probes


def coarse_correlations(probe: Probe, archive: Archive, allowed: Bools) -> Floats:
    """Estimate the residual correlation of every entry, up to a scale; 0 for those not allowed."""
    codes, lists, weights = coarse.of_query(probe.grid, probe.tissue - probe.mean, probe.weights)
    votes = archive.snapshot.tally(schema.TILES, codes, lists, weights, coarse.RADIUS, allowed)
    return np.asarray(votes / (weights.sum() + 1e-6))
