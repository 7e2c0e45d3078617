import shutil
import struct
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest
import soundfile

import ascgpu
from ascgpu.survey.clock import time_in_name
from ascgpu.survey.totals import Event, SurveyedFile
from ascgpu.survey.track import Track
from tests.helpers import command, read_csv, save
from tests.report.test_page import Page
from tests.spans.recordings import RATE, field

OWL = [(0.5, 1.5, "owl")]


@pytest.fixture
def classifier(field_run, tmp_path):
    return ascgpu.load(field_run, "cpu", cache_dir=tmp_path / "cache")


def owl(path, seed=0, chunk=b"", body=b""):
    """Two seconds, perhaps with a chunk of metadata after them."""
    save(path, field(OWL, 2, seed), RATE)
    if chunk:
        rest = path.read_bytes()[8:] + chunk + struct.pack("<I", len(body)) + body
        path.write_bytes(b"RIFF" + struct.pack("<I", len(rest)) + rest)
    return path


def recorded(survey):
    return {hour: round(sum(times.values()), 3) for hour, times in survey.by_hour.items()}


@pytest.mark.parametrize(
    ("name", "zone"),
    [
        ("SMA01_20240501_100000.wav", ""),
        ("99999999_999999_2024-05-01T10-00-00.wav", ""),
        ("20240501/100000.WAV", ""),
        ("5678.240501100000.wav", ""),
        ("20240501100000.wav", ""),
        ("240501_100000.WAV", ""),
        ("20240501_100000-0001.wav", ""),
        ("20240501_100000_Zoo.wav", ""),
        ("663212A0.WAV", "+00:00"),
        ("A_20240501_100000Z.wav", "+00:00"),
        ("B_20240501_100000(-0400).wav", "-04:00"),
        ("20240501T100000+0930_C.wav", "+09:30"),
        ("20241301_100000.wav", None),
        ("120240501_100000.wav", None),
        ("60000001.wav", None),
        ("20240501_100000/take2.wav", None),
    ],
)
def test_clock_times_in_names(name, zone):
    time = time_in_name(Path(name))
    assert (time and time.isoformat()) == (None if zone is None else f"2024-05-01T10:00:00{zone}")


def test_metadata_comes_before_the_name_and_zones_are_honoured(classifier, tmp_path):
    root, comment = tmp_path / "week", b"Recorded at 15:30:00 01/05/2024 (UTC+5:30) by AudioMoth\0"
    owl(root / "20200101_000000.wav", 0, b"LIST", b"INFOICMT" + struct.pack("<I", 56) + comment)
    owl(root / "b.wav", 1, b"guan", b"GUANO|Version:1.0\nTimestamp: 2024-05-01T06:00:00-04:00")
    owl(root / "c.wav", 2, b"bext", bytes(320) + b"2024-05-0110:00:00" + bytes(264))
    survey = classifier.survey(root)
    assert recorded(survey) == {"2024-05-01 10:00": 6}
    local = survey.in_timezone("UTC+2")
    assert recorded(local) == {"2024-05-01 10:00": 2, "2024-05-01 12:00": 4}
    local.save(tmp_path / "out", audio=False)
    for words in "zones differ", "in UTC+02:00", "1 file(s) state no zone", "by its name":
        assert words in Page(tmp_path / "out/survey.html").text

    began = datetime.fromisoformat("2024-03-31T00:30Z")  # summer time starts half an hour later
    night = SurveyedFile(root, "night", began, [Event(0, 3600, "owl", 1)])
    in_paris = replace(survey, files=[night]).in_timezone("Europe/Paris")
    assert recorded(in_paris) == {"2024-03-31 01:00": 1800, "2024-03-31 03:00": 1800}
    with pytest.raises(ascgpu.UserError, match="no time zone"):
        survey.in_timezone("Paris")


def test_a_recording_counts_once_however_often_it_was_copied(classifier, tmp_path):
    root = tmp_path / "week"
    first = owl(root / "a.wav")
    soundfile.write(root / "a.flac", *soundfile.read(first, dtype="int16"))
    owl(root / "backup/a (copy).wav")
    (root / "0.wav").symlink_to(first)
    owl(root / "south/a.wav", 1)
    for site in "east", "west":  # dead microphones
        save(root / site / "a.wav", 0 * field([], 2), RATE)
    survey = classifier.survey(root)
    assert survey.seconds == 8
    assert survey.duplicates == dict.fromkeys(["0.wav", "a.flac", "backup/a (copy).wav"], "a.wav")


def test_a_folder_that_is_away_for_the_second_reading_fails_its_files(classifier, tmp_path):
    root, centred_windows = owl(tmp_path / "week/a.wav").parent, Track.centred_windows

    def unplugged(track):
        root.rename(tmp_path / "away")
        return centred_windows(track)

    with mock.patch.object(Track, "centred_windows", unplugged):
        survey = classifier.survey(root)
    assert (survey.files, [*survey.failures]) == ([], [str(root / "a.wav")])
    (tmp_path / "away").rename(root)
    assert classifier.survey(root).by_class["owl"] == pytest.approx(1, abs=0.1)


def test_empty_and_damaged_files_are_named_each_time(classifier, tmp_path):
    cut = save(tmp_path / "week/cut.wav", field(OWL, 6), RATE)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (cut.parent / "empty.wav").touch()
    for _ in range(2):
        with mock.patch("logging.Logger.warning") as warning:
            classifier.survey(cut.parent).save(tmp_path / "out", audio=False)
        for said in str(warning.call_args_list), Page(tmp_path / "out/survey.html").text:
            assert "cut.wav" in said
            assert "declares 6.0 s but holds 3.0 s" in said
            assert "is empty" in said


def test_a_report_is_renewed_but_for_what_a_person_changed(field_run, tmp_path):
    root, out = owl(tmp_path / "week/20240501_230000Z.wav").parent, tmp_path / "out"
    line = "predict", field_run, root, "--report", out, "--no-audio", "--timezone", "UTC+2"
    command(*line).ok()
    owl(root / "20240504_060000Z.wav", 1)
    command(*line).ok()
    days = [(row["day"][-2:], row["recorded"]) for row in read_csv(out / "by_day.csv")]
    assert days == [("02", "2.0"), ("03", "0.0"), ("04", "2.0")]
    for words in "Nothing was recorded on 2024-05-03.", str(field_run), "Precision and recall come":
        assert words in Page(out / "survey.html").text

    (out / "events.csv").write_text("mine")
    shutil.copy(root / "20240504_060000Z.wav", root / "20240505_060000Z.wav")
    command(*line).fails("1 file(s)", "events.csv", "--overwrite")
    assert ((out / "events.csv").read_text(), len(read_csv(out / "by_file.csv"))) == ("mine", 3)


def test_a_raven_table_stays_within_its_files_band(classifier, tmp_path):
    survey = classifier.survey(path := owl(tmp_path / "a.wav"))
    save(path, field([], 2, rate=6000), 6000)
    survey.save_labels(tmp_path, "raven")
    assert "\t3000.0\t" in (tmp_path / "a.Table.1.selections.txt").read_text()
