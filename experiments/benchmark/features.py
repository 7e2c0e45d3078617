"""Features of signals in memory, and of files into the cache."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import torchaudio
from torch import Tensor

from ascgpu.data.folder import read_folder
from ascgpu.evaluation.plan import Plan
from ascgpu.features.cqcc import Cqcc
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.short_term import ShortTerm
from ascgpu.parallel import serial_ops
from ascgpu.runtime.store import Store
from ascgpu.systems.gmm import Gmm
from experiments import formulas
from experiments.benchmark.inputs import RATE, Inputs, sound, write_sounds
from experiments.benchmark.timing import Row, Work, each_peer, extra_memory

Peer = Callable[[Tensor], Work]  # sets up for [clips, samples], outside the timing


def _with_deltas(cepstra: Tensor) -> Tensor:
    first = torchaudio.functional.compute_deltas(cepstra, 9)
    return torch.cat([cepstra, first, torchaudio.functional.compute_deltas(first, 9)], -2)


@cache
def _transform(device: torch.device) -> torch.nn.Module:
    framing = {
        "n_fft": 2048,
        "win_length": 1764,
        "hop_length": 882,
        "window_fn": torch.hamming_window,
    }
    return torchaudio.transforms.MFCC(
        RATE, 20, log_mels=True, melkwargs=framing | {"n_mels": 40}
    ).to(device)


def _torchaudio(x: Tensor) -> Work:
    return lambda: _with_deltas(_transform(x.device)(x))


def _librosa(x: Tensor) -> Work:
    from librosa.feature import delta, mfcc

    def work() -> Any:
        framing: dict[str, Any] = {
            "n_fft": 2048,
            "win_length": 1764,
            "hop_length": 882,
            "window": "hamming",
        }
        cepstra = mfcc(y=x.numpy(), sr=RATE, n_mfcc=20, n_mels=40, htk=True, **framing)
        return delta(delta(cepstra, mode="nearest"), mode="nearest")

    return work


def _nnaudio(x: Tensor) -> Work:
    from nnAudio.features import MFCC

    layer = MFCC(
        RATE, 20, verbose=False, n_fft=2048, hop_length=882, n_mels=40, window="hamming"
    ).to(x.device)
    return lambda: _with_deltas(layer(x))


def _audioflux(x: Tensor) -> Work:
    import audioflux
    from audioflux.type import SpectralDataType, SpectralFilterBankScaleType, WindowType

    bands = audioflux.BFT(
        40, 11, RATE, window_type=WindowType.HAMM, slide_length=882,
        scale_type=SpectralFilterBankScaleType.MEL, data_type=SpectralDataType.POWER,
    )  # fmt: skip
    basis = torchaudio.functional.create_dct(20, 40, "ortho").T
    return lambda: _with_deltas(basis @ torch.from_numpy(np.log(bands.bft(x.numpy(), 1) + 1e-6)))


def _nnaudio_cqt(x: Tensor) -> Work:
    """A constant-Q transform alone, at the same bins and frame rate: it has no cepstra."""
    from nnAudio.features import CQT2010v2

    layer = CQT2010v2(RATE, 256, RATE / 1024, n_bins=863, bins_per_octave=96, verbose=False).to(
        x.device
    )
    return lambda: layer(x)


def _formula(function: Callable[[np.ndarray, int], np.ndarray]) -> Peer:
    return lambda x: lambda: [function(row, RATE) for row in x.double().numpy()]


def _row(
    inputs: Inputs, task: str, feature: Any, clips: int, seconds: float, peers: dict[str, Peer]
) -> Row:
    clips, seconds = inputs.scaled(clips), max(1, seconds * inputs.scale)
    x = torch.from_numpy(sound(seconds, channels=clips).T.copy()).to(inputs.device)
    ours = partial(feature, x if clips > 1 else x[0], RATE)
    memory, own = extra_memory(ours, inputs.device), inputs.time(ours)

    def measure(peer: Peer) -> float:
        with torch.no_grad():
            return inputs.time(peer(x))

    row = Row(
        task,
        f"{clips} × {seconds:g} s",
        own,
        each_peer({n: partial(measure, p) for n, p in peers.items()}),
        memory,
    )
    if isinstance(feature, Mfcc):
        frames = x.new_zeros(256 if x.is_cpu else 1 << 16, 2048)  # on a CPU, in cache
        with serial_ops():
            each_frame = inputs.time(lambda: torch.fft.rfft(frames), 0.3) / len(frames)
        row.floor_seconds = (
            each_frame * x.numel() / 882 / (torch.get_num_threads() if x.is_cpu else 1)
        )
    return row


def mfcc(inputs: Inputs) -> Iterator[Row]:
    peers: dict[str, Peer] = {"torchaudio": _torchaudio, "nnAudio": _nnaudio}
    cases: list[tuple[int, float]] = [(64, 30)]
    if inputs.device.type == "cpu":
        peers |= {"librosa": _librosa, "audioFlux": _audioflux}
        cases = [(1, 30), (1, 3), (1, 300), (32, 5)]
    for clips, seconds in cases:
        yield _row(inputs, "MFCC with deltas", Mfcc(), clips, seconds, peers)


def cqcc(inputs: Inputs) -> Iterator[Row]:
    if inputs.device.type == "cuda":
        yield _row(inputs, "CQCC", Cqcc(), 32, 10, {"nnAudio": _nnaudio_cqt})
        return
    for seconds in 10, 1, 60:
        yield _row(inputs, "CQCC", Cqcc(), 1, seconds, {"NumPy": _formula(formulas.cqcc)})


def short_term(inputs: Inputs) -> Iterator[Row]:
    for seconds in 10, 1, 100:
        yield _row(
            inputs,
            "Short-term features",
            ShortTerm(),
            1,
            seconds,
            {"NumPy": _formula(formulas.short_term)},
        )


def _peer_file(path: Path, out: Path) -> None:
    samples = torch.from_numpy(soundfile.read(path, dtype="float32")[0].T)
    np.save(out / path.name, _torchaudio((samples[0] + samples[1]) / 2)().T.numpy())


def _files_row(inputs: Inputs, count: int, seconds: float) -> Row:
    folder = write_sounds(inputs.scratch / "files", count, seconds, 2)
    out, data = (
        inputs.scratch / "cached",
        {"input": "audio", "rate": None, "frame_rate": 50, "clip_seconds": None},
    )

    def afresh(work: Work) -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        work()

    def ours() -> None:
        Plan.of(read_folder(folder, "audio").clips, data, Gmm()).load(Store(out), inputs.device)

    memory, own = (
        extra_memory(partial(afresh, ours), inputs.device),
        inputs.time(partial(afresh, ours), 3),
    )
    # The pool is started, and its imports are made, outside the timing.
    with multiprocessing.get_context("spawn").Pool(
        os.cpu_count(), torch.set_num_threads, (1,)
    ) as pool:
        peer = partial(pool.map, partial(_peer_file, out=out), sorted(folder.rglob("*.wav")))
        afresh(peer)
        peers: dict[str, float | str] = {
            "soundfile, torchaudio": inputs.time(partial(afresh, peer), 3)
        }
    shutil.rmtree(folder)
    return Row(
        "Files to cached MFCCs", f"{count} × {seconds:g} s, 24-bit stereo", own, peers, memory
    )


def files(inputs: Inputs) -> Iterator[Row]:
    for count, seconds in (60, 30), (300, 5), (6, 300):
        yield _files_row(inputs, inputs.scaled(count, 2), max(1, seconds * inputs.scale))
