import os
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch

import ascgpu
from ascgpu.audio.arrays import Samples
from ascgpu.audio.cursor import Windows
from ascgpu.data.corpus import Clip
from ascgpu.features import spectrum
from ascgpu.features.mfcc import Mfcc, MfccDcase2016
from ascgpu.features.nobtc import Nobtc
from ascgpu.survey import events
from tests.helpers import ROOT, batches_of, computed, save, tone
from tests.spans.recordings import RATE, calls, field


@pytest.fixture
def classifier(field_run, tmp_path):
    return ascgpu.load(field_run, "cpu", cache_dir=tmp_path / "cache")


def assert_like(timeline, spans, within=0.06):
    sounds = [event for event in timeline if event.label in ("owl", "frog")]
    assert [event.label for event in sounds] == [label for *_, label in spans]
    times = [(event.start, event.end) for event in sounds]
    np.testing.assert_allclose(times, [span[:2] for span in spans], atol=within)


def test_events_cover_a_recording_and_their_edges_are_finer_than_the_window(classifier):
    spans = [*calls(20), (13.3, 19.6, "owl"), (23.6, 24, "frog")]
    timeline = classifier.events(field(spans, 24, 20), RATE)
    assert_like(timeline, spans)
    assert (timeline[0].start, timeline[-1].end) == (0, 24)
    assert all(a.end == b.start and a.label != b.label for a, b in pairwise(timeline))


def test_silence_and_strange_sounds_are_unknown_and_shift_no_edge(classifier):
    samples = field([(3, 4, "owl")], 9, 1)
    samples[: 3 * RATE] = 0
    samples[6 * RATE : 7 * RATE] = np.random.default_rng(0).uniform(-1, 1, (RATE, 1))
    timeline = classifier.events(samples, RATE)
    assert_like(timeline, [(3, 4, "owl")])
    unknown = [event for event in timeline if event.flag]
    assert [(e.label, e.flag) for e in unknown] == [
        ("unknown", "silent"),
        ("unknown", "unfamiliar"),
    ]
    assert [(e.start, e.end) for e in unknown] == [
        pytest.approx(t, abs=0.06) for t in [(0, 3), (6, 7)]
    ]
    assert [(e.end, e.flag) for e in classifier.events(np.zeros(RATE), RATE)] == [(1, "silent")]
    doubted = classifier.events(field(calls(1)), RATE, min_probability=1)
    assert [(event.label, event.flag) for event in doubted] == [("unknown", "improbable")]


@pytest.mark.parametrize("feature", [Mfcc(), MfccDcase2016(), Nobtc()])
def test_overlapping_windows_share_a_spectrum_and_get_the_frames_they_would_alone(
    tmp_path, feature
):
    samples = field(calls(0)[:2], 6.3)
    samples[5 * RATE : 41000] = 0
    path = save(tmp_path / "a.wav", samples, RATE, subtype="FLOAT")
    with mock.patch.object(spectrum, "project", wraps=spectrum.project) as project:
        (batch,) = batches_of([feature], path, rate=RATE, windows=Windows(2, 0.5))
    windows = [samples[round(c.start * RATE) : round(c.end * RATE)] for c in batch.items]
    assert project.call_args[0][0].lengths.sum() < 0.7 * sum(map(len, windows))
    alone = computed([feature], *windows, rate=RATE)
    for shared, (frames,) in zip(batch.inputs[feature], alone, strict=True):
        assert torch.equal(shared, frames)


@pytest.mark.parametrize("rate", [RATE, 11025])
def test_a_stream_gives_what_its_file_gives_whatever_the_chunks(classifier, tmp_path, rate):
    stereo = np.hstack([field(calls(3)[:1], 3.3, seed, rate) for seed in (0, 1)])
    path = save(tmp_path / "a.wav", stereo, rate)
    samples, expected = (
        soundfile.read(path, dtype="int16")[0],
        [*classifier.timeline(path, hop=0.5)],
    )
    uneven = [0, 1, 2, *np.sort(np.random.default_rng(0).integers(2, len(samples), 40))]
    first, *others = (
        [*classifier.stream(np.split(samples, edges), rate, hop=0.5)] for edges in ([], uneven)
    )
    assert others == [first]
    assert [(a, b, p.label) for a, b, p in first] == [(a, b, p.label) for a, b, p in expected]
    for (*_, streamed), (*_, read) in zip(first, expected, strict=True):
        assert streamed.probabilities == pytest.approx(read.probabilities, abs=1e-5)


def test_a_stream_answers_without_reading_ahead(classifier):
    chunks = iter(np.split(field([], 4), 40))
    assert next(classifier.stream(chunks, RATE))[:2] == (0, 1)
    assert len([*chunks]) == 30
    assert [*classifier.stream([], RATE)] == []


def test_a_model_that_remembers_no_length_still_gives_events():
    classifier = ascgpu.load(ROOT / "tests/fixtures/format1/gmm", "cpu")
    assert classifier.events(tone(440, 0, 6, 22050, 2), 22050)[-1].end == 6


def test_totals_follow_the_clock_past_midnight(classifier, week):
    root, truth = week
    survey = classifier.survey(root)
    for file in survey.files:
        assert_like(file.events, truth[file.name])
    assert [*survey.by_hour] == [
        "2024-05-01 06:00",
        "2024-05-01 23:00",
        "2024-05-02 00:00",
        "2024-05-03 06:00",
    ]
    assert sum(survey.by_day["2024-05-02"].values()) == pytest.approx(6)
    assert survey.by_day["2024-05-01"]["owl"] == pytest.approx(3, abs=0.25)
    assert survey.by_class["frog"] == pytest.approx(2.4, abs=0.45)
    with mock.patch.object(events, "_GROUP_BYTES", 1):
        assert classifier.survey(root, min_probability=0.51, workers=2).files == survey.files


def test_a_killed_survey_carries_on_but_reuses_nothing_stale(classifier, week, model, tmp_path):
    root, read, of_group = week[0], [], events.EventFinder._of_group

    def watched(finder, origins, *rest):
        if len(read) == 2 and is_killed:
            raise KeyboardInterrupt
        read.extend(origins)
        return of_group(finder, origins, *rest)

    def files_read(classifier=classifier, **options):
        read.clear()
        classifier.survey(root, workers=1, **options)
        return len(read)

    with (
        mock.patch.object(events, "_GROUP_BYTES", 1),
        mock.patch.object(events.EventFinder, "_of_group", watched),
    ):
        is_killed = True
        with pytest.raises(KeyboardInterrupt):
            files_read()
        is_killed = False
        assert [files_read(), files_read(), files_read(window=2)] == [1, 0, 3]
        assert files_read(ascgpu.load(model, "cpu", cache_dir=tmp_path / "cache"), window=1) == 3
        status = (path := root / "20240501_235954.wav").stat()
        save(path, field([]), RATE)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert files_read() == 1


@pytest.mark.parametrize(("files", "workers"), [(50, 2), (150, 2), (1440, 2), (500, 4)])
def test_workers_get_about_equal_shares_of_a_survey(files, workers):
    minute = Samples(np.broadcast_to(np.float32(0), (30 * 48000, 1)), 48000)
    sizes = [*map(len, events.EventFinder.groups([Clip.of(minute, "")] * files, workers))]
    assert sum(sizes) == files
    assert max(sum(sizes[turn::workers]) for turn in range(workers)) < 1.06 * files / workers
