"""The training loop, saving any module, and training once."""

import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import torchaudio
from safetensors.torch import load_file
from torch import nn

import ascgpu
from ascgpu.core import kinds
from ascgpu.core.frames import Frames
from ascgpu.evaluation import crossval
from ascgpu.features import LogMel, Waveform
from ascgpu.systems import Cnn, Mlp, Network, Svm
from ascgpu.systems.base import Minibatch, Model, System, Task
from ascgpu.systems.batch_augmentation import with_masking, with_mixed_spectra, with_mixup
from tests.helpers import clips_with, outcome, tone

RATE = 16000
CLIPS = [tone(300 + 900 * (n % 2), n, 0.3 + 0.02 * (n // 2))[:, 0] for n in range(20)]
DATA = ascgpu.read(CLIPS, ["low", "high"] * 10, groups=range(20), rate=RATE)


class Awkward(nn.Module):
    """None of its parts could be stored attribute by attribute."""

    def __init__(self, classes):
        super().__init__()
        self.mel = torchaudio.transforms.MelSpectrogram(RATE, 256, n_mels=16)
        self.squash = lambda x: x.log1p()
        self.convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(16, 8, 3))
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.1), nn.LazyLinear(classes))

    def forward(self, samples, mask):
        assert mask.shape == samples.shape[:2]
        return self.head(self.convolution(self.squash(self.mel(samples[..., 0]))).mean(2))


@ascgpu.register("awkward")
@dataclass(frozen=True, kw_only=True)
class OnWaveforms(Network):
    def build(self, width, classes):
        return Awkward(classes)


class Mean(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.linear = nn.Linear(width, classes)

    def forward(self, frames):
        return self.linear(frames.mean(1))


@ascgpu.register("linear")
@dataclass(frozen=True, kw_only=True)
class Linear(Network):
    def build(self, width, classes):
        return Mean(width, classes)


def test_a_plugins_annotations_may_name_what_it_never_imports():
    class Annotated(Mean):
        def forward(self, frames: Absent) -> Absent:  # noqa: F821
            return super().forward(frames)

    @dataclass(frozen=True, kw_only=True)
    class Own(Network):
        units: Absent = 3  # noqa: F821

        def build(self, width, classes):
            return Annotated(width, classes)

    system = kinds.make(Own, {"units": 4, "steps": 2}, "own")
    assert ascgpu.cross_validate(DATA, system, folds=1).folds[0].details["network"]["steps"] == 2
    with pytest.raises(ascgpu.UserError, match="steps must be"):
        Own(steps=-1)


def test_any_module_is_saved_and_opened_in_evaluation_mode(tmp_path):
    system = OnWaveforms(features=Waveform(), steps=20, batch=8, learning_rate=0.03)
    fitted = ascgpu.fit(DATA, system, folds=1)
    fitted.save(tmp_path / "model.safetensors")
    random = torch.get_rng_state()
    loaded = ascgpu.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), random)
    expected, _ = fitted.assess(CLIPS, RATE)
    assert expected.argmax(1).tolist() == [1, 0] * 10
    for classifier in loaded, loaded, pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(classifier.assess(CLIPS, RATE)[0], expected)


def test_what_cannot_be_saved_or_trained_stops_before_the_first_step(monkeypatch):
    class Unregistered(Linear):
        pass

    class Forgetful(Mean):
        def __init__(self, width, classes):
            super().__init__(width, classes)
            self.offsets = torch.randn(classes)

        def forward(self, frames):
            return super().forward(frames) + self.offsets

    monkeypatch.setattr(torch.Tensor, "backward", None)
    with pytest.raises(ascgpu.UserError, match=r"Unregistered needs @ascgpu.register"):
        ascgpu.fit(DATA, Unregistered())
    shared = Mean(60, 2)
    for build, cause in {
        Forgetful: "cannot be saved",
        lambda *_: shared: "a new module",
        nn.Linear: r"into \[crops, classes\]",
    }.items():
        monkeypatch.setattr(Linear, "build", staticmethod(build))
        with pytest.raises(ascgpu.UserError, match=cause):
            ascgpu.fit(DATA, Linear())


def test_a_changed_module_is_named_when_its_model_is_opened(tmp_path, monkeypatch):
    ascgpu.fit(DATA, Linear(steps=1), folds=1).save(tmp_path / "model.safetensors")
    monkeypatch.setattr(Linear, "build", lambda *_: Mean(60, 3))
    with pytest.raises(ascgpu.UserError, match=r"Linear\.build has changed"):
        ascgpu.load(tmp_path)


