import numpy as np
import pytest
import soundfile
import torch

import ascgpu
from ascgpu import UserError
from ascgpu.audio.cursor import Windows
from ascgpu.data.cutting import cut
from ascgpu.data.headers import opened
from ascgpu.features import LogMel
from ascgpu.features.tiles import Duration
from tests.helpers import batches_of, command, computed, read_samples, save, tone, tone_folder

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
def test_a_whole_file_is_read_and_half_of_one_is_used_and_named(
    tmp_path, suffix, container, subtype
):
    samples = tone(440, seconds=5, channels=2)
    path = save(tmp_path / f"a.{suffix}", samples, format=container, subtype=subtype)
    (found,) = read_samples(path)
    assert np.corrcoef(found[:80_000].ravel(), samples.ravel())[0, 1] > 0.95
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (half,) = read_samples(path)
    assert 16_000 < len(half) < 48_000
    np.testing.assert_allclose(half[:15_000], found[:15_000], atol=1e-6)
    (batch,) = batches_of([Duration()], path)
    assert f"holds {len(half) / 16000:.1f} s" in batch.remarks[path]


@pytest.mark.parametrize(
    "container,endian", [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_24_bit_samples_are_exactly_libsndfiles(tmp_path, container, endian, channels):
    samples = np.random.default_rng(0).uniform(-1.01, 1.01, (300_001, channels))
    path = save(tmp_path / "a.wav", samples, format=container, subtype="PCM_24", endian=endian)
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0]
    np.testing.assert_array_equal(read_samples(path)[0], expected)
    for index, window in enumerate(read_samples(path, windows=Windows(3, 2))):
        np.testing.assert_array_equal(window, expected[32000 * index :][:48000])


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
@pytest.mark.parametrize("seed", range(3))
def test_windows_and_cuts_equal_the_same_stretch_of_a_whole_read(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    path = save(tmp_path / f"a.{suffix}", tone(440, seconds=rng.uniform(2, 4), channels=2))
    (whole,), (size, hop) = read_samples(path), rng.integers(2000, 12_000, 2)
    windows = read_samples(path, windows=Windows(size / 16000, hop / 16000))
    for index, window in enumerate(windows):
        np.testing.assert_array_equal(window, whole[hop * index :][:size])
    assert len(whole) - (hop * index + size) < max(hop - size, 0) + 800
    cuts = read_samples(cut(opened(ascgpu.read([path], ["a"], clip_seconds=size / 16000))).clips)
    assert len(cuts) == round(len(whole) / size)
    np.testing.assert_array_equal(np.concatenate(cuts), whole)


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_a_quiet_recording_is_not_silence(tmp_path, subtype):
    fading = tone(440, seconds=2) * np.geomspace(1, 0.03, 32000)[:, None]
    path = save(tmp_path / "a.wav", 10 ** (-90 / 20) * fading / fading.std(), subtype=subtype)
    ((durations,),) = computed([Duration()], path)
    assert durations[0].tolist() == pytest.approx([2, 2], abs=1e-3)


@pytest.mark.parametrize("gains", [[1, -1], [1, -0.9], [1, -(0.5**0.5), 0, -(0.5**0.5)]])
def test_channels_that_nearly_cancel_are_not_averaged(gains):
    hiss = np.random.default_rng(0).normal(0, 1e-3, (8000, len(gains)))
    cancelling, ordinary = (tone(440) * gains + hiss).astype("f4"), tone(900, channels=len(gains))
    together = computed([LogMel()], ordinary, cancelling)
    apart = computed([LogMel()], ordinary.mean(1), cancelling[:, 0])
    torch.testing.assert_close(together, apart, atol=1e-4, rtol=0)


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    content = bytearray(save(tmp_path / "a.wav", tone(440)).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert len(read_samples(tmp_path / "a.wav")[0]) == 8000


def spoil(folder):
    """Bad files, by the word that must name their cause."""
    (folder / "zero.wav").write_bytes(b"")
    (folder / "text.wav").write_text("not audio")
    (folder / "phone.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(99))
    save(folder / "unscaled.wav", 32768 * tone(300), subtype="FLOAT")
    save(folder / "header.wav", tone(300)[:0])
    save(folder / "short.wav", tone(300)[:200])
    save(folder / "nan.wav", np.where(np.arange(8000) == 77, np.nan, 0.1), subtype="FLOAT")
    (folder / "gone.wav").symlink_to(folder / "nowhere")
    causes = (
        "empty",
        "decoded",
        "decoded",
        "divide them by 32768",
        "empty",
        "too short",
        "not finite",
        "missing",
    )
    names = "zero.wav text.wav phone.m4a unscaled.wav header.wav short.wav nan.wav gone.wav"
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


@pytest.mark.parametrize("narrow,rate", [([0, 20], 16000), ([5], 16000), (range(8), 8000)])
def test_a_few_low_rate_files_cost_the_others_nothing(train, tmp_path, narrow, rate):
    root = tone_folder(tmp_path / "data", clips=20)
    for number in narrow:
        label, pitch = ("low", 300) if number < 20 else ("high", 848)
        save(root / f"{label}/{number % 20}.wav", tone(pitch, number, rate=8000), 8000)
    source = train.on_folder(root)["source"]
    assert (source["rate"], source["bandwidth"]) == (rate, 1 if rate == 16000 else 0.8)
    assert len(command("predict", train.out, root).ok().rows) == 40


def test_a_header_that_disagrees_is_named_on_every_run(train, tones):
    for suffix in "wav", "flac":
        content = save(tones / f"low/cut.{suffix}", tone(300, len(suffix), 4)).read_bytes()
        (tones / f"low/cut.{suffix}").write_bytes(content[: len(content) // 6])
    for _ in "cold", "warm":
        train.on_folder(tones)
        assert "low/cut.wav declares 4.0 s but holds 0.7 s" in train.finished.out
        assert "low/cut.flac" in train.finished.out
    assert "cut.wav declares 4.0 s" in command("predict", train.out, tones).ok().err


def test_a_file_too_long_for_one_clip_is_refused_but_can_be_windowed(train, tones, monkeypatch):
    train.on_folder(tones)
    monkeypatch.setattr("ascgpu.audio.cursor.MOST_VALUES", 5000)
    command("predict", train.out, tones / "low/0.wav").fails("--window")
    assert len(command("predict", train.out, tones / "low/0.wav", "--window", 0.25).ok().rows) == 2


@pytest.mark.parametrize("dtype", ["<f4", "<f8", ">f4", "<f2", "<i2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_is_read_in_any_type_and_order(tmp_path, dtype, order):
    frames = np.random.default_rng(0).integers(-99, 99, (30, 4))
    np.save(path := tmp_path / "a.npy", frames.astype(dtype, order=order))
    np.testing.assert_array_equal(
        computed([LogMel()], path, rate=50, kind="features")[0][0], frames
    )
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="truncated"):
        computed([LogMel()], path, rate=50, kind="features")
