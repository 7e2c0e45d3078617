"""`suggest` and `search`."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

import ascgpu
from ascgpu import UserError
from ascgpu.labelling import picking
from ascgpu.labelling.picking import Picker, Ridge, suggest
from ascgpu.labelling.search import search
from ascgpu.runtime import session
from ascgpu.runtime.options import Runtime
from experiments.picking import ESC10_NAMES, Study
from tests.helpers import save, tone
from tests.labelling.servers import PITCHES, truth


def clustered(seed, count=60):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((5, 12))[np.arange(count) % 5] + rng.standard_normal((count, 12))
    return torch.tensor(x / np.linalg.norm(x, axis=1, keepdims=True)).float()


def by_definition(x, labels, count):
    cosines, chosen = x @ x.T, [*labels]
    classes, numbers, sizes = np.unique([*labels.values()], False, True, True)
    ridge = KernelRidge(alpha=0.03, kernel="rbf", gamma=0.35)
    scores = ridge.fit(x[chosen], np.eye(len(classes))[numbers] - 1 / len(classes)).predict(x)
    scores = (scores + 1 / len(classes)) * (sizes.mean() / sizes) ** 0.6
    weights = np.exp(-np.diff(np.sort(scores))[:, -1] / 0.15) / sizes[scores.argmax(1)]

    def cover_of_others(row):
        gains = cosines[:, [*chosen, row]].max(1) - cosines[:, chosen].max(1)
        return np.delete(weights * gains, row).sum()

    for _ in range(count):
        chosen.append(max((r for r in range(len(x)) if r not in chosen), key=cover_of_others))
    return chosen[-count:]


@pytest.mark.parametrize("seed", range(3))
def test_picks_are_those_of_the_definition_whatever_was_asked_before(seed):
    vectors = clustered(seed)
    picker = Picker(vectors)
    for rows in range(7), range(12), range(3, 9):
        labels = {row: str(row % 5) for row in rows}
        picks = picker.pick(4, {*labels}, Ridge(vectors, labels))
        assert picks == by_definition(vectors.double().numpy(), labels, 4)


def test_a_pool_larger_than_the_sample_is_offered_to_its_last_clip(monkeypatch):
    monkeypatch.setattr(picking, "_MOST_CANDIDATES", 10)
    picker, seen = Picker(clustered(0)), set()
    assert sorted(picker.pick(99, {0}, None)) == [*range(1, 60)]
    while picks := picker.pick(1, {*seen}, None):
        assert picks[0] not in seen
        seen |= {*picks}
    assert len(seen) == 60


def test_places_are_those_of_the_list_as_it_was_given(folder):
    paths = sorted(folder.iterdir(), reverse=True)
    classes = [truth(path.name) for path in paths]
    assert {classes[place] for place in suggest(paths, [None] * 18, 3)} == {*PITCHES}
    labels = [name if name != "mid" and place % 2 else None for place, name in enumerate(classes)]
    picks = suggest(paths, [np.nan if label is None else label for label in labels], count=99)
    assert classes[picks[0]] == "mid" and all(type(place) is int for place in picks)
    assert sorted(picks) == [place for place, label in enumerate(labels) if label is None]
    assert suggest(paths, classes) == [] and suggest(paths[:1]) == [0]
    for name, pitch in PITCHES.items():
        found = search(tone(pitch, 99), paths, 6, rate=16000)
        assert [classes[place] for place in found] == [name] * 6
    corpus = ascgpu.find(folder)
    assert corpus.clips[search(str(paths[0]), corpus, 1)[0]].path == paths[0]


def test_a_second_call_computes_no_features(folder, tmp_path, monkeypatch):
    first = suggest(ascgpu.find(folder), cache_dir=tmp_path / "cache")
    monkeypatch.setattr("ascgpu.pipeline.batches.analyse", None)
    assert suggest(ascgpu.find(folder), cache_dir=tmp_path / "cache") == first
    with pytest.raises(TypeError):
        suggest(ascgpu.find(folder), cache_dir=tmp_path / "other")


def test_windows_of_long_recordings(tmp_path):
    order = [300, 300, 4000, 300, 0, 1100, 300, 4000]
    parts = [tone(pitch, n, seconds=1) * bool(pitch) for n, pitch in enumerate(order)]
    long = save(tmp_path / "long.flac", np.concatenate(parts))
    found = search(tone(4000, 99), [long], 2, clip_seconds=1, rate=16000)
    assert sorted(found) == [(0, 2, 3), (0, 7, 8)]
    assert sorted(search((long, 2, 3), [long], 2, clip_seconds=1)) == sorted(found)
    # A labelled span is one more entry. What overlaps it, and the silence, is not offered.
    times = {"start": [None, 1.5], "end": [None, 2.5]}
    picks = suggest([long, long], [None, "mixed"], 99, clip_seconds=1, **times)
    assert sorted(window.start for window in picks) == [0, 3, 5, 6, 7]
    starts = [7, 0, 5, 1]
    assert search((long, 2, 3), [long] * 4, 1, start=starts, end=[s + 1 for s in starts]) == [0]


@pytest.mark.parametrize("kind", ["logmel", "features"])
def test_frames_in_place_of_audio(kind):
    rng = np.random.default_rng(0)
    frames = [rng.standard_normal((60, 24)).cumsum(place % 2) for place in range(12)]
    assert {place % 2 for place in search(frames[1], frames, 6, input=kind)} == {1}
    assert {place % 2 for place in suggest(frames, None, 2, input=kind)} == {0, 1}


def test_bad_input_is_explained(folder):
    paths = sorted(folder.iterdir())
    silent = save(folder / "silent.wav", np.zeros(8000, "f4"))
    for call, message in (
        (lambda: suggest(folder), "must be a list"),
        (lambda: suggest([]), "no recordings"),
        (lambda: suggest(paths, ["dog"]), "18 recordings but 1 labels"),
        (lambda: suggest(paths, count=0), "count"),
        (lambda: suggest(paths, clip_second=1), "no setting 'clip_second'"),
        (lambda: suggest([tone(300)]), "rate"),
        (lambda: suggest([*paths, folder / "gone.wav"]), "gone.wav"),
        (lambda: suggest([silent]), "silence"),
        (lambda: suggest(paths[:2], start=[0, 2], end=[0.4, 1]), "entry 1 ends at 1"),
        (lambda: search("a dog", paths), "pretrained=True"),
        (lambda: search("dog.wav", paths, pretrained=False), "example dog.wav"),
        (lambda: search(silent, paths), "example silent.wav .* silence"),
    ):
        with pytest.raises(UserError, match=message):
            call()
    picks = suggest([folder / "gone.wav", silent, *paths], count=99, on_error="skip")
    assert sorted(picks) == [*range(2, 20)]


@pytest.mark.cuda
def test_a_gpu_finds_the_same(folder):
    paths = sorted(folder.iterdir())
    assert sorted(search(paths[0], paths, 6, device="cuda")) == [*range(6)]
    labels = [truth(paths[0].name), *[None] * 16, truth(paths[-1].name)]
    assert truth(paths[suggest(paths, labels, device="cuda")[0]].name) == "low"


@pytest.mark.real
@pytest.mark.parametrize("name,gain", [("esc10", 4), ("tut2016", 10)])
def test_fifty_picked_labels_beat_fifty_random_ones(name, gain, real, request):
    if name == "esc10":
        corpus = ascgpu.read(real / name, pattern=ESC10_NAMES)
    else:
        path = request.getfixturevalue(name)[1].removeprefix("data.path=")
        corpus = ascgpu.read(path, input="logmel")
    with session.started(Runtime(device="cpu")):
        study = Study(corpus)
        random, picked = np.mean([study.draw(50, seed) for seed in range(5)], 0)
        assert picked >= random + gain
        assert study.precision_at_10() >= 70


@pytest.mark.real
def test_twenty_picked_labels_are_enough_with_clap(real, clap):
    with session.started(Runtime(device="cpu")):
        study = Study(ascgpu.read(real / "esc10", pattern=ESC10_NAMES), pretrained=True)
        assert np.mean([study.draw(20, seed)[1] for seed in range(3)]) >= 98
        assert study.precision_at_10() >= 97
