"""Each call of docs/api.md gives on CUDA what it gives on the CPU."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ascgpu
from ascgpu.features import LogMel, Mfcc
from ascgpu.features.views import Patterns
from ascgpu.solvers.gmm import fit_gmm
from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.logistic import fit_fusion
from ascgpu.solvers.ridge import fit_ridge
from ascgpu.solvers.svm import fit_svm, votes
from ascgpu.solvers.validity import calinski_harabasz, davies_bouldin
from ascgpu.systems import Auto, Gmm
from tests.helpers import save, tone

pytestmark = pytest.mark.cuda

RATE = 16000
LOW, HIGH = tone(300, 9)[:, 0], tone(850, 9)[:, 0]
BOTH = np.concatenate([LOW, LOW, HIGH, HIGH])
QUICK_GMM = Gmm(components=2, iterations=2)


def figures(*predictions):
    return [[*prediction.probabilities.values()] for prediction in predictions]


def of_windows(windows):
    return [[start, end, *figures(prediction)[0]] for start, end, prediction in windows]


def of_events(events):
    return [[event.start, event.end, event.label == "low", event.probability] for event in events]


def test_cross_validate_from_tensors_on_the_device(on_both):
    def probabilities(device):
        clips = [
            torch.tensor(tone(p, seed), device=device) for p in (300, 850) for seed in range(4)
        ]
        data = ascgpu.read(clips, ["low"] * 4 + ["high"] * 4, rate=RATE)
        results = ascgpu.cross_validate(data, QUICK_GMM, folds=2, device=device)
        assert results.accuracy == 100
        return [prediction.probability for prediction in results.predictions]

    assert_close(*on_both(probabilities), atol=0.02, rtol=0)


@pytest.mark.parametrize("system", [QUICK_GMM, "ensemble"], ids=["gmm", "ensemble"])
def test_waits_do_not_grow_with_the_clips_and_the_input_goes_up_about_once(
    stand_in, tmp_path, system
):
    def counts(total):
        clips = [tone(300 + 550 * (n % 2), n, 2.0).astype(np.float32) for n in range(total)]
        data = ascgpu.read(clips, np.arange(total) % 2, groups=range(total), rate=RATE)
        stand_in.counts.clear()
        ascgpu.cross_validate(data, system, folds=2, device="cuda", cache_dir=tmp_path / str(total))
        return stand_in.counts.copy(), sum(clip.nbytes for clip in clips)

    counts(4)  # a process uploads its filters once
    (few, few_bytes), (many, many_bytes) = counts(8), counts(32)
    assert 0 < many["synchronisations"] <= few["synchronisations"] + 4
    assert many["bytes in uploads"] - few["bytes in uploads"] < 1.5 * (many_bytes - few_bytes)


def test_a_model_fitted_on_cuda_opens_on_the_cpu(recordings, tmp_path):
    fitted = ascgpu.fit(ascgpu.read(recordings), QUICK_GMM, folds=2, device="cuda")
    fitted.save(tmp_path / "model.safetensors")
    loaded = ascgpu.load(tmp_path / "model.safetensors", "cpu")
    expected, found = (model.predict(LOW, RATE) for model in (fitted, loaded))
    assert found.label == "low"
    assert_close(figures(found), figures(expected), atol=0.02, rtol=0)


def test_the_kernels_run_on_the_second_gpu_alone(tmp_path, gpu_peak, triton_kernels):
    """Triton launches on the thread's current GPU, which is the first unless it is changed."""
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    clips = [tone(pitch, seed, 0.1) for pitch in (300, 850) for seed in range(4)]
    data = ascgpu.read(clips, ["low"] * 4 + ["high"] * 4, rate=RATE)
    clusters = Auto(k_max=2, restarts=1, iterations=1)
    system = Gmm(components=1, iterations=1, clusters=clusters)
    results, on_first = gpu_peak(
        lambda: ascgpu.cross_validate(data, system, folds=2, device="cuda:1", cache_dir=tmp_path)
    )
    assert on_first == 0
    expected = ascgpu.cross_validate(data, system, folds=2, device="cpu")
    assert results.log_loss == pytest.approx(expected.log_loss, abs=0.02)


