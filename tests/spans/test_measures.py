from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ascgpu.data.corpus import Clip
from ascgpu.evaluation.detection import Trial, detections
from ascgpu.evaluation.runs import joined, runs_of, union
from ascgpu.evaluation.thresholds import Thresholds
from ascgpu.survey.totals import Event
from experiments.calls import counts_of, f1_of


def as_runs(rows):
    """Of (label, start, end) and perhaps a score."""
    return np.sort(
        runs_of(*np.array(rows, float).reshape(len(rows), -1).T), order=["label", "start"]
    )


def trial(calls, found, judged=((0, 36),)):
    file = Clip(Path("a.wav"), "a.wav", length=36)
    return Trial(file, 0, 0, 36, np.array(judged, float), as_runs(calls), as_runs(found))


def figures(*trials, classes=2):
    counts = np.array([one.counts(one.runs, classes) for one in trials])
    return detections(counts, np.arange(len(trials)))


def test_a_worked_example():
    calls = [(0, 1, 2), (0, 4, 4.2), (0, 4.3, 4.5), (1, 1.5, 3)]
    found = [(0, 1.1, 2.1), (0, 4, 4.5), (0, 10.2, 10.7), (0, 20.1, 20.9), (1, 2.9, 3)]
    first, second, both = figures(trial(calls, found, [(0, 20), (22, 36)]))
    # The event at 4 s can take only one of its two spans, and that at 20 s is not judged.
    assert (first.labelled, first.found) == (3, 3)
    assert (first.event_precision, first.event_recall) == pytest.approx((200 / 3, 200 / 3))
    assert (first.segment_precision, first.segment_recall) == (50, 100)
    assert first.time_ratio == pytest.approx(2 / 1.4)
    assert first.false_alarms_an_hour == pytest.approx(3600 / 34)
    assert first.false_seconds_an_hour == pytest.approx(0.5 * 3600 / 34)
    assert (second.event_f1, second.false_alarms_an_hour) == (0, 0)  # too brief, but on a call
    assert (both.event_f1, both.false_alarms_an_hour) == (50, first.false_alarms_an_hour)


@pytest.mark.parametrize("seed", range(8))
def test_the_measures_equal_those_on_a_grid_of_milliseconds(seed):
    rng, trials, expected = np.random.default_rng(seed), [], Counter()

    def spans(label, count):
        edges = np.sort(rng.choice(9000, 2 * count, replace=False)).reshape(-1, 2) * 0.004
        return [(label, start, end) for start, end in edges.round(3).tolist()]

    for _ in range(3):
        calls, found = ([*spans(0, 25), *spans(1, 8)] for _ in range(2))
        ((_, *unknown),) = spans(0, 1)
        known = union(np.array([(0, unknown[0]), (unknown[1], 36), *(c[1:] for c in calls)]))
        trials.append(trial(calls, found, known))
        truth = [(start, end, str(label)) for label, start, end in calls] + [(*unknown, "unknown")]
        expected += counts_of(truth, [Event(a, b, str(label), 1) for label, a, b in found], 36)
    overall = figures(*trials)[-1]
    assert [overall.segment_f1, overall.event_f1] == pytest.approx(f1_of(expected))
    assert overall.time_ratio == pytest.approx(expected["found"] / expected["labelled"])
    assert overall.intervals["event_f1"][0] <= overall.event_f1 <= overall.intervals["event_f1"][1]


def test_touching_runs_of_a_class_are_one_with_their_highest_score():
    runs = as_runs([(0, 0, 1, 0.2), (0, 1, 2, 0.7), (0, 2.5, 3, 0.4), (1, 2, 2.5, 0.9)])
    assert joined(runs).tolist() == [(0, 0, 2, 0.7), (0, 2.5, 3, 0.4), (1, 2, 2.5, 0.9)]


def test_thresholds_balance_the_time_and_probabilities_come_true():
    rng, trials = np.random.default_rng(0), []
    for _ in range(60):
        scores = rng.uniform(0.1, 1, 36)
        found = [(0, start, start + 0.5, score) for start, score in enumerate(scores)]
        calls = [run[:3] for run in found if rng.random() < run[3] ** 3]
        trials.append(trial(calls, found))
    thresholds = Thresholds.of(trials, 2, by_detector=True)
    runs = np.concatenate([one.runs for one in trials])
    assert thresholds.passes(runs).sum() == sum(len(one.calls) for one in trials)
    assert thresholds.least[1] == 0.5  # of a class that nothing tells of
    is_right = np.concatenate([one.matched(one.runs) for one in trials])
    probabilities = thresholds.probabilities(runs)
    for some in probabilities < 0.2, probabilities > 0.6:
        assert probabilities[some].mean() == pytest.approx(is_right[some].mean(), abs=0.05)


@pytest.mark.parametrize(("right", "least"), [(0, 0.7), (1, 0.5), (2, 0.3), (3, 0.3)])
def test_a_balance_of_false_alarms_and_misses_is_not_trusted(right, least):
    """Three runs are as long as the three calls, whichever of them are right."""
    found = [(0, start, start + 0.5, 0.3) for start in range(3)]
    calls = [(0, start, start + 0.5) for start in (*range(right), *range(10, 13 - right))]
    faint = (0, 20, 20.5, 0.15)
    assert Thresholds.of([trial(calls, [*found, faint])], 1, True).least[0] == pytest.approx(least)


@pytest.mark.parametrize(("false_alarms", "least"), [(2, 0.5), (3, 0.8)])
def test_a_threshold_for_windows_rises_only_against_several_false_alarms(false_alarms, least):
    calls = [(0, start, start + 0.5) for start in range(10)]
    found = [(*call, 0.99) for call in calls]
    found += [(0, 20 + n, 20.5 + n, 0.8) for n in range(false_alarms)]
    thresholds = Thresholds.of([trial(calls, found)], 1, by_detector=False)
    assert thresholds.least[0] == pytest.approx(least, abs=1e-4)
