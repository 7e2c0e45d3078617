import numpy as np
import pytest
import soundfile

import ascgpu
from ascgpu.data import recording
from ascgpu.data.source import Source
from tests.helpers import command, save, tone, tone_folder

FORMATS = [
    ("wav", "WAV", "PCM_U8"),
    ("wav", "WAVEX", "PCM_24"),
    ("wav", "WAV", "FLOAT"),
    ("wav", "RF64", "PCM_16"),
    ("w64", "W64", "PCM_16"),
    ("flac", "FLAC", "PCM_24"),
    ("aif", "AIFF", "PCM_16"),
    ("caf", "CAF", "PCM_16"),
    ("au", "AU", "PCM_16"),
    ("ogg", "OGG", "VORBIS"),
    ("opus", "OGG", "OPUS"),
    ("mp3", "MP3", "MPEG_LAYER_III"),
]


@pytest.mark.parametrize("suffix,container,subtype", FORMATS)
def test_a_whole_file_is_read_and_half_of_one_is_refused(tmp_path, suffix, container, subtype):
    samples = tone(440, seconds=5, channels=2)
    path = save(tmp_path / f"a.{suffix}", samples, format=container, subtype=subtype)
    found = recording.read(path, Source(rate=16000))
    assert np.corrcoef(found.ravel(), samples.ravel())[0, 1] > 0.95
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ascgpu.UserError, match="truncated"):
        recording.read(path, Source(rate=16000))


@pytest.mark.parametrize(
    "container,endian", [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_24_bit_samples_are_exactly_libsndfiles(tmp_path, container, endian, channels):
    samples = np.random.default_rng(0).uniform(-1.01, 1.01, (300_001, channels))
    path = save(tmp_path / "a.wav", samples, format=container, subtype="PCM_24", endian=endian)
    expected, source = soundfile.read(path, dtype="float32", always_2d=True)[0], Source(rate=16000)
    np.testing.assert_array_equal(recording.read(path, source), expected)
    for window in recording.windows(path, source, 3, 2):
        np.testing.assert_array_equal(window.data, expected[round(window.start * 16000) :][:48000])


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    content = bytearray(save(tmp_path / "a.wav", tone(440)).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert len(recording.read(tmp_path / "a.wav", Source(rate=16000))) == 8000


def spoil(folder):
    """Bad files, by the word that must name their cause."""
    (folder / "zero.wav").write_bytes(b"")
    (folder / "text.wav").write_text("not audio")
    (folder / "phone.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(99))
    (folder / "cut.wav").write_bytes(save(folder / "cut.wav", tone(300)).read_bytes()[:9000])
    save(folder / "header.wav", tone(300)[:0])
    save(folder / "short.wav", tone(300)[:200])
    save(folder / "nan.wav", np.where(np.arange(8000) == 77, np.nan, 0.1), subtype="FLOAT")
    (folder / "gone.wav").symlink_to(folder / "nowhere")
    causes = (
        "empty",
        "decoded",
        "ffmpeg",
        "truncated",
        "empty",
        "too short",
        "not finite",
        "missing",
    )
    names = "zero.wav text.wav phone.m4a cut.wav header.wav short.wav nan.wav gone.wav"
    return dict(zip(names.split(), causes, strict=True))


def assert_named(finished, causes):
    for name, cause in causes.items():
        assert any(name in line and cause in line for line in finished.fails().err.splitlines()), (
            name
        )


def test_all_bad_files_are_listed_before_training_or_skipped_on_request(train, tones):
    clean = train.on_folder(tones)
    save(tones / "low/silent.wav", np.zeros(8000))
    causes = spoil(tones / "low") | {"silent.wav": "silence"}
    assert_named(finished := train.folder_run(tones), causes)
    assert "Fold" not in finished.err
    results = train.on_folder(tones, "data.on_error=skip")
    assert results["skipped"].keys() == {f"low/{name}" for name in causes}
    assert results["folds"] == clean["folds"]


def test_a_bad_file_does_not_set_the_rate(train, tones):
    save(tones / "low/nan.wav", np.full(8000, np.nan), 8000, subtype="FLOAT")
    assert train.on_folder(tones, "data.on_error=skip")["source"]["rate"] == 16000


def test_predict_labels_the_good_files_and_names_the_bad(train, tones):
    train.on_folder(tones)
    causes = spoil(tones / "low")
    save(tones / "low/narrow.wav", tone(300, rate=8000), 8000)
    assert_named(
        finished := command("predict", train.out, tones), causes | {"narrow.wav": "data.rate=8000"}
    )
    assert [row["label"] for row in finished.rows] == ["high"] * 5 + ["low"] * 5


def test_mixed_files_are_taken_at_the_lowest_rate(train, tmp_path):
    root = tone_folder(tmp_path / "data", rate=48000, channels=2)
    save(root / "low/0.wav", tone(300, rate=22050), 22050, subtype="PCM_24")
    save(root / "high/0.wav", tone(850, rate=44100, channels=4), 44100, subtype="FLOAT")
    results = train.on_folder(root)
    assert results["source"]["rate"] == 22050
    assert "set by: low/0.wav" in train.finished.out
    assert train.on_folder(root, "data.rate=16000")["source"]["rate"] == 16000
    train.folder_run(root, "data.rate=48000").fails("low/0.wav", "data.rate=22050")


def test_a_file_too_long_for_one_clip_is_refused_but_can_be_windowed(train, tones, monkeypatch):
    train.on_folder(tones)
    monkeypatch.setattr(recording, "MOST_VALUES", 5000)
    command("predict", train.out, tones / "low/0.wav").fails("--window")
    assert len(command("predict", train.out, tones / "low/0.wav", "--window", 0.25).ok().rows) == 2
