"""What grows with the batches and must not grow with the clips, and the kernels' twins."""

from collections import Counter
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import ascgpu
from ascgpu.audio.batches import Reading, Request, batches
from ascgpu.audio.formats import SampleFormat, to_floats
from ascgpu.audio.source import Source
from ascgpu.features import Cqcc, Mfcc, Nobtc, Scfc, ShortTerm
from ascgpu.features.base import Pooled
from ascgpu.features.transforms import pcm
from ascgpu.systems import Ensemble
from tests.helpers import computed, python, save, tone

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
    for module in "spectrum", "views", "constant_q":
        monkeypatch.setattr(f"ascgpu.features.transforms.{module}.tile_values", lambda _: 1 << 27)


def test_calls_copies_and_waits_do_not_grow_with_the_clips_of_a_batch(tmp_path, like_a_gpu):
    paths = list(short_files(tmp_path, 100))
    inputs = [Mfcc(), *map(Pooled, (Nobtc(), Scfc(), ShortTerm())), *Ensemble().inputs]
    few, many = (counts_of(lambda n=n: computed(inputs, *paths[:n])) for n in (10, 100))
    per_clip = counts_of(lambda: [rows[0] for rows in [torch.ones(1)] * len(inputs)])[0]
    many[0] -= 90 * per_clip  # the test's own picking of each clip's rows
    assert (many <= 1.1 * few).all()


def test_equal_clips_share_the_constant_q_transform(like_a_gpu):
    few, many = (counts_of(lambda n=n: Cqcc()(torch.ones(n, 2000), 16000)) for n in (2, 20))
    assert (many == few).all()


@pytest.mark.parametrize("system", ["gmm", "ensemble", "mlp", "svm"])
def test_nor_do_those_of_predicting(tmp_path, like_a_gpu, system):
    paths = list(short_files(tmp_path / "many", 100))
    classifier = ascgpu.fit(ascgpu.read(paths[:8], [0, 1] * 4), system, folds=2)
    few, many = (counts_of(lambda n=n: list(classifier.predict_each(paths[:n]))) for n in (10, 100))
    assert (many <= 1.3 * few).all()


def test_buffers_are_reused_and_reading_stays_just_ahead(tmp_path):
    paths, allocated = list(short_files(tmp_path, 60)), []

    def allocate(size):
        allocated.append(size)
        return np.empty(size, np.uint8)

    reading = Reading(Source(rate=16000), batch_bytes=50_000, threads=2, allocate=allocate)
    pieces = [
        [p.request for p in batch.pieces] for batch in batches([*map(Request, paths)], reading)
    ]
    assert len(pieces) > 20
    assert np.concatenate(pieces).tolist() == list(range(60))
    assert len(allocated) == 4  # two for each thread


@pytest.mark.parametrize("encoding", ["int16", "int24", "int32"])
def test_torch_converts_pcm_as_the_host_does(encoding):
    format = SampleFormat(8000, 3, encoding)
    raw = np.random.default_rng(0).integers(256, size=(77, format.frame_bytes), dtype=np.uint8)
    np.testing.assert_array_equal(
        pcm.samples_in_torch(torch.tensor(raw), format), to_floats(raw, format)
    )


def test_the_kernels_equal_their_twins_in_the_interpreter(warm_python):
    pytest.importorskip("triton")
    arguments = "-m", "experiments.feature_kernel_check", "cpu"
    assert "agree" in python(*arguments, program=warm_python, TRITON_INTERPRET="1").ok().out


@pytest.mark.cuda
def test_the_kernels_equal_their_twins_on_cuda():
    import_module("experiments.feature_kernel_check").check(torch.device("cuda", 0))


@pytest.mark.parametrize("architecture", [80, 89, 90])
def test_the_kernels_compile(architecture):
    triton = pytest.importorskip("triton")
    fused = import_module("ascgpu.features.transforms.kernels.fused")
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
