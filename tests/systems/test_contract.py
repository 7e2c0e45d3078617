"""What must hold for every system in conf/."""

import json

import numpy as np
import pytest
import torch

import ascgpu
from ascgpu.classifier import Classifier
from ascgpu.core.plain import Packer, describe
from ascgpu.evaluation import crossval
from ascgpu.runtime.store import Store
from tests.helpers import SMALL_DEMO, SYSTEMS, outcome, save, tone

FEW_STEPS = {
    "cnn": ["system.steps=60", "system.channels=8", "system.batch=16"],
    "mlp": ["system.steps=100"],
}
CASES = [(f"system={name}", *FEW_STEPS.get(name, [])) for name in SYSTEMS] + [
    ("+clusters=auto_db",),
    (
        "+clusters=auto_ch",
        "clusters.unit=clip",
        "clusters.scaled=false",
        "clusters.decision=mixture",
    ),
    ("system=hierarchy", "system@system.inner=gmm", "+clusters=fixed"),
    ("system=fusion", "+system@system.branches.gmm=gmm", "~system.branches.cqcc"),
    (
        "system=ensemble",
        "system.use=[supervector,covariance,ivector,side_patterns]",
        "system.views.ivector.lda=true",
    ),
]
# 1,440 clips: large enough that rounding, like another seed, moves a score by about a point.
LARGE_DEMO = "data.locations=40", "data.clips=4", "data.seconds=2", "data.folds=3"
each_case = pytest.mark.parametrize("case", CASES, ids=" ".join)


def trained(model):
    return json.dumps(describe(model, packer := Packer())), packer.tensors


def first_fold(train, monkeypatch, scenes, tmp_path, case, spoil):
    """The model of fold 1, whose test clips may have other audio and labels."""
    lines = ["path,label,group,fold"]
    for number, path in enumerate(sorted(scenes.rglob("*.wav"))):
        label, fold = path.parent.name.split("-")
        if spoil and fold == "1":
            label = ["bus", "park", "cafe"][number % 3]
            path = save(tmp_path / f"{number}.wav", tone(99 * number + 99, 0, 1.3, 22050, 2), 22050)
        lines.append(f"{path},{label},{label}{fold},{fold}")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    models, train_fold = [], crossval.train_fold
    with monkeypatch.context() as patch:
        patch.setattr(
            crossval, "train_fold", lambda *a: models.append(train_fold(*a)) or models[-1]
        )
        patch.setattr(Store, "get", lambda *_: None)  # no clustering comes from the cache
        results = train("data=table", f"data.path={tmp_path / 'clips.csv'}", "final=false", *case)
    return trained(models[0]), results


@each_case
def test_a_folds_test_clips_change_nothing_that_it_trains(
    train, monkeypatch, scenes, tmp_path, case
):
    clean, spoiled = (
        first_fold(train, monkeypatch, scenes, tmp_path, case, s) for s in (False, True)
    )
    assert clean[0][0] == spoiled[0][0]
    torch.testing.assert_close(clean[0][1], spoiled[0][1], rtol=0, atol=0)
    assert clean[1]["accuracy"] > 20  # chance is 11


def test_the_reports_protocol_does_see_them_and_says_so(train, monkeypatch, scenes, tmp_path):
    case = ["+experiment=report_fusion"]
    clean, spoiled = (
        first_fold(train, monkeypatch, scenes, tmp_path, case, s)[1] for s in (False, True)
    )
    assert clean["folds"][0]["weights"] != spoiled["folds"][0]["weights"]
    for name in "results.json", "predictions.csv", "report.html", "figures/recall.svg":
        assert "optimistic" in (train.out / name).read_text()
    assert "optimistic" in train.finished.out


@each_case
def test_a_saved_model_predicts_what_the_live_one_did(train, monkeypatch, scenes, case):
    live, original = [], Classifier.save
    monkeypatch.setattr(
        Classifier, "save", lambda self, path: live.append(self) or original(self, path)
    )
    train(*SMALL_DEMO, *case)
    paths = sorted(scenes.rglob("*.wav"))
    found = list(ascgpu.load(train.out, "cpu").predict_each(paths))
    assert found == list(live[0].predict_each(paths))
    assert (
        np.mean([own.label == path.parts[-3] for own, path in zip(found, paths, strict=True)]) > 0.6
    )


def quicker(case):
    """Fewer branches, searches and iterations, for the stand-in, on which each call is slow."""
    gmm = "components=2", "iterations=2"
    svm = "costs=[1]", "gammas=[0.3]", "inner_folds=2"
    search = "clusters.k_max=3", "clusters.restarts=2", "clusters.iterations=2"

    def under(path, settings):
        return [f"{path}.{setting}" for setting in settings]

    def fusion(path, kept):
        settings = [f"{path}.inner_folds=2", f"{path}.channels=[left]"]
        for branch in "nobtc", "scfc", "cqcc", "short_term":
            if branch in kept:
                settings += under(f"{path}.branches.{branch}", svm)
            elif (removal := f"~{path}.branches.{branch}") not in case:
                settings.append(removal)
        return settings

    match case:
        case ["system=gmm"]:
            return under("system", gmm)
        case ["+clusters=auto_db" | "+clusters=auto_ch", *_]:
            return [*under("system", gmm), *search]
        case ["system=mlp", *_]:
            return ["system.steps=15", "system.learning_rate=0.03", "system.dropout=0"]
        case ["system=cnn", *_]:
            return ["system.steps=6"]
        case ["system=fusion"]:
            return fusion("system", ["cqcc", "short_term"])
        case ["system=fusion", *_]:
            return [*fusion("system", ["scfc"]), *under("system.branches.gmm", gmm)]
        case ["system=hierarchy"]:
            return fusion("system.inner", ["nobtc"])
        case ["system=hierarchy", *_]:
            return [*under("system.inner", gmm), *search[1:]]
    return []


@pytest.mark.cuda
@each_case
def test_cuda_scores_like_the_cpu_and_repeats_itself(train, scenes, tmp_path, case, real_gpu):
    """The stand-in rounds as the CPU does, so it needs few clips and no repeat."""
    paths = sorted(scenes.rglob("*.wav"))
    settings = *LARGE_DEMO, *case
    if not real_gpu:
        paths = [path for path in paths if path.parts[-3] in ("bus", "car", "park")]
        rows = [f"{path},{path.parts[-3]},{path.parts[-2]}\n" for path in paths]
        (table := tmp_path / "clips.csv").write_text("".join(["path,label,group\n", *rows]))
        settings = "data=table", f"data.path={table}", "data.folds=2", *case, *quicker(case)

    expected = train(*settings)
    labels = [
        [p.label for p in ascgpu.load(train.out, d).predict_each(paths)] for d in ("cpu", "cuda")
    ]
    assert np.mean(np.equal(*labels)) > 0.95
    found = train(*settings, "device=cuda")
    assert found["device"] == torch.cuda.get_device_name()
    assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=3)
    if real_gpu:
        assert outcome(train(*settings, "device=cuda")) == outcome(found)
    elif case[0] not in ("system=mlp", "system=cnn"):  # whose crops are drawn on the device
        assert found["log_loss"] == pytest.approx(expected["log_loss"], abs=0.01)
