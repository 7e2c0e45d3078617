import numpy as np
import pytest
import scipy.linalg
import soundfile
import torch
import torchaudio

from ascgpu import UserError
from ascgpu.cli.hydra_app import composed
from ascgpu.core.plain import build, describe
from ascgpu.features import views
from ascgpu.features.fingerprint import Fingerprint
from ascgpu.features.logmel import LogMel
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.nobtc import Nobtc
from ascgpu.features.scfc import Scfc
from ascgpu.features.tiles import Duration, Tiles
from ascgpu.features.views import Pooled
from experiments import formulas
from tests.helpers import FEATURES, ROOT, computed, save, tone

VECTORS = ROOT / "tests/vectors"


def feature(name):
    return build({"kind": name})


def assert_columns_close(found, expected, share):
    assert found.shape == expected.shape
    assert (np.abs(np.asarray(found) - expected) / expected.std(0)).max() < share


@pytest.mark.parametrize(
    "name,share", [("mfcc_dcase2016", 1e-4), ("short_term", 1e-4), ("cqcc", 1e-3)]
)
def test_equals_the_original_programs(name, share):
    samples, rate = soundfile.read(VECTORS / "signal.wav", dtype="float32")
    expected = np.load(VECTORS / f"{name}.npy")
    assert_columns_close(feature(name)(torch.from_numpy(samples), rate), expected, share)


@pytest.mark.parametrize("rate,seconds", [(44100, 7.01), (22050, 0.5), (8000, 0.06)])
@pytest.mark.parametrize("name", ["nobtc", "scfc", "cqcc", "short_term"])
def test_equals_float64_formulas(name, rate, seconds):
    x = tone(440, seconds=seconds, rate=rate)[:, 0]
    found, expected = (
        feature(name)(torch.from_numpy(x), rate),
        getattr(formulas, name)(x.astype("f8"), rate),
    )
    assert found.shape == expected.shape
    wrong = np.abs(found.numpy() - expected) > 2e-3 * expected.std(0) + 2e-5 * np.abs(expected)
    assert wrong.mean() <= (1e-3 if name == "short_term" else 0)  # near ties of its maxima


