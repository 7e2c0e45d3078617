import json
import shutil
import statistics
from types import SimpleNamespace

import pytest
import torch

from ascgpu import UserError
from ascgpu.runtime import devices
from ascgpu.systems import subclasses
from tests.helpers import SMALL_DEMO, command, outcome, python, read_csv

TABLE_4_1 = "+clusters=fixed", "clusters.k=1,2,3,5,10", "system.components=8,16"


def jobs(folder):
    return {
        path.parent.name: json.loads(path.read_bytes()) for path in folder.glob("*/results.json")
    }


def test_jobs_share_clusterings_and_equal_their_lone_runs(train, tmp_path, monkeypatch):
    searches, kmeans = [], subclasses.kmeans
    monkeypatch.setattr(subclasses, "kmeans", lambda *a, **k: searches.append(1) or kmeans(*a, **k))
    train.cache = tmp_path / "cache"
    train.run("-m", *SMALL_DEMO, *TABLE_4_1, "final=false").ok()
    found = jobs(train.out)
    assert len(found) == 10
    assert len(searches) == 4 * 3  # counts above 1, by folds
    shutil.rmtree(train.cache / "ascgpu-clusterings")
    alone = train(*SMALL_DEMO, "+clusters=fixed", "clusters.k=3", "final=false")
    (swept,) = (own for name, own in found.items() if "k=3" in name and "components=16" in name)
    assert outcome(swept) == outcome(alone)


def test_the_summary_averages_seeds_and_marks_the_winner(train, tmp_path):
    finished = train.run(*SMALL_DEMO, "system=gmm,svm", "-m", "features=mfcc,scfc", "seed=0,1").ok()
    rows = {row["Settings"]: row for row in read_csv(train.out / "summary.csv")}
    scores = [
        own["accuracy"] for name, own in jobs(train.out).items() if "svm" in name and "scfc" in name
    ]
    assert len(rows) == 4
    (row,) = (row for name, row in rows.items() if "system=svm" in name and "features=scfc" in name)
    assert float(row["Accuracy %"]) == pytest.approx(statistics.mean(scores), abs=0.01)
    assert float(row["± over seeds"]) == pytest.approx(statistics.stdev(scores), abs=0.01)
    (winner,) = (row for row in rows.values() if "optimistic" in row["Caveats"])
    assert float(winner["Accuracy %"]) == max(float(row["Accuracy %"]) for row in rows.values())
    assert command("summarize", train.out, "--output", tmp_path / "later").ok().out in finished.out
    assert (tmp_path / "later/summary.svg").read_text() == (train.out / "summary.svg").read_text()


def test_a_failed_job_loses_nothing_and_a_rerun_does_only_what_is_missing(train, tones, tmp_path):
    out = tmp_path / "sweep (1)"
    settings = (
        "-m",
        "data=folder",
        f"data.path={tmp_path / 'later'},{tones}",
        "seed=0,1",
        f"output_dir={out}",
    )
    assert train.run(*settings).fails("later does not exist").out.count("Failed") == 2
    assert len(jobs(out)) == 2
    assert (out / "summary.csv").exists()
    shutil.copytree(tones, tmp_path / "later")
    finished = train.run(*settings).ok()
    assert finished.err.count("already finished") == finished.err.count("Training the final") == 2
    assert len(jobs(out)) == 4
    assert "Failed" not in finished.out


@pytest.mark.parametrize(
    "launcher", [("joblib", "hydra.launcher.n_jobs=2"), ("submitit_local",)], ids=lambda own: own[0]
)
def test_every_launcher_gives_the_same_results(train, tmp_path, launcher):
    settings = "-m", *SMALL_DEMO, *TABLE_4_1, "device=cpu"
    train.run(*settings).ok()
    places = f"cache_dir={tmp_path / 'cache'}", f"output_dir={tmp_path / 'out'}"
    python(
        "-m", "ascgpu.train", *settings, *places, f"hydra/launcher={launcher[0]}", *launcher[1:]
    ).ok()
    expected, found = (
        {name: outcome(own) for name, own in jobs(out).items()}
        for out in (train.out, tmp_path / "out")
    )
    assert len(found) == 10
    assert found == expected


def test_the_slurm_config_composes():
    assert "SlurmLauncher" in command("train", "hydra/launcher=slurm", "--cfg", "hydra").ok().out


def test_each_job_gets_a_listed_gpu_of_its_own_with_memory_free(monkeypatch, tmp_path):
    free = [9e9, 1e8, 9e9, 9e9]
    fakes = {
        "is_available": lambda: True,
        "device_count": lambda: len(free),
        "get_device_properties": lambda gpu: SimpleNamespace(uuid=gpu.index),
        "mem_get_info": lambda gpu: (free[gpu.index], 9e9),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)

    def claim(gpus):
        return devices.claim("auto", gpus, None, tmp_path)

    with claim([1, 2, 3]) as first, claim([1, 2, 3]) as second:
        assert (first.index, second.index) == (2, 3)
    with claim([1, 2, 3]) as third:
        assert third.index == 2
    for gpus, message in ([1], "GB free"), ([4], "no GPU 4"):
        with pytest.raises(UserError, match=message), claim(gpus):
            pass
