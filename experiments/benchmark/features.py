"""Features of signals in memory, and of files into the cache."""

import multiprocessing
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchaudio
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import ascgpu
from ascgpu.evaluation.preparation import opened_corpus, prepare
from ascgpu.features.cqcc import Cqcc
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.short_term import ShortTerm
from ascgpu.features.spectrum import tile_values
from ascgpu.pipeline.loading import load
from ascgpu.runtime import session
from ascgpu.runtime.options import Runtime
from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.gmm import Gmm
from experiments import formulas
from experiments.benchmark.inputs import RATE, Inputs, sound, write_sounds
from experiments.benchmark.pool_job import mfcc_of, mono_of, transform, with_deltas
from experiments.benchmark.timing import Row, Work, best_time, each_peer, extra_memory

Peer = Callable[[Tensor], Work]  # sets up for [clips, samples], outside the timing


def _torchaudio(x: Tensor) -> Work:
    return lambda: with_deltas(transform(x.device)(x))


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
    return lambda: with_deltas(layer(x))


def _audioflux(x: Tensor) -> Work:
    import audioflux
    from audioflux.type import SpectralDataType, SpectralFilterBankScaleType, WindowType

    bands = audioflux.BFT(
        40, 11, RATE, window_type=WindowType.HAMM, slide_length=882,
        scale_type=SpectralFilterBankScaleType.MEL, data_type=SpectralDataType.POWER,
    )  # fmt: skip
    basis = torchaudio.functional.create_dct(20, 40, "ortho").T
    return lambda: with_deltas(basis @ torch.from_numpy(np.log(bands.bft(x.numpy(), 1) + 1e-6)))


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
    memory, our_time = extra_memory(ours, inputs.device), inputs.time(ours)

    def measure(peer: Peer) -> float:
        with torch.no_grad():
            return inputs.time(peer(x))

    row = Row(
        task,
        f"{clips} × {seconds:g} s",
        our_time,
        each_peer({n: partial(measure, p) for n, p in peers.items()}),
        memory,
    )
    if isinstance(feature, Mfcc):
        frames = x.new_zeros(tile_values(x.device) // 2048, 2048)
        a_frame = inputs.time(lambda: torch.fft.rfft(frames), 0.3) / len(frames)
        row.floor_seconds = a_frame * x.numel() / 882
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
    np.save(out / path.name, mfcc_of(path))


def _afresh(out: Path, work: Work) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    work()


def _time_afresh(inputs: Inputs, work: Work) -> float:
    """The best of a few runs into an empty folder. Emptying it is not timed."""
    out = inputs.scratch / "cached"
    return best_time(work, 3 * inputs.scale, before=partial(_afresh, out, lambda: None))


def _mfccs_of(corpus: ascgpu.Corpus) -> None:
    opened = opened_corpus(corpus)
    load(opened.clips, [Mfcc()], opened.source)


def _into_the_cache(inputs: Inputs, folder: Path, compute: Callable[[ascgpu.Corpus], Any]) -> Work:
    """A run's first stages: listing the files, their headers, and the features."""
    runtime = Runtime(device=str(inputs.device), cache_dir=str(inputs.scratch / "cached"))

    def work() -> None:
        with session.started(runtime):
            compute(ascgpu.read(folder))

    return work


def files(inputs: Inputs) -> Iterator[Row]:
    # The pool is started, and its imports are made, outside the timing.
    context, out = multiprocessing.get_context("spawn"), inputs.scratch / "cached"
    with context.Pool(inputs.cores, torch.set_num_threads, (1,)) as pool:
        for count, seconds in (1500, 1), (300, 5), (60, 30), (6, 300):
            count, seconds = inputs.scaled(count, 2), max(1, round(seconds * inputs.scale))
            folder = write_sounds(inputs.scratch / "files", count, seconds, 2)
            ours = _into_the_cache(inputs, folder, _mfccs_of)
            peer = partial(pool.map, partial(_peer_file, out=out), sorted(folder.rglob("*.wav")))
            yield Row(
                "Files to cached MFCCs",
                f"{count} × {seconds:g} s, 24-bit stereo",
                _time_afresh(inputs, ours),
                {"soundfile, torchaudio": _time_afresh(inputs, peer)},
                extra_memory(partial(_afresh, out, ours), inputs.device),
            )
            shutil.rmtree(folder)


class _Files(Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return mono_of(self.paths[index])


def files_to_gpu(inputs: Inputs) -> Iterator[Row]:
    """Files in TUT's format and number. Ours also cuts silence, and writes the cache."""
    count, seconds = inputs.scaled(1170, 16), max(1, round(30 * inputs.scale))
    folder = write_sounds(inputs.scratch / "files", count, seconds, 2)
    dataset, workers = _Files(sorted(folder.rglob("*.wav"))), max(1, inputs.cores - 1)
    loader = DataLoader(dataset, 4, num_workers=workers, pin_memory=True, persistent_workers=True)

    def peer() -> list[Tensor]:
        return [_torchaudio(x.to(inputs.device, non_blocking=True))() for x in loader]

    yield Row(
        "Files to cached MFCCs",
        f"{count} × {seconds:g} s, 24-bit stereo",
        _time_afresh(inputs, _into_the_cache(inputs, folder, _mfccs_of)),
        {"DataLoader, torchaudio": _time_afresh(inputs, peer)},
    )
    shutil.rmtree(folder)


def many_files(inputs: Inputs) -> Iterator[Row]:
    """The same 50 minutes as few and as many files, with all that a run computes for a system."""
    folders = [
        write_sounds(inputs.scratch / f"{count} files", inputs.scaled(count, 2), seconds, 2)
        for count, seconds in ((100, 30), (3000, 1))
    ]
    for name, system in ("gmm", Gmm()), ("ensemble", Ensemble()):
        stages = partial(prepare, asked=system)
        few, many = (_time_afresh(inputs, _into_the_cache(inputs, f, stages)) for f in folders)
        case, growth = f"3,000 × 1 s, {name}", f"{many / few:.1f} times as long as 100 × 30 s"
        yield Row("Reading and features of 50 minutes", case, many, quality=growth)
    for folder in folders:
        shutil.rmtree(folder)
