"""Three classes of intensity: fuzzy c-means on a histogram, started from a self-organising map."""

import numpy as np

from cbir.core.arrays import Floats

MAP_NODES = 9
MAP_WIDTHS = (3.0, 2.0, 1.2, 0.7, 0.4)  # of the neighbourhood, in nodes, round by round
ROUNDS = 25


def self_organising_map(histogram: Floats) -> Floats:
    """Return the nodes of a chain fitted to the values that a histogram counts, in order."""
    values = np.arange(len(histogram))
    chain = np.arange(MAP_NODES)
    lowest, highest = np.flatnonzero(histogram)[[0, -1]]
    nodes = np.linspace(lowest, highest, MAP_NODES)
    for width in MAP_WIDTHS:
        winners = np.abs(values[:, None] - nodes).argmin(1)
        pull = np.exp(-0.5 * ((chain[:, None] - winners) / width) ** 2) * histogram + 1e-12
        nodes = pull @ values / pull.sum(1)
    return np.sort(nodes)


def fuzzy_c_means(histogram: Floats) -> Floats:
    """Return the three centres, rising, with the usual fuzziness of 2."""
    values = np.arange(len(histogram))
    centres = self_organising_map(histogram)[[0, MAP_NODES // 2, -1]]
    for _ in range(ROUNDS):
        nearness = 1 / ((values - centres[:, None]) ** 2 + 1e-3)
        pull = (nearness / nearness.sum(0)) ** 2 * histogram
        centres = pull @ values / pull.sum(1)
    return np.sort(centres)
