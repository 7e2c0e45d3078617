import errno
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from filelock import FileLock

import ascgpu
from ascgpu.core import files
from ascgpu.evaluation import crossval
from tests.helpers import ROOT, command, environment, outcome

FILES = "results.json", "predictions.csv", "model.safetensors", "report.html"


def start(python, data, cache, out, **options):
    line = [
        python,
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


def test_a_run_killed_at_twenty_moments_ends_like_an_undisturbed_one(warm_python, scenes, tmp_path):
    process = start(warm_python, scenes, tmp_path / "calm cache", tmp_path / "calm")
    expected = finished(process, tmp_path / "calm")
    rng, reached = np.random.default_rng(0), []
    # Each kill comes a moment after a line of progress: the files', each fold's, the final model's.
    for lines in sorted([*range(1, 6)] * 4):
        process = start(warm_python, scenes, tmp_path / "cache", tmp_path / "out")
        progress = [process.stderr.readline() for _ in range(lines)]
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        assert "Error" not in process.communicate()[1]
        if process.returncode == -9 and not (tmp_path / "out/results.json").exists():
            reached.append(progress[-1].split()[0])
    assert len(reached) >= 12  # these kills did interrupt work
    assert {"54", "Fold"} <= set(reached)
    assert any("from an unfinished run" in line or "already" in line for line in progress)
    process = start(warm_python, scenes, tmp_path / "cache", tmp_path / "out")
    assert finished(process, tmp_path / "out") == expected


@pytest.mark.parametrize("name", FILES)
def test_a_run_that_has_lost_a_file_is_not_finished(train, tones, name):
    train.on_folder(tones)
    (lost := train.out / name).unlink()
    assert "already finished" not in train.folder_run(tones, f"output_dir={train.out}").ok().err
    assert lost.is_file()


def test_parallel_runs_share_a_cold_cache(warm_python, scenes, tmp_path):
    processes = {
        out: start(warm_python, scenes, tmp_path / "cache", tmp_path / out) for out in "ab"
    }
    first, second = (finished(process, tmp_path / out) for out, process in processes.items())
    assert first == second


def test_finished_folds_are_not_trained_again(train, tones, monkeypatch):
    expected, names, train_fold = train.on_folder(tones), [], crossval.train_fold

    def interrupted_once(system, task, fold, *rest):
        names.append(fold.name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return train_fold(system, task, fold, *rest)

    monkeypatch.setattr(crossval, "train_fold", interrupted_once)
    train.folder_run(tones).fails("Interrupted")
    assert outcome(train.on_folder(tones)) == outcome(expected)
    assert names == ["1", "2", "3", *[fold["name"] for fold in expected["folds"][2:]]]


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
    unscorable = "data.group_level=0", "final=false"
    train.folder_run(tones, there, "overwrite=true", *unscorable).fails("two groups")
    assert [(out / name).read_bytes() for name in FILES] == before
    train.folder_run(tones, there, "overwrite=true", "final=false", "data.folds=2").ok()
    assert not (out / "model.safetensors").exists()


@pytest.mark.parametrize("limit", [1000, 100_000], ids=["in the cache", "in the results"])
def test_a_full_disk_is_a_clear_error_and_leaves_no_partial_file(scenes, tmp_path, limit):
    resource = pytest.importorskip("resource")
    process = start(
        sys.executable,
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


@pytest.mark.parametrize("name", ["model.safetensors", "recall.svg", "results.json"])
def test_old_results_stay_until_the_new_ones_are_whole(train, tones, tmp_path, monkeypatch, name):
    def contents():
        paths = [*run.rglob("*"), *evaluation.rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def until_full(path, content, write=files.write):
        if path.name == name:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        write(path, content)

    train.on_folder(tones, "data.folds=2")
    run, evaluation = train.out, tmp_path / "evaluation"
    ascgpu.Results.load(run).save(evaluation)
    before = contents()
    monkeypatch.setattr(files, "write", until_full)
    failed = train.folder_run(tones, "data.folds=3", f"output_dir={run}", "overwrite=true")
    assert ".part" not in failed.fails("disk is full", run, name).err
    if name != "model.safetensors":
        command("evaluate", run, tones, "--output", evaluation, "--overwrite").fails("disk is full")
    assert contents() == before
