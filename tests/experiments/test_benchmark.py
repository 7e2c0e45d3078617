"""That the benchmark runs and reports. Speeds are never asserted."""

import json

import torch

from experiments.benchmark import features, solvers
from experiments.benchmark.inputs import Inputs
from experiments.benchmark.timing import each_peer
from tests.helpers import python


def test_a_quick_run_gives_a_table_json_and_a_plot(tmp_path):
    suites = "svm", "cqcc", "short_term", "files", "baseline", "fusion"
    finished = python(
        "-m", "experiments.benchmark", "cpu", "--quick", "--output", tmp_path, "--only", *suites
    ).ok()
    rows = json.loads((tmp_path / "benchmark.json").read_bytes())["rows"]
    assert (
        len({row["task"] for row in rows}) == len(suites) + 1
    )  # the ensemble is timed with the baseline
    assert all(row["ratio"] > 0 for row in rows[:-1])
    assert "synthetic" in finished.out
    assert "CQCC" in (tmp_path / "benchmark.svg").read_text()


def test_a_peer_that_is_absent_is_reported_as_missing():
    assert each_peer({"gone": lambda: __import__("no_such_peer"), "here": lambda: 1.0}) == {
        "gone": "missing",
        "here": 1.0,
    }


def test_rows_over_a_whole_fold(tmp_path):
    """What the GPU's rows do, here on the CPU."""
    inputs = Inputs(torch.device("cpu"), tmp_path, None, 0.001)
    assert solvers._em_row(inputs, inputs.fold, 2, "").peers["scikit-learn"] > 0
    assert "inertia" in solvers._kmeans_row(inputs, inputs.fold, range(2, 4), 2, "").quality
    assert (
        features._row(inputs, "", features.Mfcc(), 3000, 1, {"own": features._torchaudio}).ratio > 0
    )
