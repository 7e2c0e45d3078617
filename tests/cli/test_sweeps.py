import json
import shutil
import statistics
from dataclasses import replace

import pytest

from ascgpu.core.plain import describe
from ascgpu.report.record import read_record
from ascgpu.report.summary import rows_of
from ascgpu.report.text import latex_table
from ascgpu.systems import Fixed, Gmm, Svm
from tests.helpers import ROOT, SMALL_DEMO, SMALL_GMM, command, outcome, python, read_csv

TABLE_4_1 = "+clusters=fixed", "clusters.k=1,2,3,5,10", "system.components=8,16"
COUNTING = """
from ascgpu.systems import subclasses

def counted(*arguments, kmeans=subclasses.kmeans, **options):
    with open({log!r}, "a") as log:
        log.write(".")
    return kmeans(*arguments, **options)

subclasses.kmeans = counted
"""
KILLING = """
import os
from ascgpu.training import Training

def killed_at_seed_1(self, *arguments, run=Training.run, **options):
    if self.seed == 1:
        os.kill(os.getpid(), 9)
    return run(self, *arguments, **options)

Training.run = killed_at_seed_1
"""


def jobs(folder):
    return {
        path.parent.name: json.loads(path.read_bytes()) for path in folder.glob("*/results.json")
    }


def test_jobs_share_clusterings_and_equal_their_lone_runs(train, tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(COUNTING.format(log=str(tmp_path / "searches")))
    monkeypatch.syspath_prepend(tmp_path)
    train.cache = tmp_path / "cache"
    train.run("-m", *SMALL_DEMO, *TABLE_4_1, "final=false", "plugins=[counting]").ok()
    found = jobs(train.out)
    assert len(found) == 10
    assert len((tmp_path / "searches").read_text()) == 4 * 3  # counts above 1, by folds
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
    assert rows.keys() == {"gmm, mfcc", "gmm, scfc", "svm, mfcc", "svm, scfc"}
    row = rows["svm, scfc"]
    assert "svm, scfc & 2 & " in (train.out / "summary.tex").read_text()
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
        "system=gmm",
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


LAUNCHERS = {
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "submitit": ["hydra/launcher=submitit_local"],
    "basic": [],
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_killed_job_stops_no_other_and_every_launcher_gives_the_same_results(
    train, threads, tmp_path, launcher, warm_python
):
    settings = *SMALL_DEMO, "+clusters=fixed", "clusters.k=3", "device=cpu"
    (tmp_path / "killing.py").write_text(KILLING)
    places = f"cache_dir={tmp_path / 'cache'}", f"output_dir={tmp_path / 'out'}"
    sweep = "-m", "seed=1,2", "plugins=[killing]", *LAUNCHERS[launcher]
    there = {"cwd": tmp_path, "PYTHONPATH": f"{ROOT}:{tmp_path}"}
    if launcher != "joblib":  # whose workers are stopped only by an ordinary interpreter's exit
        there["program"] = warm_python
    python("-m", "ascgpu.train", *sweep, *settings, *places, **there).fails("Not every job")
    (error,) = (tmp_path / "out").glob("*/error.txt")
    assert "seed=1" in error.parent.name
    assert "killed, most likely for lack of memory" in error.read_text()
    (survivor,) = jobs(tmp_path / "out").values()
    threads(2)
    assert outcome(survivor) == outcome(train(*settings, "seed=2"))


def test_slurm_without_its_programs_is_explained(train, monkeypatch):
    monkeypatch.setenv("PATH", "")
    train.run("-m", "seed=0,1", "hydra/launcher=slurm").fails("not on the PATH", "joblib")


def test_runs_are_named_by_what_differs():
    def titles(*systems):
        record = read_record(ROOT / "tests/fixtures/format1/gmm")
        runs = [replace(record, config={"system": describe(system)}) for system in systems]
        return [row[0] for row in rows_of(runs)]

    assert titles(Gmm(), Gmm(components=8), Svm()) == [
        "gmm, components 8",
        "gmm, components 16",
        "svm",
    ]
    assert titles(Gmm(), Gmm(clusters=Fixed(k=3)), Gmm(clusters=Fixed(k=10))) == [
        "fixed clusters, k 3",
        "fixed clusters, k 10",
        "no clusters",
    ]
    assert r"50\% \& a\_b & 1.0 \\" in latex_table(["a", "b"], [["50% & a_b", 1.0]])


def test_the_slurm_config_composes():
    assert "SlurmLauncher" in command("train", "hydra/launcher=slurm", "--cfg", "hydra").ok().out


def test_a_sweep_ends_without_a_warning(tmp_path, cache):
    settings = *SMALL_DEMO, *SMALL_GMM, "seed=0,1", "final=false", f"cache_dir={cache}"
    finished = python("-m", "ascgpu.train", "-m", *settings, f"output_dir={tmp_path}").ok()
    assert "Warning" not in finished.err
