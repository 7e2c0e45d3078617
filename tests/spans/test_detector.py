import json
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr
import torch

import ascgpu
from ascgpu.core.plain import Packer, describe
from ascgpu.evaluation import crossval
from ascgpu.features.call_spectrum import CallSpectrum
from ascgpu.survey.scans import stitched
from ascgpu.systems import Detector, Ensemble, Gmm
from ascgpu.systems.by_labels import ByLabels, chosen_for
from ascgpu.systems.detector import STEP
from tests.helpers import ROOT, command, read_csv, save
from tests.report.test_page import Page
from tests.spans.recordings import RATE, audacity, field

SMALL = {"steps": 160, "channels": 16, "units": 32, "batch": 6, "crop_seconds": 1.0}


def chorus(seed, seconds=12):
    """Synthetic owls of 0.3 s and frogs of 0.12 s, of which some overlap."""
    rng = np.random.default_rng(seed)
    starts = np.arange(0.3, seconds - 1, 1.5)
    owls, frogs = (starts + rng.uniform(0, 0.5, len(starts)).round(2) for _ in range(2))
    return sorted([*((a, a + 0.3, "owl") for a in owls), *((a, a + 0.12, "frog") for a in frogs)])


def chorus_folder(root, seeds=range(6)):
    for seed in seeds:
        save(root / f"{seed}.wav", field(chorus(seed), seed=seed), RATE)
        (root / f"{seed}.txt").write_text(audacity(chorus(seed)))
    return root


def read(root, **settings):
    return ascgpu.read(root, pattern=r"(\d+)", **settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory, cache):
    root = tmp_path_factory.mktemp("chorus")
    data = "data=spans", f"data.path={chorus_folder(root / 'labelled')}", r"data.pattern='(\d+)'"
    settings = "system=detector", *(f"system.{name}={value}" for name, value in SMALL.items())
    places = f"output_dir={root / 'run'}", f"cache_dir={cache}", "device=cpu"
    out = command("train", *data, *settings, *places).ok().out
    assert "Survey: segment F1" in out
    assert "Accuracy" not in out
    return root / "run"


@pytest.fixture
def detector(run, tmp_path):
    return ascgpu.load(run, "cpu", cache_dir=tmp_path / "cache")


def assert_like(events, spans, within=0.05):
    """So small a network may add an event of a single step."""
    events = [event for event in events if event.seconds > 0.03]
    for label in "owl", "frog":
        found = [(event.start, event.end) for event in events if event.label == label]
        np.testing.assert_allclose(found, [s[:2] for s in spans if s[2] == label], atol=within)


@pytest.mark.parametrize("rate", [RATE, 11025, 48000])
def test_overlapping_calls_are_found_through_many_windows_at_any_rate(detector, rate):
    spans = chorus(20, 170)
    assert any(a[1] > b[0] for a, b in pairwise(spans))

    samples = soxr.resample(field(spans, 170, 20), RATE, rate)
    assert_like(detector.events(samples, rate), spans)
    assert_like(detector.events(samples, rate, window=4), spans)


@pytest.mark.parametrize("start", np.linspace(1, 1.025, 4))
def test_an_edge_is_placed_within_its_step(detector, start):
    """From the probabilities of a perfect network: the share of each step that the call covers."""
    model, end = detector.model, start + 0.309
    bounds = (STEP * np.arange(101) - 0.5) * model.features.hop
    activity = torch.zeros(100, 3)
    activity[:, 2] = torch.tensor(np.diff(bounds.clip(start, end)) / np.diff(bounds))
    (scan,) = stitched(model, [(0.0, 2.4, activity)], model.windows(None))
    ((_, *edges, _),) = scan.runs.tolist()
    np.testing.assert_allclose(edges, [start, end], atol=0.004)  # of 25 ms


def test_an_unchanged_labels_table_gives_the_runs_score(tmp_path):
    system = Detector(**SMALL | {"steps": 30})
    data = read(chorus_folder(tmp_path / "labelled", range(3)))
    (results := ascgpu.cross_validate(data, system, device="cpu")).save(tmp_path / "run")
    again = ascgpu.cross_validate(ascgpu.read(tmp_path / "run/labels.csv"), system, device="cpu")
    assert results.survey.overall.found
    assert (again.survey.overall, again.caveats) == (results.survey.overall, results.caveats)