def test_a_subclass_replaces_the_augmentation_the_loss_and_the_optimiser():
    class Own(Linear):
        def augment(self, batch):
            return batch._replace(frames=0 * batch.frames)

        def loss(self, outputs, batch):
            return (outputs - 7).square().sum(1).mean() / 2

        def optimiser(self, module):
            return torch.optim.SGD(module.parameters(), 1.0)

        def schedule(self, progress):
            return 0.5

    details = ascgpu.cross_validate(DATA, Own(steps=3), folds=1).folds[0].details["network"]
    first, second, third = details["loss"]  # each step halves the biases' distance from 7
    assert (first / second, second / third) == pytest.approx((4, 4), rel=0.03)


@ascgpu.register("boxed_model")
@dataclass(frozen=True)
class BoxedModel(Model):
    box: object

    def score(self, clips):
        return self.box["stages"][0].box(clips[LogMel()].means())[:, :2]


@dataclass(frozen=True, kw_only=True)
class Boxed(System):
    inputs = (LogMel(),)

    def fit(self, task):
        return BoxedModel({"stages": (BoxedModel(nn.Dropout()),)})


def test_a_module_deep_within_a_model_is_scored_in_evaluation_mode(tmp_path):
    fitted = ascgpu.fit(DATA, Boxed(), folds=1)
    expected, _ = fitted.assess(CLIPS, RATE)
    np.testing.assert_array_equal(fitted.assess(CLIPS, RATE)[0], expected)
    fitted.model.box["stages"][0].box.train()  # as older files hold it
    fitted.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(ascgpu.load(tmp_path).assess(CLIPS, RATE)[0], expected)


def test_minibatches_are_even_over_classes_and_places_and_mask_repeats():
    frames = Frames.packed(torch.arange(33.0)[:, None], [3, 10, 10, 10])
    labels = np.array([0, 1, 1, 1])
    task = Task(clips_with({LogMel(): frames}), labels, labels, ("a", "b"), 0, torch.device("cpu"))
    torch.manual_seed(0)
    batch = next(task.minibatches(LogMel(), 2000, 5))
    rows, is_short = batch.frames[..., 0], batch.targets[:, 0] == 1
    assert is_short.float().mean() == pytest.approx(0.5, abs=0.04)
    assert {*map(tuple, rows[is_short].tolist())} == {
        (0, 1, 2, 0, 1),
        (1, 2, 0, 1, 2),
        (2, 0, 1, 2, 0),
    }
    assert {*rows[~is_short, 0].tolist()} == {s + n for s in (3, 13, 23) for n in range(6)}
    assert (rows[~is_short].diff() == 1).all()
    assert torch.equal(batch.mask, (torch.arange(5) < 3) | ~is_short[:, None])


def test_each_augmentation_changes_what_it_should():
    torch.manual_seed(0)
    frames = torch.randn(64, 20, 10)
    batch = Minibatch(frames, torch.ones(64, 20) > 0, torch.eye(64))
    mixed = with_mixup(batch, 0.3)
    torch.testing.assert_close(mixed.frames.flatten(1), mixed.targets @ frames.flatten(1))
    assert 0.5 <= mixed.targets.diagonal().min() < 0.7
    shifts = with_mixed_spectra(batch, 0.5).frames - frames
    assert shifts.std(1).max() < 1e-6 > shifts.mean(2).abs().max()  # steady, and of no level
    assert 20 < shifts.flatten(1).any(1).sum() < 44
    for axis, most in (1, 9), (2, 4):
        changed = with_masking(batch, 0.5, axis).frames != frames
        assert changed.all(3 - axis).sum(1).max() == most == changed.any(3 - axis).sum(1).max()


def test_the_steps_follow_the_data_unless_they_are_given():
    def steps(system):
        return ascgpu.cross_validate(DATA, system, folds=1).folds[0].details["network"]["steps"]

    # 16 clips, each of about one and a quarter crops
    assert (steps(Linear()), steps(Linear(batch=16))) == (100, pytest.approx(125, abs=10))
    assert (steps(Linear(epochs=3)), steps(Linear(steps=7))) == (2, 7)
    assert steps(Mlp(epochs=500, patience=1, learning_rate=1e-9)) < 30


