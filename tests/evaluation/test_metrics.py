import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as oracle

from ascgpu.evaluation.comparison import paired
from ascgpu.evaluation.metrics import Trials, binomial_interval, calibration_error, summary
from tests.helpers import SMALL_DEMO, command, read_csv


@pytest.mark.parametrize("seed", range(4))
def test_figures_equal_scikit_learns(seed):
    rng, pooled = np.random.default_rng(seed), seed % 2
    truth, folds = rng.choice(3, 300, p=[0.6, 0.3, 0.1]), rng.integers(3, size=300)
    folds[(truth == 2) & (folds == 0)] += pooled
    chances = rng.dirichlet([1, 1, 1], 300)
    predicted = np.where(rng.random(300) < 0.5, truth, chances.argmax(1))
    found = summary(Trials(truth, folds, np.arange(300)), predicted, chances, ("a", "b", "c"))
    parts = [folds >= 0] if pooled else [folds == fold for fold in range(3)]
    expected = np.mean(
        [oracle.balanced_accuracy_score(truth[own], predicted[own]) for own in parts]
    )
    assert found["accuracy"] == pytest.approx(100 * expected)
    assert found["confusion"] == oracle.confusion_matrix(truth, predicted).tolist()
    assert found["log_loss"] == pytest.approx(oracle.log_loss(truth, chances))


def test_the_binomial_interval_is_the_challenges():
    assert np.round(binomial_interval(100 * 989 / 1620, 1620), 1).tolist() == [58.7, 63.4]


def test_calibration_error_weighs_each_bins_gap():
    confidence, right = np.array([0.95] * 6 + [0.55] * 4), np.array([1, 1, 1, 0, 0, 0, 1, 1, 1, 1])
    assert calibration_error(confidence, right) == pytest.approx(0.6 * 0.45 + 0.4 * 0.45)


def test_the_bootstrap_widens_when_clips_of_a_recording_are_alike():
    truth, right = np.arange(900) // 450, np.repeat(np.random.default_rng(0).random(100) < 0.7, 9)
    predicted, chances = np.where(right, truth, 1 - truth), np.full((900, 2), 0.5)
    apart, alike = (
        summary(Trials(truth, 0 * truth, np.arange(900) // size), predicted, chances, ("a", "b"))[
            "intervals"
        ]
        for size in (1, 9)
    )
    assert np.ptp(apart["bootstrap"]) == pytest.approx(np.ptp(apart["binomial"]), rel=0.1)
    assert np.ptp(alike["bootstrap"]) == pytest.approx(3 * np.ptp(apart["bootstrap"]), rel=0.15)


def test_a_few_recordings_without_a_mistake_are_no_certainty():
    truth = np.arange(60) // 30
    found = summary(
        Trials(truth, 0 * truth, np.arange(60) // 10), truth, np.eye(2)[truth], ("a", "b")
    )
    assert found["intervals"]["bootstrap"] == pytest.approx(
        100 * np.array(binomtest(6, 6).proportion_ci())
    )


def test_the_paired_test_is_mcnemars_on_lone_clips_and_counts_a_recording_once():
    truth, first, second = np.arange(390) % 2, np.ones(390, bool), np.ones(390, bool)
    first[:20], second[40:52] = False, False
    found = paired(Trials(truth, 0 * truth, np.arange(390)), first, second)
    assert found.difference == pytest.approx(100 * 8 / 390)
    assert found.p_value == pytest.approx(binomtest(20, 32).pvalue, abs=0.015)
    assert found.interval[0] < 0 < found.difference < found.interval[1]
    assert paired(Trials(truth, 0 * truth, np.arange(390) // 20), first, first | True).p_value == 1


def test_two_runs_are_compared_from_their_folders(train, tones):
    poor, first = train(*SMALL_DEMO, "system=svm", "features=short_term"), train.out
    good, second = train(*SMALL_DEMO, "system=ensemble"), train.out
    assert (
        f"B - A: {good['accuracy'] - poor['accuracy']:+.1f}"
        in command("compare", first, second).ok().out
    )
    rows = read_csv(second / "predictions.csv")
    assert 100 * np.mean([r["label"] == r["predicted"] for r in rows]) == pytest.approx(
        good["accuracy"]
    )
    train.on_folder(tones)
    command("compare", first, train.out).fails("same clips")
