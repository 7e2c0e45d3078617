import numpy as np
import pytest
from scipy.stats import binomtest, t
from sklearn.metrics import precision_recall_fscore_support

from ascgpu.evaluation.metrics import Trials, interval, summary


def figures(truth, groups, predicted, classes="ab"):
    probabilities = np.full((len(truth), len(classes)), 1 / len(classes))
    return summary(Trials(truth, 0 * truth, groups), predicted, probabilities, tuple(classes))


def intervals(truth, groups, right):
    return figures(truth, groups, np.where(right, truth, 1 - truth))["intervals"]


@pytest.mark.parametrize("groups", [2, 3, 10, 1000])
def test_draws_of_few_groups_are_widened_to_students_interval(groups):
    half = t.ppf(0.975, groups - 1) * np.sqrt(groups / (groups - 1))
    draws = np.linspace(-1, 1, 1001) * 1.96 / 0.95
    assert interval(draws, groups) == pytest.approx([-half, half], rel=1e-3)


def test_two_groups_that_happen_to_agree_are_no_certainty():
    clips = np.arange(160)
    right = clips % 80 >= np.where(clips < 80, 13, 10)  # 83.8 and 87.5
    low, high = intervals(clips % 2, clips // 80, right)["bootstrap"]
    assert low < 85.6 - t.ppf(0.975, 1) * 1.87
    assert high > 99
    assert intervals(clips % 2, 0 * clips, right)["bootstrap"] == [0, 100]


def test_five_rare_clips_that_are_all_missed_might_be_half_right():
    truth = (np.arange(205) >= 200).astype(int)
    bounds, most = intervals(truth, np.arange(205), truth == 0), binomtest(0, 5).proportion_ci()[1]
    assert bounds["recall"]["b"] == pytest.approx([0, 100 * most])
    assert bounds["bootstrap"] == pytest.approx([50, 50 + 50 * most], abs=1.5)


@pytest.mark.parametrize("groups", [2, 4])
def test_the_interval_covers_the_truth_with_few_groups(groups):
    rng, clips, covered = np.random.default_rng(groups), np.arange(20 * groups), 0
    for _ in range(40):
        right = rng.random(len(clips)) < rng.beta(4, 1, groups)[clips // 20]
        low, high = intervals(clips % 2, clips // 20, right)["bootstrap"]
        covered += low <= 80 <= high
    assert covered >= 36


def test_precision_and_f1_equal_scikit_learns_with_absent_and_unpredicted_classes():
    rng = np.random.default_rng(0)
    truth, predicted = rng.choice([0, 1, 3], 60), rng.choice([0, 2, 3], 60)
    result = figures(truth, np.arange(60), predicted, "abcde")
    precision, _, f1, _ = precision_recall_fscore_support(
        truth, predicted, average=None, zero_division=0
    )
    assert result["precision"] == pytest.approx(dict(zip("abcd", 100 * precision, strict=True)))
    assert result["f1"] == pytest.approx(dict(zip("abcd", 100 * f1, strict=True)))
    assert list(result["recall"]) == ["a", "b", "d"]
