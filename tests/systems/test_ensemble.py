"""The ensemble's copies, views and flags, and clips of unequal length."""

import numpy as np
import pytest
import scipy.linalg
import soxr
import torch
from scipy.special import softmax
from scipy.stats import norm
from sklearn.kernel_ridge import KernelRidge

import ascgpu
from ascgpu.core.frames import Frames
from ascgpu.features import augmentation, views
from ascgpu.features.augmentation import Copies
from ascgpu.features.logmel import FieldLogMel
from ascgpu.features.tiles import Duration
from ascgpu.solvers import joined
from ascgpu.solvers.gmm import Mixtures
from ascgpu.systems import Ensemble, Gmm, ensemble
from ascgpu.systems.base import Assessment, Task
from ascgpu.systems.open_set import Recognition
from ascgpu.systems.separate_views import Embedding, Fisher
from ascgpu.systems.tiled import tile_seconds
from tests.helpers import clips_with, computed, tone


def beeps(rate_hz, seed, seconds=1.0):
    """A tone in noise that swells `rate_hz` times a second."""
    samples = tone(700, seed, seconds)[:, 0]
    return samples * (1.05 + np.sin(2 * np.pi * rate_hz * np.arange(len(samples)) / 16000 + seed))


@pytest.fixture(scope="module")
def classifier(cache):
    clips = [beeps(3 + 8 * (n % 2), n) for n in range(20)]
    return ascgpu.fit(ascgpu.read(clips, ["slow", "fast"] * 10, rate=16000), cache_dir=cache)


def test_gain_and_a_lower_rate_change_no_answer(classifier):
    expected = classifier.predict(x := beeps(3, 99), 16000)
    assert (expected.label, expected.flag) == ("slow", "")
    quiet = classifier.predict(0.01 * x, 16000)
    assert (quiet.flag, quiet.probability) == ("", pytest.approx(expected.probability, abs=1e-3))
    assert classifier.predict(soxr.resample(x, 16000, 8000), 8000).label == "slow"
    with pytest.raises(ascgpu.UserError, match="far below"):
        classifier.predict(soxr.resample(x, 16000, 4000), 4000)


def test_plain_noise_is_flagged_and_its_probabilities_agree(classifier):
    white = np.random.default_rng(0).normal(0, 0.01, 16000)
    for noise in white, 0.01 * white.cumsum():
        prediction = classifier.predict(noise, 16000)
        assert prediction.flag == "unfamiliar"
        assert prediction.probabilities[prediction.label] == prediction.probability == 0.5


def test_a_class_of_steady_hiss_is_not_flagged_as_plain_noise(tmp_path):
    hiss = list(np.random.default_rng(0).normal(0, 0.01, (20, 16000)))
    clips = [*hiss[:10], *(beeps(3, n) for n in range(10))]
    data = ascgpu.read(clips, ["hiss"] * 10 + ["beeps"] * 10, groups=range(20), rate=16000)
    ascgpu.fit(data).save(tmp_path / "model.safetensors")
    answers = ascgpu.load(tmp_path).predict_each(hiss[10:], 16000)
    assert {(answer.label, answer.flag) for answer in answers} == {("hiss", "")}


def test_a_trained_model_makes_no_copies(classifier):
    assert not [wanted for wanted in classifier.inputs if isinstance(wanted, Copies)]


def test_copies_are_crops_in_noise_or_through_a_fixed_filter():
    ((frames,),) = computed([FieldLogMel()], beeps(3, 0, 2))
    noisy, filtered, both = augmentation.copies(Frames.of(frames), FieldLogMel(), 3, 16000)
    assert all(
        0.6 * len(frames) - 1 <= len(copy) <= len(frames) for copy in (noisy, filtered, both)
    )

    def change(copy):
        """From the stretch of the clip that the copy follows most closely."""
        changes = copy - frames.unfold(0, len(copy), 1).mT
        return changes[changes[..., :20].std(1).mean(1).argmin()]

    assert change(filtered)[:, :30].std(0).max() < 0.01 < change(filtered).mean(0).std()
    assert change(noisy).std(0).max() > 0.01
    assert both[:, -2:].std() < 0.01  # the top bands lie on the floor


