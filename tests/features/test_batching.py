"""What grows with the batches and must not grow with the clips, and the kernels' twins."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import ascgpu
from ascgpu.audio.formats import SampleFormat, Source, to_floats
from ascgpu.core.frames import Frames
from ascgpu.data.corpus import Clip
from ascgpu.features import Cqcc, Mfcc, Nobtc, Scfc, ShortTerm
from ascgpu.features.base import Feature
from ascgpu.features.tiles import Duration, Tiles
from ascgpu.features.views import Pooled
from ascgpu.pipeline import batches as pipeline
from ascgpu.pipeline import channels as pcm
from ascgpu.pipeline.reading import Reading, buffers
from ascgpu.systems import Ensemble
from tests.helpers import batches_of, command, computed, save, tone

# On a GPU, each of these copies between the host and the device, or waits for the device.
COPIES, WAITS = {"to", "cpu"}, {"cpu", "item", "tolist", "nonzero", "__bool__", "bincount"}


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts[function.__name__] += 1
        return function(*args, **(kwargs or {}))


def counts_of(work):
    work()  # fills the tables that are made once
    with Calls() as calls:
        work()
    total = calls.counts.total()
    return np.array(
        [total, *(sum(calls.counts[name] for name in kind) for kind in (COPIES, WAITS))]
    )


def short_files(folder, count):
    """Of unequal lengths, each with silence at its start and in its middle."""
    rng = np.random.default_rng(0)
    for clip in range(count):
        samples = tone(300 + 900 * (clip % 2), clip, rng.uniform(0.2, 0.3), channels=2)
        samples[:50] = samples[1000:1300] = 0
        yield save(folder / f"{clip % 2}/{clip}.wav", samples, subtype="PCM_24")


@pytest.fixture
def like_a_gpu(monkeypatch):
    """With its tiles, which hold a whole batch."""
    for module in "spectrum", "views", "cqcc":
        monkeypatch.setattr(f"ascgpu.features.{module}.tile_values", lambda _: 1 << 27)


def test_calls_copies_and_waits_do_not_grow_with_the_clips_of_a_batch(tmp_path, like_a_gpu):
    paths = list(short_files(tmp_path, 100))
    inputs = [Mfcc(), *map(Pooled, (Nobtc(), Scfc(), ShortTerm())), *Ensemble().inputs]
    few, many = (counts_of(lambda n=n: computed(inputs, *paths[:n])) for n in (10, 100))
    per_clip = counts_of(lambda: [rows[0] for rows in [torch.ones(1)] * len(inputs)])[0]
    many[0] -= 90 * per_clip  # the test's own picking of each clip's rows
    assert (many <= 1.1 * few).all()


@pytest.fixture
def a_file_a_batch(monkeypatch):
    return lambda: monkeypatch.setattr(pipeline, "Reading", partial(Reading, batch_bytes=1000))


def test_many_batches_are_summarised_at_once_with_the_same_bits(tmp_path, a_file_a_batch):
    sizes = []

    @dataclass(frozen=True)
    class Watched(Pooled):
        def summarise_batch(self, clips):
            sizes.append(len(clips))
            return super().summarise_batch(clips)

    paths = list(short_files(tmp_path, 12))
    save(paths[3], tone(500), subtype="FLOAT")  # another format
    inputs = [Watched(), Mfcc(), Duration(), Tiles(Pooled(), 0.125), *Ensemble().inputs]
    together = computed(inputs, *paths)
    a_file_a_batch()
    for one, other in zip(together, computed(inputs, *paths), strict=True):
        assert all(map(torch.equal, one, other, strict=True))
    assert sizes == [12, 12]
    computed([Watched(), Cqcc()], *paths[:3])  # slow features reach the cache batch by batch
    assert sizes[2:] == [1, 1, 1]


def test_a_plugin_may_return_and_overwrite_its_samples(tmp_path, a_file_a_batch):
    @dataclass(frozen=True, kw_only=True)
    class Doubled(Feature):
        def compute(self, samples, rate):
            return samples.mul_(2)[:, None]

    clips = [tone(300, seed) for seed in range(8)]
    a_file_a_batch()
    for clip, (doubled, mfcc) in zip(clips, computed([Doubled(), Mfcc()], *clips), strict=True):
        np.testing.assert_array_equal(doubled, 2 * clip)
        assert torch.equal(mfcc, Mfcc()(clip[:, 0], 16000))


@pytest.mark.parametrize(
    ("kind", "bad", "cause"),
    [("audio", np.nan, "finite"), ("audio", 4e3, "±4000"), ("logmel", -np.inf, "finite")],
)
def test_bad_values_spoil_only_their_own_clip(kind, bad, cause):
    shape = (8000, 1) if kind == "audio" else (50, 40)
    clips = np.random.default_rng(0).normal(0, 0.1, (3, *shape)).astype("f4")
    clips[1, -1, 0] = bad
    (batch,) = batches_of([Mfcc()], *clips, kind=kind)
    assert cause in str(batch.failures[1][1])
    alone = computed([Mfcc()], clips[0], clips[2], kind=kind)
    assert [torch.equal(a, b) for a, (b,) in zip(batch.inputs[Mfcc()], alone, strict=True)] == [
        1,
        1,
    ]


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_stay_within_their_sequence(seed):
    rng = np.random.default_rng(seed)
    frames = Frames(torch.empty(99, 1), rng.integers(80, size=9), rng.integers(1, 14, 9))
    steps = rng.integers(-5, 6, 4).tolist()
    assert frames.neighbours(steps).tolist() == [
        [start + min(max(time + step, 0), length - 1) for step in steps]
        for start, length in zip(frames.starts, frames.lengths, strict=True)
        for time in range(length)
    ]


@pytest.mark.parametrize("channels", [2, 255, 256, 257, 1024])
def test_the_mix_of_many_loud_channels_does_not_overflow(channels):
    raw = torch.tensor([[255, 255, 127] * channels, [0, 0, 128] * channels], dtype=torch.uint8)
    mixed = pcm.mix(raw, SampleFormat(8000, channels, "int24"), [1 / channels] * channels)
    np.testing.assert_allclose(mixed, [1, -1], 1e-6)


def test_equal_clips_share_the_constant_q_transform(like_a_gpu):
    few, many = (counts_of(lambda n=n: Cqcc()(torch.ones(n, 2000), 16000)) for n in (2, 20))
    assert (many == few).all()


@pytest.mark.parametrize("system", ["gmm", "ensemble", "mlp", "svm"])
def test_nor_do_those_of_predicting(tmp_path, like_a_gpu, system):
    paths = list(short_files(tmp_path / "many", 100))
    classifier = ascgpu.fit(ascgpu.read(paths[:8], [0, 1] * 4), system, folds=2)
    few, many = (counts_of(lambda n=n: list(classifier.predict_each(paths[:n]))) for n in (10, 100))
    assert (many <= 1.3 * few).all()


@pytest.mark.parametrize(("threads", "count"), [(1, 1), (2, 4)])
def test_buffers_are_reused_and_reading_stays_just_ahead(tmp_path, threads, count):
    paths, allocated = list(short_files(tmp_path, 60)), []

    def allocate(size):
        allocated.append(size)
        return np.empty(size, np.uint8)

    reading = Reading(Source(rate=16000), batch_bytes=50_000, threads=threads, allocate=allocate)
    clips = [Clip(path, "") for path in paths]
    read = [[clip.path for clip in buffer.clips] for buffer in buffers(clips, reading)]
    assert len(read) > 20
    assert [path for some in read for path in some] == paths
    assert len(allocated) == count


@pytest.mark.parametrize("encoding", ["int16", "int24", "int32"])
def test_torch_converts_pcm_as_the_host_does(encoding):
    format = SampleFormat(8000, 3, encoding)
    raw = np.random.default_rng(0).integers(256, size=(77, format.frame_bytes), dtype=np.uint8)
    np.testing.assert_array_equal(
        pcm.samples_in_torch(torch.tensor(raw), format), to_floats(raw, format)
    )


@pytest.mark.cuda
def test_the_kernels_equal_their_twins(triton_kernels):
    assert "agree" in command("experiments.feature_kernel_check", "cuda").ok().out


@pytest.mark.parametrize("architecture", [80, 89, 90])
def test_the_kernels_compile(architecture):
    triton = pytest.importorskip("triton")
    fused = import_module("ascgpu.features.kernels")
    pointers = dict.fromkeys(["weights", "out", "samples", "taper", "bank"], "*fp32")
    pointers |= {"raw": "*u8", "table": "*i64", "spectra": "*i64"}
    block = {"BLOCK": fused.SAMPLES_A_PROGRAM}
    for kernel, constants in (
        (fused.mix_kernel, {"CHANNELS": 2, "BYTES": 3, "IS_FLOAT": False, **block}),
        (fused.framing_kernel, block),
        (fused.mel_kernel, {"SQUARED": False, **fused.MEL_BLOCKS}),
    ):
        types = {
            name: "constexpr" if name in constants else pointers.get(name, "i32")
            for name in kernel.arg_names
        }
        source = triton.compiler.ASTSource(kernel, types, constants)
        target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
        assert triton.compile(source, target, fused.LAUNCH).metadata.shared <= 99 * 1024
