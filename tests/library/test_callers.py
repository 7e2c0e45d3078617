"""What a calling program does around the library must not change a result."""

import pickle
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import ascgpu
from ascgpu.estimators import SVC, GaussianMixture, KMeans
from ascgpu.features import Cqcc, LogMel, Mfcc, ShortTerm
from ascgpu.runtime.modes import default_modes
from ascgpu.solvers.gmm import fit_gmm
from ascgpu.solvers.kmeans import kmeans
from ascgpu.solvers.ridge import fit_ridge
from ascgpu.solvers.validity import davies_bouldin
from ascgpu.systems import Gmm, Mlp
from tests.helpers import read_csv, tone

RATE, GMM = 16000, Gmm(components=1)
CLIPS = [tone(300 + 900 * (n % 2), n)[:, 0] for n in range(6)]
LABELS = ["low", "high"] * 3
POINTS = np.random.default_rng(0).normal(size=(60, 40)).astype("f4")
SIDES = (POINTS[:, 0] > 0).astype(int)


@pytest.fixture(scope="module")
def classifier(cache):
    return ascgpu.fit(ascgpu.read(CLIPS, LABELS, rate=RATE), GMM, device="cpu", cache_dir=cache)


@contextmanager
def switched(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


MODES = {
    "float64": partial(switched, torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "medium": partial(
        switched, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "autocast": partial(torch.autocast, "cpu"),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "device": partial(torch.device, "meta"),
}


def modes():
    return (
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.matmul.fp32_precision,
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.get_default_device(),
    )


def public_calls(folder):
    """The results of all kinds of call, as they come."""
    data, both = ascgpu.read(CLIPS, LABELS, rate=RATE), np.concatenate(CLIPS[:2])
    for system in Mlp(epochs=1), None:
        ascgpu.fit(data, system, folds=2, device="cpu", cache_dir=folder).save(folder / "model")
        loaded = ascgpu.load(folder / "model", "cpu", cache_dir=folder)
        yield loaded.assess(CLIPS, RATE)[0]
    yield loaded.embed(CLIPS, RATE)
    yield loaded.evaluate(data).log_loss
    yield from (p.probability for p in loaded.predict_each(CLIPS[:2], RATE))
    yield from (p.probability for *_, p in loaded.timeline(both, rate=RATE))
    yield from (p.probability for *_, p in loaded.stream([both], RATE))
    yield from (event.probability for event in loaded.events(both, RATE))
    yield from (feature(CLIPS[0], RATE).numpy() for feature in (Mfcc(), ShortTerm()))
    yield Mfcc().from_logmel(LogMel()(CLIPS[0], RATE)).numpy()
    yield KMeans(2, random_state=0, device="cpu").fit_transform(POINTS.astype(float))
    yield GaussianMixture(2, random_state=0, device="cpu").fit(POINTS).score_samples(POINTS)
    yield SVC(device="cpu").fit(POINTS, SIDES).decision_function(POINTS)
    points = torch.from_numpy(POINTS)
    yield davies_bouldin(kmeans(points, 3)).numpy()
    yield fit_gmm(points, 2)[0].log_likelihood(points).numpy()
    yield fit_ridge(points, SIDES, groups=np.arange(60) // 5).score(points).numpy()


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return list(public_calls(tmp_path_factory.mktemp("usual")))


@pytest.mark.parametrize("mode", MODES)
def test_torchs_modes_change_no_result_and_are_left_as_they_were(mode, usual, tmp_path):
    with MODES[mode]():
        before = modes()
        for result, expected in zip(public_calls(tmp_path), usual, strict=True):
            assert modes() == before
            np.testing.assert_array_equal(result, expected, strict=True)


def test_a_call_that_ends_does_not_take_the_precision_from_another_thread():
    entered, ended, seen = threading.Event(), threading.Event(), []

    def other_call():
        with default_modes():
            entered.set()
            ended.wait()
            seen.append(modes()[:3])

    with MODES["float64"](), MODES["medium"]():
        with default_modes():
            (thread := threading.Thread(target=other_call)).start()
            entered.wait()
        ended.set()
        thread.join()
        assert seen == [(torch.float32, "highest", "ieee")]
        assert modes()[:3] == (torch.float64, "medium", "bf16")


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, memoryview])
def test_a_generator_may_reuse_its_buffer(classifier, kind):
    def refilled():
        buffer = np.empty_like(CLIPS[0])
        for clip in CLIPS:
            buffer[:] = clip
            yield kind(buffer)

    assert [p.label for p in classifier.predict_each(refilled(), RATE)] == LABELS
    assert [p.label for *_, p in classifier.stream(refilled(), RATE)] == LABELS
    assert (classifier.embed(refilled(), RATE) == classifier.embed(CLIPS, RATE)).all()
    clips = ascgpu.read(refilled(), LABELS, rate=RATE).clips
    np.testing.assert_array_equal([clip.samples.values[:, 0] for clip in clips], CLIPS)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_raw_bytes_are_refused(classifier, kind):
    raw = kind((CLIPS[0] * 32767).astype("<i2").tobytes())
    for call in (
        lambda: list(classifier.stream([raw], RATE)),
        lambda: classifier.predict(raw, RATE),
        lambda: ascgpu.read(iter([raw]), ["low"], rate=RATE),
        lambda: Mfcc()(raw, RATE),
    ):
        with pytest.raises(ascgpu.UserError, match="frombuffer"):
            call()


@pytest.mark.parametrize("column", ["labels", "groups", "folds", "names"])
@pytest.mark.parametrize("values", [dict(enumerate(LABELS)), set("abcdef")], ids=["dict", "set"])
def test_a_column_must_be_in_order(column, values):
    with pytest.raises(ascgpu.UserError, match=f"{column} must be a list"):
        ascgpu.read(CLIPS, **{"labels": LABELS, column: values}, rate=RATE)


@pytest.mark.parametrize("feature", [Cqcc(), Mfcc(), ShortTerm()])
@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 800), ()])
def test_a_feature_needs_samples(feature, shape):
    with pytest.raises(ascgpu.UserError, match="Expected samples"):
        feature(np.zeros(shape), RATE)