# Each takes a classifier, a maker of samples on its device, and a file.
METHODS = {
    "predict": lambda model, placed, path: figures(model.predict(path)),
    "predict_samples": lambda model, placed, path: figures(model.predict_samples(placed(LOW))),
    "predict_each": lambda model, placed, path: figures(
        *model.predict_each([placed(LOW), HIGH, 0 * LOW], RATE)
    ),
    "assess": lambda model, placed, path: model.assess([placed(LOW), HIGH], RATE)[0],
    "embed": lambda model, placed, path: model.embed([placed(LOW), HIGH], RATE),
    "timeline": lambda model, placed, path: of_windows(model.timeline(path, 0.5, 0.25)),
    "stream": lambda model, placed, path: of_windows(model.stream(placed(BOTH).split(9000), RATE)),
    "events": lambda model, placed, path: of_events(model.events(placed(BOTH), RATE)),
    "survey": lambda model, placed, path: of_events(model.survey(path.parent).files[0].events),
    "evaluate": lambda model, placed, path: (
        model.evaluate(ascgpu.read([LOW, HIGH], ["low", "high"], rate=RATE)).log_loss
    ),
}


@pytest.mark.parametrize("method", METHODS)
def test_a_classifiers_method(saved, on_both, tmp_path, method):
    path = save(tmp_path / "week/both.wav", BOTH)

    def call(device):
        model = ascgpu.load(saved, device, cache_dir=tmp_path / device)
        return METHODS[method](model, lambda samples: torch.tensor(samples, device=device), path)

    expected, found = on_both(call)
    assert np.size(found)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_the_audio_classifier(recordings, on_both):
    estimators = pytest.importorskip("ascgpu.estimators")
    paths = sorted(recordings.rglob("*.wav"))
    labels = [path.parent.name for path in paths]

    def outputs(device):
        model = estimators.AudioClassifier(QUICK_GMM, device=device)
        model.fit(paths, labels, groups=[0, 0, 1, 1, 2, 2, 3, 3])
        assert model.predict(paths).tolist() == labels
        return model.predict_proba(paths), model.transform(paths)

    assert_close(*on_both(outputs), atol=0.02, rtol=0)


def test_features_of_log_mels(on_both):
    def features(device):
        logmel = LogMel(squared=True)(torch.tensor(LOW, device=device), RATE)
        found = Mfcc().from_logmel(logmel), Patterns(of=LogMel()).summarise(logmel)
        assert {values.device.type for values in found} == {device}
        return found

    assert_close(*on_both(features), atol=0.05, rtol=0, check_device=False)


def clustering(x, y):
    found = kmeans([x, x[:70]], range(2, 4), restarts=2)
    members, _ = nearest(x, found.centres[0, 0, :2])
    return found.inertia, calinski_harabasz(found), davies_bouldin(found), members


def mixtures(x, y):
    return [fit_gmm([x, x[:70]], components=2)[0].log_likelihood([x])]


def machines(x, y):
    decision = fit_svm(x, y, costs=[1, 10], gammas=[0.1]).decision(x)[0, 1]
    return decision, votes(decision)


def ridge(x, y):
    return [fit_ridge(x, y, groups=np.arange(len(x)) // 10).score(x)]


def fusion(x, y):
    """The labels stay on the host, as in the docs."""
    return fit_fusion(torch.stack([x[:, :2], x[:, 2:]]), torch.from_numpy(y))


@pytest.mark.parametrize("solver", [clustering, mixtures, machines, ridge, fusion])
def test_a_solver_works_on_its_inputs_device(on_both, solver):
    y = np.repeat([0, 1], [50, 40])
    x = np.random.default_rng(0).normal(size=(90, 4)) + y[:, None] * [0, 6, 0, 3]

    def solved(device):
        results = solver(torch.tensor(x, dtype=torch.float32, device=device), y)
        assert {result.device.type for result in results} == {device}
        return results

    assert_close(*on_both(solved), atol=1e-2, rtol=1e-2, check_device=False)