def test_only_training_clips_and_their_copies_are_learned_from(monkeypatch):
    seen, points = [], ensemble.JoinedPoints
    monkeypatch.setattr(ensemble, "JoinedPoints", lambda *a: seen.append(a[1]) or points(*a))
    clips, numbers = [beeps(3 + 8 * (n % 2), n, 0.5) for n in range(8)], np.arange(8)
    ascgpu.cross_validate(
        ascgpu.read(clips, numbers % 2, groups=numbers, folds=numbers // 4, rate=16000)
    )
    assert [np.bincount(groups).tolist() for groups in seen] == [[4] * 4, [1] * 4] * 2


def test_many_clips_are_learned_in_blocks_about_as_well_as_exactly(monkeypatch, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(480) % 3
    ripples = 0.22 * np.sin(np.arange(16) * np.array([[0.5], [1.2], [2.0]]))
    clips = [rng.standard_normal((30, 16)) + ripples[label] for label in labels]
    data = ascgpu.read(clips[:240], labels[:240], groups=range(240), input="logmel")
    system = Ensemble(use=["percentiles", "slopes", "patterns"], copies=1)

    def accuracy(classifier):
        return (classifier.assess(clips[240:])[0].argmax(1) == labels[240:]).mean()

    exact = ascgpu.fit(data, system, folds=2)
    monkeypatch.setattr(ensemble, "_MANY_CLIPS", 100)
    monkeypatch.setattr(ensemble, "_BLOCK_CLIPS", 100)
    monkeypatch.setattr(ensemble, "MOST_EXACT", 200)
    monkeypatch.setattr(joined, "MOST_EXACT", 200)
    monkeypatch.setattr(joined, "_SAMPLED_CENTRES", 200)
    ascgpu.fit(data, system, folds=2).save(tmp_path / "model.safetensors")
    in_blocks = ascgpu.load(tmp_path)
    assert any(getattr(wanted, "quantised", False) for wanted in in_blocks.inputs)
    assert accuracy(in_blocks) > accuracy(exact) - 0.05 > 0.6


def test_quantised_patterns_are_within_half_a_step():
    frames = torch.randn(50, 60, generator=torch.Generator().manual_seed(0))
    exact, steps = (
        views.Patterns(FieldLogMel(), quantised=q).summarise(frames) for q in (False, True)
    )
    assert (steps / 64 - exact).abs().max() <= 1 / 128 + 1e-6


def test_a_rare_class_is_recalled():
    rng = np.random.default_rng(0)

    def frames(label):
        return rng.standard_normal((40, 12)) + 0.25 * label * np.sin(np.arange(12))

    labels = np.array([0] * 40 + [1] * 4)
    data = ascgpu.read([*map(frames, labels)], labels, groups=range(44), input="logmel")
    fresh, use = [frames(1) for _ in range(40)], ["percentiles", "slopes"]
    plain, lifted = (
        ascgpu.fit(data, Ensemble(use=use, rarity=rarity), folds=2)
        .assess(fresh)[0]
        .argmax(1)
        .mean()
        for rarity in (0, Ensemble().rarity)
    )
    assert lifted > plain + 0.2


def test_joined_ridge_equals_scikit_learn_on_its_own_units():
    rng, labels = np.random.default_rng(0), np.arange(1100) % 3
    parts = [
        torch.tensor(rng.standard_normal((1120, d)) + np.arange(1120)[:, None] % 3).float()
        for d in (4, 7)
    ]
    points = joined.JoinedPoints(labels, np.arange(1100) // 2, shrinkage=0.003)
    for block in slice(600), slice(600, 1100):
        points.add([x[block] for x in parts])
    model, _ = points.fit(gamma=0.7, ridge=0.5, seed=0)
    units = model.joining(parts).numpy()
    np.testing.assert_allclose(np.linalg.norm(units[:, :4], axis=1), 0.5**0.5, 1e-5)
    oracle = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.35).fit(
        units[:1100], np.eye(3)[labels] - 1 / 3
    )
    np.testing.assert_allclose(
        model.score([x[1100:] for x in parts]), oracle.predict(units[1100:]), atol=2e-3
    )


def test_changes_and_comovement_equal_plain_formulas():
    x = np.random.default_rng(0).standard_normal((150, 60)).cumsum(0) / 5
    zones, expected = x.reshape(150, 15, 4).mean(2), []
    for size in 1, 2, 4, 8, 16:
        slow = np.lib.stride_tricks.sliding_window_view(zones, size, 0)[:: max(1, size // 2)].mean(
            2
        )
        steps = slow[min(size, 2) :] - slow[: -min(size, 2)]
        expected.append(np.percentile(steps, [1, 5, 25, 50, 75, 95, 99], 0, method="nearest"))
    np.testing.assert_allclose(
        views.Changes().summarise(x)[0], np.arcsinh(3 * np.ravel(expected)), atol=1e-4
    )
    logarithm = scipy.linalg.logm(
        np.cov(x.reshape(150, 30, 2).mean(2).T, bias=True) + 0.01 * np.eye(30)
    )
    weighted = (logarithm * np.where(np.eye(30), 1, 2**0.5))[np.triu_indices(30)]
    np.testing.assert_allclose(
        views.Covariance(zones=30, floor=0.01).summarise(x)[0], weighted, atol=1e-3
    )


def test_the_fisher_vector_equals_its_formula():
    rng = np.random.default_rng(0)
    weights, means, deviations = (
        rng.dirichlet([5] * 3),
        rng.normal(size=(3, 4)),
        rng.uniform(1, 2, (3, 4)),
    )
    x = rng.normal(2, 1.5, (50, 4))
    centred = (x - x.mean(0))[:, None]
    shares = softmax(norm.logpdf(centred, means, deviations).sum(2) + np.log(weights), 1)[..., None]
    units = (centred - means) / deviations
    gradients = np.hstack([(shares * units).sum(0), (shares * (units**2 - 1)).sum(0) / 2**0.5])
    gradients = (gradients / np.sqrt(weights)[:, None]).ravel()
    rooted = np.sign(gradients) * np.sqrt(np.abs(gradients))
    mixture = Mixtures(
        *(torch.tensor(part)[None].float() for part in (weights, means, deviations**2))
    )
    embedding = Embedding(view := Fisher(centred=True), mixture, ())
    found = embedding(clips_with({view.of: Frames.of(torch.tensor(x))}))
    np.testing.assert_allclose(found[0], rooted / np.linalg.norm(rooted), atol=1e-4)


@pytest.mark.parametrize(
    "short,long,expected",
    [
        ([(0.5, 0.5)] * 20, [(2, 2)] * 20, 0.5),
        ([(0.5, 5)] * 20, [(5, 5)] * 20, 0.5),  # padded with silence
        ([(1, 1)] * 14 + [(5, 5)] * 6, [(5, 5)] * 20, 1),
        ([(1, 5)] * 14 + [(5, 5)] * 6, [(5, 5)] * 20, None),  # events, some of which fill the clip
        ([(1, 1), (3, 3), (9, 9)] * 7, [(1, 1), (3, 3), (9, 9)] * 5, None),
        ([(4.9, 4.9)] * 20, [(5, 5)] * 20, None),
    ],
)
def test_tiles_are_cut_only_where_length_tells_the_classes_apart(short, long, expected):
    durations = Frames.of(torch.tensor([*short, *long]).float().split(1))
    labels = np.repeat([0, 1], [len(short), len(long)])
    task = Task(
        clips_with({Duration(): durations}), labels, labels, ("a", "b"), 0, torch.device("cpu")
    )
    assert tile_seconds(task) == expected


@pytest.mark.parametrize("system", [Gmm(components=2), Ensemble(use=["percentiles", "patterns"])])
def test_length_does_not_stand_in_for_an_arbitrary_label(system, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    clips = [
        tone(rng.uniform(200, 3000), n, 0.125 if label else 0.75) for n, label in enumerate(labels)
    ]
    classifier = ascgpu.fit(
        ascgpu.read(clips, labels, groups=range(60), rate=16000), system, folds=3
    )
    assert classifier.results.accuracy < 65
    assert "tiles of 0.12 s" in " ".join(classifier.results.notes)
    classifier.save(tmp_path / "model.safetensors")
    assert ascgpu.load(tmp_path).predict(clips[0], 16000) == classifier.predict(clips[0], 16000)


def test_a_large_easy_class_does_not_raise_the_others_share_of_flags():
    def flagged_share(background):
        labels = np.repeat([0, 1, 2], [500, 500, background])
        strengths = np.where(
            labels < 2, np.linspace(0.3, 1.7, 500)[np.arange(len(labels)) % 500], 1
        )
        scores, plainness = np.eye(3)[labels] * strengths[:, None], np.zeros(len(labels))
        recognition = Recognition.of(scores, labels, plainness, torch.device("cpu"))
        flags = recognition.is_unfamiliar(
            None, Assessment(torch.tensor(scores), {}, torch.tensor(plainness))
        )
        return flags[:1000].float().mean().item()

    # The easy class needs none of its 4%.
    assert [flagged_share(500), flagged_share(5000)] == pytest.approx([0.06, 0.06], abs=0.003)
