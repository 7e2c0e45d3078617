import base64
import io
import re
from dataclasses import replace
from unittest import mock

import pytest
import soundfile

import ascgpu
from ascgpu.data.readers.layouts import Dcase, Folder
from ascgpu.report import media
from tests.helpers import command, read_csv, save
from tests.report.test_page import Page
from tests.spans.recordings import RATE, field, labelled_folder


def spans_of(corpus):
    return [(clip.path.name, clip.start, clip.end, clip.label) for clip in corpus.clips]


def test_events_are_printed_and_a_bad_file_stops_no_other(field_run, week):
    (week[0] / "0.wav").write_text("not audio")
    rows = command("predict", field_run, week[0], "--events").fails("0.wav cannot be").rows
    assert [*rows[0]] == ["path", "start", "end", "label", "probability", "flag"]
    assert [row["label"] for row in rows if row["label"] != "background"] == ["owl", "frog"] * 6


@pytest.mark.parametrize("format", ["audacity", "raven", "csv"])
def test_events_read_back_as_training_labels(field_run, week, tmp_path, format):
    odd = 'quiet, "so"', "=frog", '"owl"'
    replace(ascgpu.load(field_run), classes=odd).save(model := tmp_path / "odd.safetensors")
    root, out = week[0], tmp_path / "out"
    save(root / "20240501_235954.flac", field([]), RATE)  # beside a WAV of the same name
    command("predict", model, root, "--events", "--format", format, "--output", out).ok()
    corpus = (
        ascgpu.read(out / "events.csv", labelled="some")
        if format == "csv"
        else ascgpu.read(root, label_folder=out, labelled="some")
    )
    expected = [
        (file.path.name, event.start, event.end, event.label)
        for file in ascgpu.load(model).survey(root).files
        for event in file.events
    ]
    assert sorted(spans_of(corpus)) == sorted(expected)
    assert corpus.classes == tuple(sorted(odd))


def test_a_users_own_labels_are_not_overwritten(field_run, week):
    root = week[0]
    (mine := root / "20240501_235954.txt").write_text("1\t2\tmine\n")
    line = "predict", field_run, root, "--events", "--format", "audacity", "--output", root
    command(*line).fails("1 file(s)", mine, "--overwrite")
    assert (mine.read_text(), len([*root.rglob("*.txt")])) == ("1\t2\tmine\n", 3)
    command(*line, "--overwrite").ok()
    command(*line).ok()
    assert ascgpu.read(root).classes == ("background", "frog", "owl")


def test_the_survey_page_holds_its_sounds_and_text_stays_text(field_run, week, tmp_path):
    odd = "background", "<script>x</script>", "=owl"
    replace(ascgpu.load(field_run), classes=odd).save(model := tmp_path / "odd.safetensors")
    root, out = week[0], tmp_path / "out"
    save(root / "<b>undated.wav", field([]), RATE)
    command("predict", model, root, "--report", out).ok()
    page, html = Page(out / "survey.html"), (out / "survey.html").read_text()
    assert "script" not in page.tags
    for words in odd[1], "<b>undated.wav", "1 file(s) have no time", "This page holds audio":
        assert words in page.text
    assert page.tags.count("audio") == page.tags.count("img") == 9  # none is doubtful
    assert set(re.findall(r'(?:src|href)="([^,"]*)', html)) == {
        "data:image/png;base64",
        "data:audio/mpeg;base64",
        *("#classes", "#class-1", "#class-2", "#class-3"),
    }
    sound = base64.b64decode(
        re.findall(r'mpeg;base64,([^"]*)', html)[3]
    )  # an owl, with its margins
    assert soundfile.info(io.BytesIO(sound)).duration == pytest.approx(3, abs=0.4)
    by_file = read_csv(out / "by_file.csv")
    assert [row["recorded"] for row in by_file] == ["12.0"] * 4
    assert sum(float(row["'=owl"]) for row in by_file) == pytest.approx(6, abs=0.5)
    assert [row["day"] for row in read_csv(out / "by_day.csv")] == [f"2024-05-0{n}" for n in "123"]

    with mock.patch.object(media, "MOST_BYTES", 200_000):
        command("predict", model, root, "--report", out).ok()
    assert 100_000 < (out / "survey.html").stat().st_size < 250_000
    assert all("<audio" in part for part in (out / "survey.html").read_text().split("<h3")[1:])
    assert "no room for the sound of" in Page(out / "survey.html").text
    command("predict", model, root, "--report", out, "--no-audio").ok()
    assert "base64" not in (out / "survey.html").read_text()


def test_public_sets_whose_terms_forbid_it_keep_their_audio_off_the_page():
    assert (Dcase(path=".").report_audio, Folder(path=".").report_audio) == (False, True)


def test_top_classes_a_least_probability_a_table_and_a_hint(field_run, tmp_path):
    save(tmp_path / "owl.wav", field([(0, 1, "owl")], 1), RATE)
    save(tmp_path / "long.wav", field([], 5), RATE)
    (table := tmp_path / "files.csv").write_text("file,note\nowl.wav,x\nowl.wav,y\n")
    finished = command("predict", field_run, table, "--top", 2, "--min-probability", 0.8).ok()
    (row,) = finished.rows
    assert (row["label"], row["label_1"], row["flag"]) == ("owl", "owl", "")
    assert "--events" not in finished.err
    assert float(row["probability_1"]) > 0.8 > float(row["probability_2"])
    (row,) = command("predict", field_run, table, "--min-probability", 1).ok().rows
    assert (row["label"], row["flag"]) == ("unknown", "improbable")
    assert "--events" in command("predict", field_run, tmp_path / "long.wav").ok().err


@pytest.mark.parametrize(
    "options",
    ["--format raven", "--output x", "--events --top 2", "--no-audio", "--events --hop 9"],
)
def test_options_that_would_do_nothing_are_refused(field_run, week, options):
    command("predict", field_run, week[0], *options.split()).fails()


def test_a_model_is_evaluated_on_spans_in_clips_of_its_own_length(field_run, tmp_path):
    root, out = labelled_folder(tmp_path / "new", 2), tmp_path / "out"
    options = "--background", "background", "--output", out
    assert "clips of 1 s" in command("evaluate", field_run, root, *options).ok().out
    assert ascgpu.Results.load(out).recall == {"background": 100, "frog": 100, "owl": 100}