@pytest.mark.parametrize("rate,size", [(44100, 2048), (16000, 1024), (11025, 512)])
def test_mfcc_and_logmel_equal_torchaudio(rate, size):
    x = torch.from_numpy(tone(440, seconds=6, rate=rate)[:, 0])
    framing = {"n_fft": size, "win_length": round(0.04 * rate), "hop_length": round(0.02 * rate)}
    framing |= {"n_mels": 40, "window_fn": torch.hamming_window}
    cepstra = torchaudio.transforms.MFCC(rate, 20, log_mels=True, melkwargs=framing)(x)
    first = torchaudio.functional.compute_deltas(cepstra, 9)
    expected = torch.cat([cepstra, first, torchaudio.functional.compute_deltas(first, 9)]).T
    torch.testing.assert_close(Mfcc()(x, rate), expected, atol=1e-4, rtol=1e-4)
    bands = torchaudio.transforms.MelSpectrogram(
        rate, power=1, norm="slaney", mel_scale="slaney", **framing
    )
    torch.testing.assert_close(LogMel()(x, rate), bands(x).log().T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", FEATURES)
def test_is_finite_on_silence_and_the_same_in_a_batch(name):
    loud, quiet = tone(500, seconds=1)[:, 0], 1e-3 * tone(900, seconds=1)[:, 0]
    batch = torch.tensor(np.stack([loud, 0 * loud, quiet, loud * (np.arange(16000) > 7000)]))
    alone = torch.stack([feature(name)(row, 16000) for row in batch])
    assert alone.isfinite().all()
    assert torch.equal(feature(name)(batch, 16000), alone)


VIEWS = [
    Pooled(),
    views.Percentiles(LogMel(), slopes=True),
    views.Patterns(LogMel(), frame_step=4, ternary=True),
    views.Modulation(LogMel()),
    views.Covariance(),
    Fingerprint(LogMel()),
    Tiles(Pooled(), 0.25),
]


@pytest.mark.parametrize("seed", range(3))
def test_a_clips_values_depend_on_neither_its_batch_nor_the_threads(seed, threads, tmp_path):
    rng, inputs = np.random.default_rng(seed), [*map(feature, FEATURES), *VIEWS, Duration()]
    paths = []
    for clip, seconds in enumerate([0.05, 0.6, 0.6, *rng.uniform(0.05, 3, 4)]):
        samples = tone(200 + 300 * clip, seed, seconds, channels=1 + clip % 2)
        samples[slice(*np.sort(rng.integers(1, len(samples), 2)))] *= clip % 3 > 0  # a silent gap
        subtype = ["PCM_24", "PCM_16", "FLOAT"][rng.integers(3)]
        paths.append(save(tmp_path / f"{clip}.wav", samples, subtype=subtype))
    threads(1)
    alone = [computed(inputs, path)[0] for path in paths]
    threads(3)
    for expected, together in zip(alone, computed(inputs, *paths), strict=True):
        for wanted, one, other in zip(inputs, expected, together, strict=True):
            slack = 1e-6 * isinstance(wanted, views.Covariance)  # LAPACK shares out its sums
            assert (one - other).abs().max() <= slack, wanted


def test_a_tile_is_computed_as_a_clip_of_its_own():
    x = tone(440, seconds=1)
    ((tiled,),) = computed([Tiles(Mfcc(), 0.5)], x)
    assert torch.equal(
        tiled, torch.cat([rows for (rows,) in computed([Mfcc()], x[:8000], x[8000:])])
    )


def test_a_long_window_is_a_setting_like_any_other():
    long = LogMel(window=np.float32(0.0625), bands=np.int64(30))
    assert long == LogMel(window=0.0625, bands=30)
    assert computed([long], tone(300, seconds=0.07))[0][0].shape == (4, 30)
    with pytest.raises(UserError, match=r"too short: 0.055 s, and 0.0625 s is the least"):
        computed([long], tone(300, seconds=0.055))


@pytest.mark.parametrize("name", FEATURES)
def test_the_config_has_the_classs_defaults(name):
    config = composed("train", ["system=gmm", f"features={name}", "output_dir=out"])["features"]
    assert config == describe(feature(name))


def test_scfc_gives_silence_each_bands_centre():
    np.testing.assert_allclose(
        Scfc()(torch.zeros(800), 16000)[0], np.linspace(0, 8000, 62)[1:-1], 1e-6
    )


def test_channels_are_what_they_say_and_a_spectrum_is_shared(monkeypatch):
    x = tone(440, channels=2)
    left, right = x.T
    signals = {"left": left, "right": right, "mid": (left + right) / 2, "side": (left - right) / 2}
    wanted = [kind(channel=name) for name in signals for kind in (Nobtc, Scfc)]
    expected = [own(torch.tensor(signals[own.channel]), 16000) for own in wanted]
    transforms, rfft = [], torch.fft.rfft
    monkeypatch.setattr(torch.fft, "rfft", lambda frames: transforms.append(1) or rfft(frames))
    torch.testing.assert_close(computed(wanted, x)[0], expected)
    assert len(transforms) == len(signals)


def test_channels_that_cancel_are_not_taken_for_silence():
    x = tone(440)
    torch.testing.assert_close(*computed([Mfcc()], np.c_[x, -x], x))


@pytest.mark.parametrize("seed", range(5))
def test_padding_with_silence_changes_nothing(seed):
    x = tone(440, seed, channels=2)
    padded = np.pad(x, (np.random.default_rng(seed).integers(0, 20_000, 2), (0, 0)))
    torch.testing.assert_close(*computed([Mfcc()], padded, x), rtol=0, atol=0)


def test_no_frame_or_delta_touches_a_silent_gap():
    before, after = tone(300, seconds=1), 0.01 * tone(3000, seconds=1)
    ((frames,),) = computed([Mfcc()], np.concatenate([before, 0 * before, after]))
    apart = torch.cat([Mfcc()(torch.tensor(own[:, 0]), 16000) for own in (before, after)])
    assert len(frames) > 80
    assert torch.cdist(frames.double(), apart.double()).amin(1).max() < 1e-3


def test_views_equal_plain_formulas():
    x = np.random.default_rng(0).standard_normal((41, 6)).astype("f4")
    frames = torch.from_numpy(x)
    expected = np.percentile(np.diff(x), [5, 50, 95], axis=0).reshape(1, -1)
    np.testing.assert_allclose(views.Percentiles(Mfcc(), True).summarise(frames), expected, 1e-5)
    logarithm = scipy.linalg.logm(np.cov(x.T, bias=True) + 1e-4 * np.eye(6))
    found = views.Covariance(Mfcc()).summarise(frames)
    assert found.norm().item() == pytest.approx(np.linalg.norm(logarithm), rel=1e-4)
    assert found[0, 0].item() == pytest.approx(logarithm[0, 0], abs=1e-4)

    counts, ring = (
        np.zeros((2, 256)),
        [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)],
    )
    for t, b in np.ndindex(x.shape):
        near = np.array([x[np.clip(t + 2 * dt, 0, 40), np.clip(b + db, 0, 5)] for dt, db in ring])
        counts[b // 3, (near > x[t, b] + 0.5) @ 2 ** np.arange(8)] += 1
    found = views.Patterns(Mfcc(), frame_step=2, margin=0.5, zones=2).summarise(frames)
    np.testing.assert_allclose(found[0] ** 2 * 41, counts.ravel(), 1e-5)


@pytest.mark.parametrize("count", [5, 77])
def test_modulation_equals_its_formula(count):
    x = np.random.default_rng(0).standard_normal((count, 60))
    padded = np.pad(x - x.mean(0), ((0, max(0, 32 - count)), (0, 0)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (32, 16))[::16, ::11]
    taper = np.outer(np.hanning(33)[:-1], np.hanning(18)[1:-1])
    power = (np.abs(np.fft.rfft2(patches * taper)) ** 2).mean(0)
    rates = [part.mean(1) for part in np.split(power, [1, 2, 4, 8, 16, 24, 28, 31], 1)]
    found = views.Modulation().summarise(torch.from_numpy(x))
    np.testing.assert_allclose(found[0], np.log(np.stack(rates, 1) + 0.01).ravel(), atol=1e-4)


def test_modulation_peaks_at_the_rate_of_a_tremolo():
    frames = torch.sin(2 * torch.pi * 6 / 32 * torch.arange(400.0))[:, None].repeat(1, 60)
    spectrum = views.Modulation(Mfcc()).summarise(frames).view(5, 9, 9)
    assert (
        spectrum[:, :5].flatten(1).argmax(1).tolist() == [3 * 9] * 5
    )  # rates 4 to 7, flat in bands


@pytest.mark.cuda
@pytest.mark.parametrize("name", FEATURES)
def test_cuda_equals_the_cpu(name):
    batch = torch.tensor(np.stack([tone(500, seed, 2)[:, 0] for seed in range(3)]))
    expected, found = feature(name)(batch, 16000), feature(name)(batch.cuda(), 16000).cpu()
    assert (
        (found - expected).abs() > 1e-2 * expected.std(1, keepdim=True) + 1e-4
    ).float().mean() < 1e-3
