import json
from collections import Counter, defaultdict

import numpy as np
import pytest

import ascgpu
from ascgpu.data.cutting import cut
from ascgpu.data.headers import opened
from ascgpu.data.splits.groups import NO_GROUPS
from ascgpu.systems.gmm import Gmm
from tests.helpers import SMALL_GMM, read_csv, read_samples, save
from tests.spans.recordings import RATE, audacity, calls, field, labelled_folder


def validated(root, **settings):
    return ascgpu.cross_validate(ascgpu.read(root, **settings), Gmm(components=2), device="cpu")


def cuts(results):
    return [clip for clip, _ in results.review.rows]


def test_a_files_spans_share_a_group_and_the_background_is_a_class(field_run):
    results = json.loads((field_run / "results.json").read_bytes())
    assert results["recall"] == {"background": 100, "frog": 100, "owl": 100}
    assert results["caveats"] == [NO_GROUPS]  # as for any five files
    rows = read_csv(field_run / "predictions.csv")
    assert len({(row["path"].partition("#")[0], row["group"], row["fold"]) for row in rows}) == 5
    assert results["survey"]["overall"]["event_f1"] > 95


def test_spans_become_clips_of_one_length_(tmp_path):
    labelled_folder(tmp_path)
    results = validated(tmp_path, labelled="some")
    assert {round(clip.end - clip.start, 6) for clip in cuts(results)} == {0.7}  # the median
    assert Counter(clip.label for clip in cuts(results)) == {"frog": 10, "owl": 20}
    assert "in labelled time alone" in str(results)
    assert "tiles" not in " ".join(results.notes)


