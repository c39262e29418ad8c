import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from cbir.baselines.measures import Pair, bin_count, binned
from cbir.evaluation.metrics import RECALLS, Ranking, decisions, with_interval


def test_a_ranking_agrees_with_a_worked_example():
    ranking = Ranking(np.array([0, 1, 1, 0, 0, 1, 0, 0, 0, 0], bool))
    assert ranking.measures() == pytest.approx(
        {
            "p_at_20": 3 / 20,
            "p_at_50": 3 / 50,
            "p_at_nr": 2 / 3,
            "average_precision": (1 / 2 + 2 / 3 + 3 / 6) / 3,
            "first_rank": 2,
            "mean_rank": 11 / 3,
            "normalised_rank": (8 - 3) / 30,
        }
    )
    assert ranking.curve() == pytest.approx([2 / 3] * 7 + [0.5] * 4)
    assert Ranking(np.arange(9) < 4).measures()["normalised_rank"] == 0


@given(st.lists(st.booleans(), min_size=2, max_size=80).filter(any))
def test_a_ranking_agrees_with_scikit_learn(flags):
    ranking, scores = Ranking(np.array(flags)), -np.arange(len(flags))
    assert ranking.measures()["average_precision"] == pytest.approx(
        sklearn.average_precision_score(flags, scores)
    )
    precision, recall, _ = (values[:-1] for values in sklearn.precision_recall_curve(flags, scores))
    assert ranking.curve() == pytest.approx([precision[recall >= r - 1e-9].max() for r in RECALLS])


def test_decisions_agree_with_a_worked_example_and_scikit_learn():
    said, true = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [29, 1, 11, 8], axis=1).astype(bool)
    found = decisions(said, true)
    expected = [75.51, 72.50, 88.89, 96.67, 42.11, 11.11, 27.50, 6.53, 0.31, 81.63]
    assert list(found.values()) == pytest.approx(expected, abs=0.0051)
    assert (found["lr_positive"], found["lr_negative"]) == pytest.approx(
        sklearn.class_likelihood_ratios(true, said)
    )
    for name, score in (
        ("accuracy", sklearn.accuracy_score),
        ("sensitivity", sklearn.recall_score),
        ("ppv", sklearn.precision_score),
    ):
        assert found[name] == pytest.approx(100 * score(true, said))
    assert decisions(said, said)["lr_positive"] is None


def test_intervals_resample_patients_and_not_slices():
    values = np.repeat([0.0, 1, 1, 1], 500)
    by_patient = with_interval("a", values, np.repeat(list("wxyz"), 500))
    assert by_patient == {"a": 0.75, "a_low": 0.25, "a_high": 1}
    assert with_interval("a", values, ["one"] * 2000)["a_low"] is None


def pair_of(a, b, bins=4):
    a, b = (np.array(picture, np.uint8) for picture in (a, b))
    return Pair(a, b, np.ones(a.shape, bool), bins)


def test_measures_agree_with_a_worked_example():
    pair = pair_of([[0, 0], [200, 200]], [[0, 100], [200, 200]])
    expected = {
        "ssd": 1e4,
        "correlation": 3 / 11**0.5,
        "correlation-ratio": 9 / 11,
        "joint-entropy": 1.5,
        "mi": 1,
        "nmi": 2.5 / 1.5,
        "shuffle": 12.5,
    }
    assert {name: pair.measure(name) for name in expected} == pytest.approx(expected)


def test_information_agrees_with_scikit_learn_in_every_window():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 200, (30, 30))
    pair = pair_of(a, a + rng.integers(0, 56, a.shape), 16)

    def bits(rows, columns):
        return sklearn.mutual_info_score(
            *(binned(p[rows, columns], 16).ravel() for p in (pair.a, pair.b))
        ) / np.log(2)

    thirds = [slice(start, start + 10) for start in (0, 10, 20)]
    assert pair.measure("mi") == pytest.approx(bits(slice(None), slice(None)))
    assert pair.measure("windowed-mi") == pytest.approx(
        np.mean([bits(r, c) for r in thirds for c in thirds])
    )


def test_gauge_information_ignores_gain_and_local_histograms_ignore_small_shuffles():
    rng = np.random.default_rng(0)
    a, noise = rng.integers(0, 100, (2, 60, 60))
    assert pair_of(a, a + noise // 4).measure("gauge-mi") == pytest.approx(
        pair_of(a, 2 * (a + noise // 4)).measure("gauge-mi"), rel=0.01
    )
    assert pair_of(a, noise).measure("gauge-mi") < 0.2
    assert pair_of(a, np.roll(a, 1, 0)).measure("local-histogram") < 0.01 * pair_of(
        a, a + 150
    ).measure("local-histogram")


def test_bin_rules():
    assert bin_count("sturges", np.tile(np.arange(256, dtype=np.uint8), 4)) in (11, 12)
    assert bin_count("32", np.zeros(5, np.uint8)) == 32