def test_the_cnn_is_within_dcases_limits_and_the_results_tell_its_size(train, tones):
    results = train(
        "data=folder", f"data.path={tones}", "system=cnn", "system.steps=2", "data.folds=1"
    )
    size, model = results["final"]["network"], ascgpu.load(train.out).model
    saved = [*load_file(train.out / "model.safetensors").values()]
    assert size["weights"] == sum(t.numel() for t in saved if t.dtype == torch.float16) == 55_906
    assert size["bytes"] == sum(t.nbytes for t in model.state.values()) < 120_000
    # A crop of 16 frames becomes 4 steps of 30 and of 15 bands, and 2 of 8.
    a_crop = 32 * (4 * 30 * 64 + (4 * 15 + 2 * 8) * 288) + 2 * 96 * (256 + 5 + 96) + 192 * 2
    assert size["multiply_adds_a_second"] == pytest.approx(a_crop / 16 * 52, rel=1e-3)
    for shown in (
        train.finished.out,
        (train.out / "report.html").read_text(),
        str(ascgpu.Results.load(train.out)),
    ):
        assert f"55,906 weights, {size['bytes']:,} bytes" in shown
    assert "Training loss" in (train.out / "figures/loss.svg").read_text()

    (own := train.out / "figures/mine.svg").write_text("<svg/>")
    train.folder_run(tones, f"output_dir={train.out}", "overwrite=true", "data.folds=1").ok()
    assert {p.stem for p in own.parent.iterdir()} == {"mine", "recall", "confusion", "em", "time"}


@pytest.mark.parametrize("folds,killed_at", [(1, 4), (2, 9)])
def test_a_killed_run_carries_on_from_its_checkpoint(tmp_path, monkeypatch, folds, killed_at):
    data, calls, augment = (
        replace(DATA, settings=replace(DATA.settings, folds=folds)),
        [],
        Cnn.augment,
    )

    def run(name):
        system = Cnn(steps=6, channels=2, units=4, batch=4)
        ascgpu.train_into(tmp_path / name, data, system, cache_dir=tmp_path, device="cpu")
        results = json.loads((tmp_path / name / "results.json").read_bytes())
        return outcome(results), ascgpu.load(tmp_path / name).assess(CLIPS, RATE)[0].tolist()

    def killed_once(self, batch):
        calls.append(batch)
        if len(calls) == killed_at:
            raise KeyboardInterrupt
        return augment(self, batch)

    expected = run("calm")
    monkeypatch.setattr("ascgpu.systems.checkpoint.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Cnn, "augment", killed_once)
    with pytest.raises(KeyboardInterrupt):
        run("killed")
    assert run("killed") == expected
    assert len(calls) == 1 + (6 if folds == 1 else 18)  # only the interrupted step was repeated
    assert not [*tmp_path.glob("ascgpu-folds/*/*")]


@pytest.mark.parametrize("is_official", [False, True])
def test_a_single_fold_trains_once_and_keeps_the_model_that_it_scored(monkeypatch, is_official):
    tasks, fit = [], Svm.fit
    monkeypatch.setattr(Svm, "fit", lambda self, task: tasks.append(task) or fit(self, task))
    split = [replace(c, tests=("1",) if int(c.group) < 4 else ()) for c in DATA.clips]
    data = replace(DATA, clips=split) if is_official else DATA
    classifier = ascgpu.fit(data, "svm", folds=None if is_official else 1)
    (task,), results = tasks, classifier.results
    assert (len(task.labels), results.clips, results.accuracy) == (16, 4, 100)
    assert not {*task.clips.names} & {clip.path for clip in results.predictions}
    assert "did not train on the 4 clips of the hold-out" in str(results)
    assert classifier.evaluate(data).unshared.clips == 4


def test_a_held_out_clips_label_does_not_calibrate_its_own_probabilities():
    scores, clips = np.random.default_rng(0).standard_normal((40, 2)), np.arange(40)
    held_out = crossval.Outcome(crossval.Fold("1", clips[:0], clips), scores, {}, {}, [])

    def probabilities(labels):
        task = Task(None, labels, clips // 2, ("a", "b"), 0, torch.device("cpu"))
        return crossval.CrossValidation(Svm(), task).calibration_for(held_out, [held_out])(scores)

    labels = scores.argmax(1)
    changed = (probabilities(labels) != probabilities(labels ^ (clips == 7))).any(1)
    assert changed.sum() == 20
    assert not changed[6:8].any()


def test_a_plugin_may_still_register_cnn(monkeypatch):
    monkeypatch.setattr("ascgpu.core.kinds._registered", {})
    assert ascgpu.register("cnn")(Boxed) is Boxed
    assert ascgpu.register("cnn_model")(BoxedModel) is BoxedModel
