"""CLAP's towers, its place in the ensemble, and classes from names."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from torch.nn.functional import normalize

import ascgpu
from ascgpu import UserError
from ascgpu.features import Pretrained, checkpoints
from ascgpu.features.pretrained import Direction, LoudestTile
from ascgpu.features.swin import last_patches
from ascgpu.features.text import PROMPTS, text_vectors
from ascgpu.features.views import Pooled
from ascgpu.systems import Ensemble, Fusion, names
from ascgpu.systems.ensemble import STANDARD_VIEWS
from experiments import clap as studies
from tests.helpers import ROOT, command, computed, tone
from tests.tiny_clap import clap, clap_inputs, saved, saved_tokenizer, transformers

RATE = 48000


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, model, processor = saved(lambda: clap(True), tmp_path_factory.mktemp("clap"))
    return Pretrained(model=folder), model, processor, saved_tokenizer(folder)


def small(feature):
    return Ensemble(
        views={"percentiles": STANDARD_VIEWS["percentiles"]}, copies=0, pretrained=feature
    )


def direction(feature, samples, rate=RATE):
    return computed([Direction(feature)], samples, rate=rate)[0][0][0]


@torch.no_grad()
def by_transformers(model, processor, samples):
    return model.get_audio_features(**clap_inputs(processor, samples)).pooler_output[0]


def test_a_clips_direction_is_transformers_embedding(tiny):
    feature, model, processor, _ = tiny
    samples = tone(440, 0, 0.7, RATE)[:, 0]
    expected = by_transformers(model, processor, samples)
    torch.testing.assert_close(direction(feature, samples), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_half_an_image_equals_transformers_layers(tiny):
    tower = tiny[1].audio_model.audio_encoder
    images = torch.randn(2, 1, 32, 64, generator=torch.Generator().manual_seed(0))
    states, size = tower.patch_embed.norm(tower.patch_embed.proj(images).flatten(2).mT), (8, 16)
    for stage in tower.layers:
        states, _, sizes = stage(states, size, always_partition=True)
        size = sizes[2:]
    found = last_patches(tower, images).flatten(1, 2)
    torch.testing.assert_close(found, tower.norm(states), atol=1e-4, rtol=0)
    assert [len(tiny[0](tone(440, 0, s)[:, 0], 16000)) for s in (0.1, 0.51, 0.52)] == [16, 16, 32]


@torch.no_grad()
def test_a_text_is_the_mean_of_its_prompts_whatever_is_beside_it(tiny):
    feature, model, _, tokenizer = tiny
    tokens = [torch.tensor([tokenizer.encode(p.format("low sound")).ids]) for p in PROMPTS]
    expected = normalize(sum(model.get_text_features(ids).pooler_output for ids in tokens))[0]
    found = text_vectors(["high " * 500, "low_sound", "{0} {"], feature)
    torch.testing.assert_close(found[1], expected, atol=1e-5, rtol=0)


def test_a_model_of_format_version_3_keeps_its_answers(tmp_path, monkeypatch):
    """Release 0.3.0 wrote it, with tiles and a fused CLAP. Never remake it."""
    folder = ROOT / "tests/fixtures/format3/clap"
    monkeypatch.setenv(checkpoints.ELSEWHERE, str(folder / "weights"))
    clips = [tone(pitch, 3, seconds) for pitch, seconds in ((370, 0.2), (520, 0.7), (560, 1.5))]
    clips[1][1000:1400] = 0
    expected = np.log(json.loads((folder / "expected.json").read_bytes()))
    ascgpu.load(folder).save(again := tmp_path / "again.safetensors")
    for path in folder, again:
        found = np.log(ascgpu.load(path).assess(clips, 16000)[0])
        np.testing.assert_allclose(found, expected, atol=5e-3)


def test_the_loudest_tile_is_computed_as_a_clip_of_its_own(tiny):
    feature, loud = tiny[0], tone(900, 0, 0.25, RATE) + 0.5
    quiet = 0.1 * tone(300, 0, 0.4, RATE)
    tile = LoudestTile(**vars(feature), seconds=0.25)
    ((found,),) = computed([tile], np.r_[quiet, loud, quiet], rate=RATE)
    torch.testing.assert_close(found, computed([Pooled(feature)], loud, rate=RATE)[0][0])


@pytest.mark.parametrize("is_nested", [False, True])
def test_length_does_not_stand_in_for_an_arbitrary_label(tiny, is_nested, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    clips = [tone(rng.uniform(200, 3000), n, 0.125 if n % 2 else 0.75) for n in range(60)]
    system = small(tiny[0])
    if is_nested:
        system = Fusion(branches={"a": system}, inner_folds=2)
    data = ascgpu.read(clips, labels, groups=range(60), rate=16000)
    classifier = ascgpu.fit(data, system, folds=2)
    assert classifier.results.parts["a/pretrained" if is_nested else "pretrained"]["accuracy"] < 65
    assert not any(isinstance(wanted, LoudestTile) for wanted in classifier.inputs)
    classifier.save(tmp_path / "model.safetensors")
    assert ascgpu.load(tmp_path).predict(clips[0], 16000) == classifier.predict(clips[0], 16000)


@pytest.mark.parametrize("pitch,gain,helps", [(18000, 0.05, True), (20500, 1, False)])
def test_the_share_follows_what_each_member_hears(tiny, pitch, gain, helps):
    """The ensemble ignores the gain, and CLAP is deaf above 14 kHz."""
    clips = [gain * tone(pitch, n, 0.2, RATE) for n in range(30)]
    clips += [tone(18000, n, 0.2, RATE) for n in range(30, 60)]
    data = ascgpu.read(clips, np.arange(60) // 30, groups=range(60), rate=RATE)
    results = ascgpu.cross_validate(data, small(tiny[0]), folds=2)
    assert [f.details["pretrained_share"] > 0.5 for f in results.folds] == [helps] * 2
    assert results.accuracy >= 95


@pytest.mark.parametrize("order,weight", [((0, 1), 0.25), ((1, 0), 0)])
def test_names_count_only_if_they_agree_with_the_labels(tiny, order, weight, monkeypatch):
    clips = [tone(pitch, n) for pitch in (300, 3000) for n in range(2)]
    heard = torch.stack([direction(tiny[0], clip, 16000) for clip in clips]).view(2, 2, -1).mean(1)
    scored = names.NamesModel.score

    def score(model, clips):  # a random CLAP's names mean nothing, so they are put where clips lie
        cosines = scored(names.NamesModel(model.direction, normalize(heard)), clips)
        return cosines[:, [*order]]

    monkeypatch.setattr(names.NamesModel, "score", score)
    data = ascgpu.read(clips, ["a", "a", "b", "b"], groups=range(4), rate=16000)
    assert ascgpu.fit(data, small(tiny[0])).results.final["names_weight"] == weight


def test_from_names_is_an_ordinary_classifier_that_says_what_is_not_known(tiny, tones, tmp_path):
    feature, samples = tiny[0], tone(440, 0, 0.7, RATE)
    classifier = ascgpu.from_names(["low", "middle", "high"], pretrained=feature.model)
    texts = text_vectors(["low", "middle", "high"], feature)
    expected = (15 * normalize(texts - texts.mean(0)) @ direction(feature, samples)).softmax(0)
    np.testing.assert_allclose(classifier.assess([samples], RATE)[0][0], expected, atol=1e-4)

    classifier.save(tmp_path / "model.safetensors")
    classifier.results.save(tmp_path)
    loaded = ascgpu.load(tmp_path)
    assert loaded.predict(samples, RATE) == classifier.predict(samples, RATE)
    predicted = command("predict", tmp_path, tones).ok()
    assert len(predicted.rows) == 10
    page = (tmp_path / "report.html").read_text()
    for told in loaded, ascgpu.Results.load(tmp_path), predicted.err, page:
        assert "no measured accuracy" in str(told)
        assert "fail on scenes" in str(told)
    assert loaded.evaluate(ascgpu.read(tones)).clips == 10


def test_from_names_takes_a_rate_and_a_window(tiny):
    classifier = ascgpu.from_names(["low", "high"], pretrained=tiny[0], rate=8000, clip_seconds=1)
    windows = classifier.timeline(tone(440, 0, 3, 8000), rate=8000)
    assert [start for start, _, _ in windows] == [0, 1, 2]


@pytest.mark.parametrize(
    "given,settings,words",
    [
        ("dog", {}, "list of texts"),
        (["dog", None], {}, "list of texts"),
        (["dog", " "], {}, "list of texts"),
        (["dog"], {}, "from 2 to"),
        (["dog", "dog "], {}, "twice: dog"),
        (["dog", "rain"], {"pretrained": False}, "must be True"),
        (["dog", "rain"], {"folds": 3}, "no setting 'folds'"),
        (["dog", "rain"], {"rate": 1}, "rate must be"),
    ],
)
def test_from_names_explains_bad_input(given, settings, words):
    with pytest.raises(UserError, match=words):
        ascgpu.from_names(given, **settings)


def test_without_its_tokenizer_or_its_text_tower_clap_trains_but_reads_no_text(
    tiny, tones, tmp_path
):
    folder = shutil.copytree(tiny[0].model, tmp_path / "weights")
    (folder / "tokenizer.json").unlink()
    for words in "tokenizer.json", "whole CLAP":
        with pytest.raises(UserError, match=words):
            ascgpu.from_names(["low", "high"], pretrained=folder)
        results = ascgpu.cross_validate(
            ascgpu.read(tones), small(Pretrained(model=folder)), folds=2
        )
        assert "names" not in results.parts
        tiny[1].audio_model.save_pretrained(folder)


@pytest.mark.cuda
def test_cuda_equals_the_cpu(tiny):
    clips = [tone(300 + 600 * (n % 2), n, 0.125 if n % 2 else 0.75) for n in range(12)]
    data = ascgpu.read(clips, ["low", "high"] * 6, groups=range(12), rate=16000)
    for make in (
        lambda device: ascgpu.fit(data, small(tiny[0]), folds=2, device=device),
        lambda device: ascgpu.from_names(["low", "high"], pretrained=tiny[0], device=device),
    ):
        found, expected = (make(device).assess(clips, 16000)[0] for device in ("cuda", "cpu"))
        np.testing.assert_allclose(found, expected, atol=0.03)


@pytest.fixture
def data(real):
    if not (feature := Pretrained()).hash:
        pytest.skip(f"needs weights, which no test downloads: hf download {feature.model}")
    return studies.esc10(real / "esc10")


@pytest.mark.real
def test_real_clap_equals_transformers_and_nearly_so_on_half_an_image(data):
    feature = Pretrained()
    model = transformers.ClapModel.from_pretrained(feature.checkpoint.folder)
    processor = transformers.ClapFeatureExtractor.from_pretrained(feature.checkpoint.folder)
    for clip in data.clips[45:125:20]:  # rain and waves, which have no digital silence
        sound = soxr.resample(*soundfile.read(clip.path, dtype="float32"), RATE)
        for seconds, least in (10, 0.9999), (5, 0.95):
            samples = np.resize(sound, seconds * RATE)
            assert direction(feature, samples) @ by_transformers(model, processor, samples) > least


@pytest.mark.real
def test_esc10_with_clap_and_its_unknown_classes(data):
    found = studies.accuracy(data)
    assert found["blend"] >= max(99.5, found["ensemble"] - 0.5, found["pretrained"] - 0.5) - 1e-9
    flagged = studies.unknown(data, seeds=[0])
    assert flagged["unknown"] >= 90
    assert flagged["known"] <= 5
    few = studies.one_clip(data, seeds=range(3))
    assert few["named"] >= max(96, few["lettered"])


@pytest.mark.real
def test_esc10_from_names(data):
    assert studies.names(data)["names"] >= 98
