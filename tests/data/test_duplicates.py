import io

import numpy as np
import pytest
import soundfile
import soxr

from ascgpu.data.splits.duplicates import WIDTH, duplicates_among, originals
from tests.helpers import fingerprints_of

RATE = 16000


def logmel(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples, 640)[::320] * np.hamming(640)
    mels = np.log1p(np.fft.rfftfreq(640, 1 / RATE) / 700)
    bands = np.maximum(0, 1 - np.abs(41 * mels[:, None] / mels[-1] - np.arange(1, 41)))
    return np.log(np.abs(np.fft.rfft(frames)) ** 2 @ bands + 1e-6).astype("f4")


def prints_of(clips):
    return fingerprints_of(np.concatenate(clips), np.array([len(clip) for clip in clips]))


def hum(seed, seconds=2.0):
    """Recordings of one steady sound, with one fade, which differ only in their noise."""
    time = np.arange(round(seconds * RATE)) / RATE
    noise = np.random.default_rng(seed).standard_normal(len(time))
    return (0.2 * np.sin(2000 * time) + 0.02 * noise) * np.exp(-time)


def coded(samples, container):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, format=container)
    file.seek(0)
    return soundfile.read(file)[0]


CHANGES = {
    "quieter": lambda x: coded(0.1 * x, "WAV"),
    "resampled": lambda x: soxr.resample(soxr.resample(x, RATE, 8000), 8000, RATE),
    "mp3": lambda x: coded(x, "MP3"),
    "ogg": lambda x: coded(x, "OGG"),
    "delayed": lambda x: np.r_[1e-5 * x[-500:], x, 1e-5 * x[:900]],
    "filtered": lambda x: np.convolve(x, [1, -0.9], "same"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_is_found_and_another_recording_of_the_sound_is_not(change):
    known = prints_of([logmel(hum(seed)) for seed in range(4)])
    changed = prints_of([logmel(CHANGES[change](hum(seed))) for seed in range(2, 6)])
    assert duplicates_among(changed, known).tolist() == [True, True, False, False]


@pytest.mark.parametrize("seconds", [0.06, 0.1, 0.3, 0.5])
def test_brief_recordings_of_a_steady_sound_are_no_duplicates(seconds):
    prints = prints_of([logmel(hum(seed, seconds)) for seed in range(100)])
    assert originals(prints).tolist() == list(range(100))


@pytest.mark.parametrize("bands", [1, 3, 12, 40, 60, 512])
def test_any_frames_give_rows_that_do_not_depend_on_the_batch(bands):
    rng = np.random.default_rng(bands)
    clips = [rng.standard_normal((n, bands), "f4") for n in (1, 1, 2, 3, 4, 50, 60, 700)]
    prints = prints_of([*clips, *clips])
    assert prints.shape == (16, WIDTH)
    assert np.isfinite(prints).all()
    assert np.array_equal(prints[:8], np.concatenate([prints_of([clip]) for clip in clips]))
    assert originals(prints).tolist() == 2 * list(range(8))


def test_frames_that_do_not_move_are_duplicates_only_if_equal():
    rows = np.eye(100, dtype="f4")[[*range(100), 7]]
    for frames in 1, 20:
        prints = prints_of([np.tile(row, (frames, 1)) for row in rows])
        assert originals(prints).tolist() == [*range(100), 7]


def test_duplicates_are_found_among_thousands():
    rng = np.random.default_rng(0)
    frames = rng.standard_normal((4000, 32, 40), "f4")
    frames[3000:] = frames[:1000] - 2 + 0.2 * frames[3000:]
    prints = fingerprints_of(frames.reshape(-1, 40), np.full(4000, 32))
    assert originals(prints).tolist() == [*range(3000), *range(1000)]
    assert duplicates_among(prints[:3], prints[:0]).tolist() == [False] * 3
    assert duplicates_among(prints[:0], prints[:0]).tolist() == []