def test_gain_and_digital_silence_move_no_event(detector):
    samples, spans = field(chorus(21), seed=21), chorus(21)
    assert_like(detector.events(samples / 100, RATE), spans)
    late = detector.events(np.vstack([np.zeros((30 * RATE, 1), "f4"), samples]), RATE)
    assert_like(late, [(start + 30, end + 30, label) for start, end, label in spans])
    assert detector.events(np.zeros(RATE), RATE) == []


def test_a_stream_gives_the_events_of_its_file(detector, tmp_path):
    path = save(tmp_path / "a.wav", field(chorus(22, 30), 30, 22, 16000), 16000)
    chunks = np.array_split(soundfile.read(path, dtype="int16")[0], 300)
    streamed = [*detector.stream_events(chunks, 16000, window=5)]
    assert sorted(streamed, key=lambda e: (e.start, e.label)) == detector.events(path, window=5)
    next(detector.stream_events(arriving := iter(chunks), 16000, window=5))
    assert len([*arriving]) >= 249  # it has not read ahead


def test_a_whole_clip_gets_a_label(detector):
    clips = [field(spans, 2, 23) for spans in ([(1, 1.3, "owl")], [(1, 1.12, "frog")], [])]
    assert [p.label for p in detector.predict_each(clips, RATE)] == ["owl", "frog", "background"]


