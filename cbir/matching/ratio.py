"""The survey's count: how many descriptors pass the ratio test within each reference slice."""

from itertools import pairwise
from typing import Literal

import cv2
import faiss
import numpy as np

from cbir.core.arrays import Array, Ints

Metric = Literal["l1", "l2", "hamming"]

RATIO = 0.75


def two_nearest(queries: Array, candidates: Array, metric: Metric) -> tuple[Array, Ints]:
    """Return the (n, 2) distances to each query's two nearest candidates, and their rows.

    The search is exact, by whichever library is fastest for the metric.
    """
    if metric == "hamming":
        distances, rows = faiss.knn_hamming(queries, candidates, 2)
    elif metric == "l1":
        kind = cv2.CV_32S if queries.dtype == np.uint8 else cv2.CV_32F
        distances, rows = cv2.batchDistance(queries, candidates, kind, normType=cv2.NORM_L1, K=2)
    else:
        squares, rows = faiss.knn(queries.astype(np.float32), candidates.astype(np.float32), 2)
        distances = np.sqrt(squares.clip(0))
    return distances, rows


def ratio_counts(queries: Array, stored: Array, starts: Ints, metric: Metric) -> Ints:
    """Count the passes in each slice, whose descriptors are `stored[starts[k] : starts[k + 1]]`."""
    counts = np.zeros(len(starts) - 1, np.int64)
    for number, (start, end) in enumerate(pairwise(starts)):
        if len(queries) and end - start >= 2:
            distances, _ = two_nearest(queries, stored[start:end], metric)
            counts[number] = np.count_nonzero(distances[:, 0] < RATIO * distances[:, 1])
    return counts