def test_spans_with_no_room_to_widen_are_tiled_so_that_length_tells_nothing(tmp_path):
    packed = [
        (1.4 * n + start, 1.4 * n + end, label)
        for n in range(3)
        for start, end, label in ((0, 1, "owl"), (1, 1.4, "frog"))
    ]
    for seed in range(5):
        save(tmp_path / f"{seed}.wav", field(packed, 4.2, seed), RATE)
        (tmp_path / f"{seed}.txt").write_text(audacity(packed))
    assert "tiles" in " ".join(validated(tmp_path).notes)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_spans_hold_the_right_samples_and_move_back_from_the_end(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", field([], 3), RATE)
    (whole,) = read_samples(path, RATE)
    times = {"start": [0.8, 1.2, 2.9], "end": [1.2, 1.8, 3.05]}
    clips = read_samples(
        cut(
            opened(ascgpu.read([path] * 3, ["owl"] * 3, clip_seconds=1, labelled="some", **times))
        ).clips,
        RATE,
    )
    for clip, (start, end) in zip(clips, [(0.5, 1.5), (1, 2), (2, 3)], strict=True):
        np.testing.assert_array_equal(clip, whole[round(start * RATE) : round(end * RATE)])


def test_a_span_outside_its_file_is_found_by_decoding(train, tmp_path):
    root = labelled_folder(tmp_path / "labelled")
    (root / "0.wav").unlink()
    content = save(root / "0.mp3", field(calls(0), 24), RATE).read_bytes()
    (root / "0.mp3").write_bytes(content[: len(content) * 6 // 10])  # its header still says 24 s
    (root / "0.txt").write_text(audacity([*calls(0), (12, 20, "owl")]))
    settings = "data=spans", f"data.path={root}", "data.background=quiet", *SMALL_GMM
    train.run(*settings).fails("0.txt, line 5 lies outside its recording", "on_error=skip")
    results = train(*settings, "data.on_error=skip")
    assert [*results["skipped"]] == ["0.txt, line 5"]
    assert not [r for r in read_csv(train.out / "predictions.csv") if "mp3#t=12" in r["path"]]


def test_a_single_file_is_split_into_stretches_of_time(tmp_path):
    spans = [(12 * n + a, 12 * n + b, label) for n in range(5) for a, b, label in calls(n)]
    save(tmp_path / "night.wav", field(spans, 60), RATE)
    (tmp_path / "night.txt").write_text(audacity(spans))
    results = validated(tmp_path, background="quiet")
    assert results.caveats == ["one recording: folds are stretches of its time"]
    by_fold = defaultdict(list)
    for clip, verdict in results.review.rows:
        by_fold[verdict.fold] += clip.start, clip.end
    edges = np.ravel(sorted((min(times), max(times)) for times in by_fold.values()))
    assert len(edges) == 10
    assert (np.diff(edges) > -1e-3).all()


def test_one_file_with_five_spans_gives_a_model(tmp_path):
    spans = [(3 * n + 1, 3 * n + 2, "frog" if n == 4 else "owl") for n in range(5)]
    save(tmp_path / "night.wav", field(spans, 16), RATE)
    (tmp_path / "night.txt").write_text(audacity(spans))
    classifier = ascgpu.fit(ascgpu.read(tmp_path), device="cpu")
    heard = classifier.assess([field([(0, 1, name)], 1, 7) for name in ("frog", "owl")], RATE)[0]
    assert [classifier.classes[label] for label in heard.argmax(1)] == ["frog", "owl"]


def test_a_wrong_label_is_heard_listed_and_corrected(train, tmp_path):
    root = labelled_folder(tmp_path / "labelled")
    spans = calls(0)
    (root / "0.txt").write_text(audacity([(*spans[0][:2], "frog"), *spans[1:]]))
    settings = (
        "data=spans",
        f"data.path={root}",
        "data.clip_seconds=1",
        "data.labelled=some",
        *SMALL_GMM,
    )
    before = train(*settings)
    page, table = (train.out / "report.html").read_text(), train.out / "labels.csv"
    assert page.index("This page holds audio") < page.index("<h2>") < page.index("<audio")
    first, *others = read_csv(table)
    assert [first[n] for n in ("path", "label", "suggested")] == [
        str(root / "0.wav"),
        "frog",
        "owl",
    ]
    assert (float(first["start"]), float(first["end"])) == spans[0][:2]
    assert (len(others), {row["suggested"] for row in others}) == (19, {""})

    table.write_text(corrected := table.read_text().replace("frog,owl", "owl,owl"))
    after = train("data=table", f"data.path={table}", "data.clip_seconds=1", *SMALL_GMM)
    assert (before["accuracy"] < 100, after["accuracy"], after["clips"]) == (True, 100, 20)

    again = f"output_dir={table.parent}", "overwrite=true", "data.report_audio=false"
    train.run(*settings, *again).ok()
    assert "base64" not in (table.parent / "report.html").read_text()
    assert [path.read_text() for path in table.parent.glob("labels-edited-*.csv")] == [corrected]


@pytest.mark.parametrize("layout", ["cut files", "spans", "background", "one file"])
def test_a_runs_table_gives_the_same_clips_score_and_caveats(tmp_path, layout):
    root, settings = (
        tmp_path / "data",
        {"background": "quiet"} if layout != "spans" else {"labelled": "some"},
    )
    if layout == "cut files":
        settings = {"clip_seconds": 0.5}
        for n in range(12):  # some too short to cut, and labels that are arbitrary
            save(root / "ab"[n % 2] / f"{n}.wav", field([], 0.6 + 0.37 * (n // 2), n), RATE)
    elif layout == "one file":
        spans = [(12 * n + a, 12 * n + b, label) for n in range(3) for a, b, label in calls(n)]
        save(root / "night.wav", field(spans, 36), RATE)
        (root / "night.txt").write_text(audacity(spans))
    else:
        labelled_folder(root)
    (first := validated(root, **settings)).save(tmp_path / "run")
    for repeated in {}, settings:
        again = validated(tmp_path / "run/labels.csv", **repeated)
        assert (again.accuracy, again.caveats) == (first.accuracy, first.caveats)
        assert [(p.predicted, p.probability, p.fold) for p in again.predictions] == [
            (p.predicted, p.probability, p.fold) for p in first.predictions
        ]


def test_labels_of_a_file_that_was_damaged_since_keep_their_sounds(tmp_path):
    for n in range(5):
        spans = [(start + 3, end + 3, label) for start, end, label in calls(n)]
        path = save(
            tmp_path / f"{n}.mp3",
            field(spans, 15, n),
            RATE,
            bitrate_mode="CONSTANT",
            compression_level=0.5,
        )
        (tmp_path / f"{n}.txt").write_text(audacity(spans))
        if n < 3:  # before the first label
            content = path.read_bytes()
            path.write_bytes(content[:2000] + bytes(4096) + content[6096:])
    results = validated(tmp_path)
    assert results.accuracy == 100
    assert all(f"{n}.mp3 is damaged" in " ".join(results.notes) for n in range(3))