def test_the_export_gives_the_same_steps_and_label(detector, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    detector.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    for seconds in 0.5, 3.31, 12:
        samples = field(chorus(24), seed=24)[: round(seconds * RATE), 0]
        probabilities, activity = session.run(None, {"samples": samples})
        ((_, batch),) = detector.batches(detector._clips([samples], RATE))
        np.testing.assert_allclose(activity, detector.model.activity(batch)[0], atol=1e-4)
        np.testing.assert_allclose(probabilities, detector.assess([samples], RATE)[0][0], atol=1e-3)
    owl = json.loads(facts["classes"]).index("owl")
    seconds = (activity[:, owl] > 0.5).sum() * float(facts["step_seconds"])
    assert seconds == pytest.approx(0.3 * 8, rel=0.1)


def test_evaluate_scores_events_against_labels_and_plays_the_mistakes(run, tmp_path):
    root, spans = chorus_folder(tmp_path / "new", [30, 31]), chorus(30)
    forgotten, invented = spans[0], (11.7, 11.95, "owl")
    (root / "30.txt").write_text(audacity([*spans[1:], invented]))
    command("evaluate", run, root, "--output", tmp_path / "out").ok()
    survey = ascgpu.Results.load(tmp_path / "out").survey
    assert (survey.overall.labelled, survey.overall.found) == (32, 32)
    assert survey.overall.event_f1 == pytest.approx(100 * 31 / 32)
    assert survey.overall.false_alarms_an_hour == pytest.approx(150)
    ((alarm,), (miss,)) = survey.false_alarms, survey.misses
    assert (alarm.path, alarm.label, miss.start) == ("30.wav", forgotten[2], 11.7)
    assert alarm.start == pytest.approx(forgotten[0], abs=0.05)
    assert (tmp_path / "out/report.html").read_text().count("<audio") == 2

    first = read_csv(table := tmp_path / "out/labels.csv")[0]
    assert (first["label"], first["suggested"]) == ("background", forgotten[2])
    assert ascgpu.load(run).evaluate(ascgpu.read(table)).survey.overall == survey.overall
    table.write_text(table.read_text().replace(f"background,{forgotten[2]}", f"{forgotten[2]},"))
    assert ascgpu.load(run).evaluate(ascgpu.read(table)).survey.false_alarms == []


def test_a_survey_has_counts_and_says_how_far_to_trust_them(run, detector, tmp_path):
    save(tmp_path / "week/20240501_235954.wav", field(chorus(32), seed=32), RATE)
    save(tmp_path / "week/20240503_060000.wav", field([], 6), RATE)
    command("predict", run, tmp_path / "week", "--report", out := tmp_path / "out").ok()
    rows = {row["label"]: row for row in read_csv(out / "by_class.csv")}
    assert {label: row["events"] for label, row in rows.items()} == {"frog": "8", "owl": "8"}
    assert float(rows["owl"]["recall"]) == round(detector.held_out["owl"].event_recall, 1)
    days = [(row["recorded"], row["owl"]) for row in read_csv(out / "counts_by_day.csv")]
    assert days == [("6.0", "4"), ("6.0", "4"), ("6.0", "0")]
    assert "never measured" not in Page(out / "survey.html").text

    noisy = replace(detector.held_out["owl"], false_seconds_an_hour=120.0)
    survey = replace(detector, held_out={"owl": noisy}).survey(tmp_path / "week")
    assert survey.class_table()[1][1][-1] == pytest.approx(
        100 * 0.6 / survey.by_class["owl"], abs=0.1
    )
    detector.survey(tmp_path / "week", min_probability=0.01).save(out, audio=False)
    assert "never measured" in Page(out / "survey.html").text


def test_held_out_recordings_change_neither_a_folds_network_nor_its_thresholds(tmp_path):
    def first_fold(spoil):
        rows = ["path,start,end,label,fold"]
        for seed in range(4):
            spans = chorus(seed + 50 * (spoil and seed == 0))
            path = save(tmp_path / f"{spoil}/{seed}.wav", field(spans, seed=seed), RATE)
            rows += [f"{path},{start},{end},{label},{seed}" for start, end, label in spans]
        (tmp_path / "spans.csv").write_text("\n".join(rows))
        models, original = [], crossval.train_fold
        with mock.patch.object(
            crossval, "train_fold", lambda *a: models.append(original(*a)) or models[-1]
        ):
            ascgpu.cross_validate(
                read(tmp_path / "spans.csv"), Detector(**SMALL | {"steps": 4}), device="cpu"
            )
        describe(models[0], packer := Packer())
        return packer.tensors

    torch.testing.assert_close(first_fold(False), first_fold(True), rtol=0, atol=0)


def test_time_that_nobody_heard_trains_as_nothing(tmp_path):
    """Half of the owls have no row. As background, they would teach it that owls are a toss-up."""
    rows = ["path,start,end,label,picked_by"]
    for seed in range(4):
        path = save(tmp_path / f"{seed}.wav", field(spans := chorus(seed), seed=seed), RATE)
        rows += [f"{path},{a},{b},owl,model" for a, b, label in spans[:6] if label == "owl"]
        rows += [f"{path},{1.5 * n + 1.2},{1.5 * n + 1.7},background,model" for n in range(4)]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    classifier = ascgpu.fit(read(tmp_path / "labels.csv"), Detector(**SMALL), device="cpu")
    assert classifier.held_out is None
    assert classifier.results.survey.judged_seconds == pytest.approx(4 * (0.9 + 2), abs=0.1)
    assert classifier.results.survey.overall.false_alarms_an_hour == 0
    owls = [span for span in chorus(9) if span[2] == "owl"]
    events = classifier.events(field(owls, seed=9), RATE)
    np.testing.assert_allclose(
        [e.start + e.end for e in events], [a + b for a, b, _ in owls], atol=0.4
    )


@pytest.mark.parametrize(
    ("spans", "settings", "system", "chosen"),
    [
        ([(1, 1.1, "owl")], {}, ByLabels(), Detector()),
        ([(2, 8, "owl"), (7.5, 12, "frog")], {}, ByLabels(), Detector()),
        ([(2, 8.013, "owl"), (8, 12, "frog")], {}, ByLabels(), Ensemble()),
        ([(1, 1.1, "owl"), (2, 2.1, "frog")], {"labelled": "some"}, ByLabels(), Ensemble()),
        ([(1, 1.1, "owl")], {}, ByLabels(rarity=0), Ensemble(rarity=0)),
        ([(1, 1.1, "owl")], {}, Gmm(), Gmm()),
    ],
)
def test_the_default_suits_the_labels(tmp_path, spans, settings, system, chosen):
    save(tmp_path / "a.wav", field(spans), RATE)
    (tmp_path / "a.txt").write_text(audacity(spans))
    assert chosen_for(ascgpu.read(tmp_path, **settings), system)[1] == chosen


def test_a_system_of_clips_leaves_out_the_time_that_classes_share(tmp_path):
    spans = [(1, 6, "owl"), (4, 10, "frog")]
    for seed in range(3):
        save(tmp_path / f"{seed}.wav", field(spans, seed=seed), RATE)
        (tmp_path / f"{seed}.txt").write_text(audacity(spans))
    results = ascgpu.cross_validate(read(tmp_path, clip_seconds=1), Gmm(components=1), device="cpu")
    times = {(clip.start, clip.label) for clip, _ in results.review.rows if 3 <= clip.start < 7}
    assert times == {(3, "owl"), (6, "frog")}
    assert "6 spans overlap" in " ".join(results.notes)


@pytest.mark.parametrize(
    ("call", "rate"), [(0.005, 384_000), (0.09, 44100), (1.5, 2000), (15, 250)]
)
def test_the_step_suits_bats_and_whales(call, rate):
    feature = CallSpectrum().suited_to(call, rate, 1.0)
    assert 6 <= call / feature.hop <= 61
    assert feature(torch.randn(round(10 * call * rate)), rate).std(0).min() > 0.01


def test_a_summary_goes_by_the_events(run):
    f1 = ascgpu.Results.load(run).survey.overall.event_f1
    header, _, row = command("summarize", run).ok().out.splitlines()[:3]
    assert ("Event F1" in header, f"{f1:.1f}" in row) == (True, True)
    command("compare", run, run).fails("no clips to pair")


def test_one_file_with_two_long_calls_that_overlap_trains(tmp_path):
    spans = [(2, 8, "owl"), (7.5, 12, "frog")]
    path = save(tmp_path / "a.wav", field(spans, 20), RATE)
    (tmp_path / "a.txt").write_text(audacity(spans))
    events = ascgpu.fit(ascgpu.read(tmp_path), Detector(**SMALL), folds=3, device="cpu").events(
        path
    )
    assert {e.label for e in events if e.start < 7.75 < e.end} == {"owl", "frog"}


@pytest.mark.parametrize("version", [4, 5])
def test_a_stored_detector_finds_what_it_found(version):
    """Never remake them."""
    folder = ROOT / f"tests/fixtures/format{version}/detector"
    expected = json.loads((folder / "expected.json").read_bytes())
    events = ascgpu.load(folder, "cpu").events(field(chorus(40), seed=40), RATE)
    assert [event.label for event in events] == [label for *_, label in expected]
    assert_like(events, expected, within=0.021)


def test_a_detectors_stored_results_open():
    assert ascgpu.Results.load(ROOT / "tests/fixtures/format4/detector").survey.by_detector


def test_mistakes_get_a_message(tones, tmp_path, detector, field_run):
    with pytest.raises(ascgpu.UserError, match="needs labelled spans"):
        ascgpu.fit(ascgpu.read(tones), "detector")
    save(tmp_path / "one/a.wav", field([]), RATE)
    (tmp_path / "one/a.txt").write_text("1\t2\towl\n")
    with pytest.raises(ascgpu.UserError, match=r"unless data\.labelled=some"):
        ascgpu.fit(ascgpu.read(tmp_path / "one", labelled="some"))
    with pytest.raises(ascgpu.UserError, match=r"Leave out data\.clip_seconds"):
        ascgpu.fit(ascgpu.read(tmp_path / "one", clip_seconds=1), "detector")
    with pytest.raises(ascgpu.UserError, match="Leave out band_mask"):
        Detector(band_mask=0.1)
    with pytest.raises(ascgpu.UserError, match="leave out the hop"):
        detector.events(field([]), RATE, hop=1)
    with pytest.raises(ascgpu.UserError, match="Only a detector"):
        ascgpu.load(field_run).stream_events([], RATE)


@pytest.mark.cuda
def test_on_cuda_it_trains_and_finds_what_the_cpu_finds(tmp_path, real_gpu):
    steps = 120 if real_gpu else 3
    data = read(chorus_folder(tmp_path / "labelled", range(2)), folds=1)
    ascgpu.fit(data, Detector(**SMALL | {"steps": steps}), device="cuda").save(
        path := tmp_path / "m"
    )
    samples = field(chorus(7, 25), 25, 7)
    on_cpu, on_gpu = (ascgpu.load(path, device) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(
        on_gpu.assess([samples], RATE)[0], on_cpu.assess([samples], RATE)[0], atol=0.01
    )
    events = on_gpu.events(samples, RATE)
    if real_gpu:
        assert_like(events, chorus(7, 25))
