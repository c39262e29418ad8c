import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cbir.baselines.keypoints import peak_threshold
from cbir.localisation.belief import Belief
from cbir.matching.ratio import ratio_counts
from cbir.matching.series import level_votes, moving_average, series

counts = st.lists(st.integers(0, 50), min_size=2, max_size=60).map(lambda c: np.array(c, float))


@given(counts)
def test_snr_is_standardised_and_a_constant_series_has_no_answer(votes):
    found = series(votes, np.arange(len(votes), dtype=float))
    if np.ptp(votes):
        assert_allclose(found.snr, (votes - votes.mean()) / votes.std())
        assert votes[found.best] == votes.max()
    else:
        assert found.best is None


@given(counts, st.sampled_from([(1, 3), (0.5, 6), (2, 1), (3, 1), (5, 0)]))
def test_the_moving_average_spans_7_mm_of_the_slices_that_exist(votes, spacing_and_reach):
    spacing, reach = spacing_and_reach
    expected = [votes[max(i - reach, 0) : i + reach + 1].mean() for i in range(len(votes))]
    assert_allclose(moving_average(votes, spacing * np.arange(len(votes)), 7), expected)


@given(st.integers(7, 32))
def test_a_lone_spike_wins_its_plateau(spike):
    assert series(np.eye(40)[spike], np.arange(40.0), 7).best == spike


def test_slices_that_are_ruled_out_cannot_win():
    assert series(np.array([np.nan, np.nan, 1, 3, 2]), np.arange(5.0)).best == 3


@given(st.floats(10, 90), st.integers(0, 1000))
def test_votes_peak_at_the_level_that_most_matches_imply(level, seed):
    rng = np.random.default_rng(seed)
    implied = np.r_[rng.normal(level, 1, 200), rng.uniform(0, 100, 20)]
    assert abs(level_votes(implied, np.ones(220), np.arange(101.0)).argmax() - level) < 1


@given(st.floats(1, 12))
def test_without_votes_the_belief_is_the_pose_with_its_own_error(error_mm):
    belief = Belief.of(error_mm, np.array([-9.0, 9]), np.ones(2))
    assert (belief.offset_mm, belief.error_mm) == pytest.approx((0, error_mm), rel=0.1, abs=0.15)


@given(st.floats(2, 5), st.floats(15, 25))
def test_votes_narrow_a_belief_that_they_share_and_move_one_that_they_contradict(error_mm, away_mm):
    offsets = np.arange(-30.0, 31)
    agreed, doubted = (
        Belief.of(error_mm, offsets, 0.5 * np.exp(-(((offsets - peak) / 6) ** 2)))
        for peak in (0, away_mm)
    )
    assert agreed.error_mm < error_mm
    assert doubted.offset_mm == pytest.approx(away_mm, abs=3)
    assert doubted.at(offsets).sum() == pytest.approx(1, abs=0.02)


def test_a_longer_series_needs_a_higher_peak():
    assert peak_threshold(25) < peak_threshold(170) < np.sqrt(25)


@pytest.mark.parametrize(
    ("metric", "norm"), [("l1", cv2.NORM_L1), ("hamming", cv2.NORM_HAMMING), ("l2", cv2.NORM_L2)]
)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(0, 1000))
def test_counts_equal_the_brute_force_matcher(metric, norm, sizes, seed):
    rng = np.random.default_rng(seed)
    queries, stored = (rng.integers(0, 256, (n, 4), np.uint8) for n in (25, sum(sizes)))
    starts = np.cumsum([0, *sizes])
    expected = [
        sum(
            a.distance < 0.75 * b.distance
            for a, b in cv2.BFMatcher(norm).knnMatch(queries, part, 2)
        )
        if len(part) > 1
        else 0
        for part in np.split(stored, starts[1:-1])
    ]
    assert ratio_counts(queries, stored, starts, metric).tolist() == expected
