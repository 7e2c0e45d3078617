"""MFCCs as most people compute them, with soundfile and torchaudio.

As a whole process it takes a folder, and gives its files to a process for each core.
"""

import multiprocessing
import sys
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import torch
import torchaudio
from torch import Tensor

RATE = 44100


def with_deltas(cepstra: Tensor) -> Tensor:
    first = torchaudio.functional.compute_deltas(cepstra, 9)
    return torch.cat([cepstra, first, torchaudio.functional.compute_deltas(first, 9)], -2)


@cache
def transform(device: torch.device) -> torch.nn.Module:
    framing = {
        "n_fft": 2048,
        "win_length": 1764,
        "hop_length": 882,
        "window_fn": torch.hamming_window,
    }
    return torchaudio.transforms.MFCC(
        RATE, 20, log_mels=True, melkwargs=framing | {"n_mels": 40}
    ).to(device)


def mono_of(path: Path) -> Tensor:
    left, right = torch.from_numpy(soundfile.read(path, dtype="float32")[0].T)
    return (left + right) / 2


def mfcc_of(path: Path) -> np.ndarray:
    """[frames, 60] of a stereo file."""
    samples = mono_of(path)
    return with_deltas(transform(samples.device)(samples)).T.numpy()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(mfcc_of, sorted(Path(sys.argv[1]).rglob("*.wav")))
