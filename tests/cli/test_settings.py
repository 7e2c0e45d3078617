import gc
import re

import pytest
import torch

from ascgpu.cli.config import DEFAULTS
from ascgpu.cli.hydra_app import composed, quoted
from ascgpu.cli.jobs import described_defaults
from tests.helpers import FEATURES, ROOT, SMALL_DEMO, command, python, tone_folder

MISTAKES = {
    "clusters=auto_db": "+clusters=",
    "+clusters=autodb": "auto_ch, auto_db",
    "clusters.k=3": "+clusters=fixed",
    "+clusters=auto_db clusters.k=3": "+clusters=fixed",
    "+clusters=auto_db +clusters.k=3": "ignored",
    "+clusters=fixed clusters.k=0": "Error: clusters.k must be a whole number",
    "+clusters=fixed clusters.k=2,3": "-m",
    "+clusters=manual": "clusters.counts is needed",
    "+clusters=fixed system=svm": "ignores clusters",
    "system=svm system.components=8": "no setting system.components",
    "system=fusion features=cqcc": "ignores features",
    "system=ensemble features.bands=9": "ignores features.bands",
    "system=fusion system.branches.cqcc.features.channel=side": "system.channels",
    "system=hierarchy system.inner=svm": "system@system.inner=svm",
    "system=gmm system.components=many": "system.components must be a whole number",
    "system.components=8": "such as system=gmm",
    "features=cqcc": "such as system=gmm",
    "features.bands=20": "such as system=gmm",
    "system=gmm features.window=9": "features.window must be a number from 0.004 to 1",
    "system=svm system.costs=[]": "a list in brackets, each entry a number above 0",
    "system.use=[fisher] +system.views.x={kind:pooled}": "add it to system.use",
    "system.use=[fisher] system.views.ivector.lda=true": "add it to system.use",
    "+system.views.x={kind:mfcc}": "views by name",
    "+system.views.patterns.zonez=4": "no setting 'zonez'",
    "seed=true": "seed must be a whole number",
    "data.frame_rate=9": "ignored with data.input=audio",
    "system.groups={a:[é]}": "quotes",
    "+sed=1": "ignored",
    "data=folder": "data.path is needed",
    "data.path=here": "data=folder",
    "system=gmm data.input=logmel features.bands=9": "ignored with data.input=logmel",
    "system=gmm data.input=features features=cqcc": "ignored with data.input=features",
    "device=gpu": "auto, cpu, cuda",
    "plugins=[no_such_module]": "no_such_module",
}


@pytest.mark.parametrize("settings", MISTAKES)
def test_a_mistake_gets_a_short_message_that_says_what_to_do(train, settings):
    assert len(train.run(*settings.split()).fails(MISTAKES[settings]).err) < 300
    assert not train.out.exists()


def test_help_and_misspelt_settings_are_answered_without_torch():
    program = """
import sys
from ascgpu.cli.hydra_app import composed, quoted
from tests.helpers import command
for name in "train extract predict evaluate __main__ compare summarize cache download".split():
    assert command(name, "--help").ok().out
command("train", "sytem=gmm").fails("sytem")
command("predict", "model", "a.wav", "--hop", "1").fails("--window")
assert "torch" not in sys.modules
"""
    python("-c", program).ok()


def test_the_commands_defaults_are_those_of_the_classes():
    assert DEFAULTS.read_text() == described_defaults(), "run: make defaults"


def test_help_names_every_choice():
    shown = re.sub(r",\n +", ", ", command("train", "--help").ok().out)
    for group in "data", "features", "system", "clusters", "experiment":
        line = next(
            line for line in shown.splitlines() if line.strip(" +").startswith(f"{group}: ")
        )
        assert {*line.split(": ")[1].split(", ")} == {
            p.stem for p in (ROOT / "conf" / group).glob("*.yaml")
        }


@pytest.mark.parametrize(
    "name", ["2024_05", "rec (1)", "Ibáñez", "a,b", "it's", "1e3", "x=y", "~/data", "[1]"]
)
def test_paths_are_taken_as_typed(train, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    tone_folder(tmp_path / name.removeprefix("~/"))
    train.folder_run(name, f"output_dir={name}_1").ok()
    assert (tmp_path / f"{name.removeprefix('~/')}_1/results.json").is_file()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(train):
    train.run("device=cuda").fails("device=cpu")


@pytest.mark.parametrize("name", FEATURES)
def test_every_feature_trains_and_predicts(train, tones, name):
    assert (
        train.on_folder(tones, f"features={name}")["config"]["system"]["features"]["kind"] == name
    )
    assert command("predict", train.out, tones / "high/0.wav").ok().rows[0]["label"] == "high"


def test_the_mlp_takes_log_mels_unless_told_otherwise(train, tones):
    for settings, kind in ([], "logmel"), (["features=mfcc"], "mfcc"):
        results = train(
            "data=folder", f"data.path={tones}", "system=mlp", "system.epochs=1", *settings
        )
        assert results["config"]["system"]["features"]["kind"] == kind


def test_the_reports_hierarchy_ships_as_an_experiment(train):
    results = train(*SMALL_DEMO, "+experiment=report_hierarchy")
    by_fold = [fold["members"]["stage 2/indoor"]["weights"]["left"] for fold in results["folds"]]
    assert results["final"]["members"]["stage 2/indoor"]["weights"]["left"] == pytest.approx(
        sum(by_fold) / 3
    )


@pytest.mark.parametrize("text", ["tables (2024)", "2024_05", "Geräusch", "true"])
def test_every_setting_of_text_is_taken_as_typed(text):
    settings = [f"data.{name}={text}" for name in ("path", "label_folder", "background")]
    settings += [f"data.ignore=[{text}, b]", "features=pretrained", f"features.model={text}"]
    config = composed("train", ["data=spans", "output_dir=out", *settings])
    data = config["data"]
    assert [data["label_folder"], data["background"], config["features"]["model"]] == [text] * 3
    assert data["ignore"] == [text, "b"]


@pytest.mark.parametrize(
    "typed,expected",
    [
        ("data.background=a (1,2),b", "data.background='a (1,2)','b'"),
        (r"data.pattern=(?P<group>.{1,3}),", r"data.pattern='(?P<group>.{1,3}),'"),
        ("output_dir=a,b", "output_dir='a,b'"),
        ("data.ignore=[a,b],[c]", "data.ignore=['a','b'],['c']"),
        ("+system.own=my file (1)", "+system.own='my file (1)'"),
        ("+system.own=1,2", "+system.own=1,2"),
    ],
)
def test_commas_part_the_texts_of_a_sweep(typed, expected):
    assert quoted(typed, sweep=True) == expected


def test_a_command_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    command("cache", "--help").ok()
    assert gc.get_threshold() == before != (100_000, *before[1:])


def test_a_users_config_wins_over_ours_of_the_same_name(train, tones, tmp_path):
    (tmp_path / "own/system").mkdir(parents=True)
    (tmp_path / "own/system/cnn.yaml").write_text("kind: gmm\ncomponents: 1\n")
    data = "data=folder", f"data.path={tones}", "data.folds=1"
    results = train(*data, "system=cnn", "--config-dir", tmp_path / "own")
    assert results["config"]["system"]["kind"] == "gmm"
