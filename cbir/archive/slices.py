"""The few values of every slice that each search needs, held in memory."""

import numpy as np

from cbir.baselines.tissue import SHARES
from cbir.core.arrays import Floats
from cbir_indexes.snapshot import Snapshot

_FAR = 1e5  # beyond any position, so that one sorted key holds the entry and the position


class SliceValues:
    """Columns of the table `slices`, with NaN where a slice has no value.

    `to_position` has, for each entry, the row that takes an atlas point to a position in it.
    """

    def __init__(self, snapshot: Snapshot, to_position: Floats, positions: Floats) -> None:
        names = "ventricles_cm2", *SHARES
        columns = snapshot.columns(
            f"SELECT entry, {', '.join(names)} FROM slices ORDER BY entry, slice"
        )
        self._values = {name: np.ma.filled(columns[name], np.nan) for name in names}
        self._starts = np.searchsorted(columns["entry"], np.arange(len(to_position) + 1))
        self._to_position = to_position
        self._keys = columns["entry"] * _FAR + positions

    def value(self, name: str, entry: int, number: int) -> float:
        """Return one value of one slice."""
        return float(self._values[name][self._starts[entry] + number])

    def shares(self, entry: int, number: int) -> dict[str, float]:
        """Return the share of each tissue class in a slice, if the method stores them."""
        shares = {name: self.value(name, entry, number) for name in SHARES}
        return {} if np.isnan(shares[SHARES[0]]) else shares

    def ventricles_at(self, atlas_point: Floats) -> Floats:
        """Return, for each entry, the size of the ventricles in its slice through a point."""
        keys = np.arange(len(self._to_position)) * _FAR + self._to_position @ [*atlas_point, 1]
        rows = np.searchsorted(self._keys, keys - 0.5).clip(self._starts[:-1], self._starts[1:] - 1)
        return np.asarray(np.nan_to_num(self._values["ventricles_cm2"][rows]))