def test_the_program_may_change_its_folder(classifier, tones, monkeypatch):
    monkeypatch.chdir(tones.parent)
    paths = sorted(Path("tones").rglob("*.wav"))
    sets = ascgpu.read("tones"), ascgpu.read(paths, [path.parent.name for path in paths])
    survey, expected = classifier.survey("tones"), {str(path.absolute()) for path in paths}
    monkeypatch.chdir(tones / "low")
    for data in sets:
        ascgpu.cross_validate(data, GMM, folds=2).save("out", overwrite=True)
        assert {row["path"] for row in read_csv(Path("out/labels.csv"))} == expected
    survey.save_events("out")
    assert {row["path"] for row in read_csv(Path("out/events.csv"))} == expected


def test_a_models_details_replace_no_figure_of_a_fold(classifier, tmp_path):
    details = {"accuracy": -1, "name": "mine", "details": {"a": 1}, "epochs": 3}
    folds = [replace(fold, details=details) for fold in classifier.results.folds]
    replace(classifier.results, folds=folds).save(tmp_path)
    loaded = ascgpu.Results.load(tmp_path).folds
    assert loaded == [replace(fold, details=details | {"clusters": {}}) for fold in folds]


@pytest.mark.cuda
def test_a_model_is_uploaded_once(classifier, tmp_path, monkeypatch):
    classifier.save(tmp_path / "model")
    torch.zeros(1, device="cuda")  # once CUDA has started, any job is worth it
    devices, moved = [], ascgpu.prediction.moved
    monkeypatch.setattr(
        "ascgpu.prediction.moved", lambda model, to: devices.append(to.type) or moved(model, to)
    )
    loaded = ascgpu.load(tmp_path / "model")
    assert [loaded.predict(clip, RATE).label for clip in CLIPS] == LABELS
    assert [p.label for *_, p in loaded.stream(CLIPS, RATE)] == LABELS
    assert len(loaded.events(np.concatenate(CLIPS), RATE)) > 1
    assert devices == ["cuda"]
    assert "_on_gpu" not in vars(pickle.loads(pickle.dumps(loaded)))


@pytest.mark.cuda
def test_a_pickle_opens_without_a_gpu(monkeypatch):
    fitted = ascgpu.fit(ascgpu.read(CLIPS, LABELS, rate=RATE), GMM, device="cuda")
    content = pickle.dumps(fitted)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    opened = pickle.loads(content)
    assert opened.device.type == opened.model.mixtures.means.device.type == "cpu"
    assert [p.label for p in opened.predict_each(CLIPS, RATE)] == LABELS
    assert opened.results.predictions == fitted.results.predictions


@pytest.mark.cuda
@pytest.mark.parametrize(
    "make", [partial(KMeans, 2, random_state=0), partial(GaussianMixture, random_state=0), SVC]
)
def test_estimators_take_tensors_on_a_gpu(make):
    x, y = torch.from_numpy(POINTS).cuda(), torch.from_numpy(SIDES).cuda()
    fitted, expected = make().fit(x, y), make().fit(POINTS, SIDES)
    assert fitted.predict(x).tolist() == expected.predict(POINTS).tolist()
    assert fitted.score(x, y) == pytest.approx(expected.score(POINTS, SIDES))
