import json
import subprocess
import sys
import time

import numpy as np
import pytest
from filelock import FileLock

import ascgpu
from ascgpu.evaluation import crossval
from tests.helpers import ROOT, environment, outcome

FILES = "results.json", "predictions.csv", "model.safetensors", "report.html"


def start(data, cache, out, **options):
    line = [
        sys.executable,
        "-m",
        "ascgpu.train",
        "data=folder",
        f"data.path={data}",
        "+clusters=auto_db",
    ]
    line += ["device=cpu", f"cache_dir={cache}", f"output_dir={out}"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, cwd=ROOT, env=environment(), **pipes, **options)


def finished(process, out):
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0
    results = outcome(json.loads((out / "results.json").read_bytes()))
    return (
        results,
        (out / "predictions.csv").read_bytes(),
        ascgpu.load(out).model.mixtures.means.tolist(),
    )


def test_a_run_killed_at_twenty_moments_ends_like_an_undisturbed_one(scenes, tmp_path):
    process = start(scenes, tmp_path / "calm cache", tmp_path / "calm")
    process.stderr.readline()  # the imports are over, and the work begins
    began = time.perf_counter()
    expected = finished(process, tmp_path / "calm")
    # Each restart has less left to do, so the kills must come early to come at all.
    for moment in np.random.default_rng(0).uniform(0, 0.2, 20) * (time.perf_counter() - began):
        process = start(scenes, tmp_path / "cache", tmp_path / "out")
        process.stderr.readline()
        time.sleep(moment)
        process.kill()
        assert "Error" not in process.communicate()[1]
    assert (
        finished(start(scenes, tmp_path / "cache", tmp_path / "out"), tmp_path / "out") == expected
    )


def test_parallel_runs_share_a_cold_cache(scenes, tmp_path):
    processes = {out: start(scenes, tmp_path / "cache", tmp_path / out) for out in "ab"}
    first, second = (finished(process, tmp_path / out) for out, process in processes.items())
    assert first == second


def test_finished_folds_are_not_trained_again(train, tones, monkeypatch):
    expected, names, train_fold = train.on_folder(tones), [], crossval.train_fold

    def interrupted_once(system, task, fold):
        names.append(fold.name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return train_fold(system, task, fold)

    monkeypatch.setattr(crossval, "train_fold", interrupted_once)
    train.folder_run(tones).fails("Interrupted")
    assert outcome(train.on_folder(tones)) == outcome(expected)
    assert names == ["1", "2", "3", "3", "4", "5"]


def test_results_are_never_overwritten_silently(train, tones):
    train.on_folder(tones)
    out = train.out
    before, there = [(out / name).read_bytes() for name in FILES], f"output_dir={out}"
    assert "already finished" in train.folder_run(tones, there).ok().err
    train.folder_run(tones, there, "seed=1").fails("another run", "overwrite=true")
    with FileLock(out / ".lock"):
        train.folder_run(tones, there, "overwrite=true").fails("Another run is writing")
    (tones / "low/0.wav").unlink()
    train.folder_run(tones, there).fails("another run")
    train.folder_run(tones, there, "overwrite=true").fails("Too few clips")
    assert [(out / name).read_bytes() for name in FILES] == before
    train.folder_run(tones, there, "overwrite=true", "final=false", "data.folds=2").ok()
    assert not (out / "model.safetensors").exists()


@pytest.mark.parametrize("limit", [1000, 100_000], ids=["in the cache", "in the results"])
def test_a_full_disk_is_a_clear_error_and_leaves_no_partial_file(scenes, tmp_path, limit):
    resource = pytest.importorskip("resource")
    process = start(
        scenes,
        tmp_path / "cache",
        tmp_path / "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "disk is full" in message
    assert "Traceback" not in message
    assert not [*tmp_path.rglob("*.part"), *tmp_path.rglob("results.json")]
