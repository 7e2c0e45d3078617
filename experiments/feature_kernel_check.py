"""Check the features' Triton kernels against their twins on the CPU, at awkward sizes.

On `cpu` the kernels run in Triton's interpreter: set TRITON_INTERPRET=1.
"""

import argparse
from contextlib import ExitStack
from importlib import import_module
from unittest import mock

import numpy as np
import torch
from torch.testing import assert_close

from ascgpu.audio.formats import Encoding, SampleFormat
from ascgpu.core.frames import Frames
from ascgpu.features import LogMel, Mfcc, Nobtc, Scfc, spectrum
from ascgpu.pipeline import channels as pcm

_ENCODINGS: tuple[Encoding, ...] = "int16", "int24", "int32", "float32"


def check(device: torch.device) -> None:
    rng, fused = np.random.default_rng(0), import_module("ascgpu.features.kernels")
    signals = Frames.packed(torch.tensor(rng.normal(0, 0.1, (2500, 1))).float(), [400, 1779, 321])
    features = Mfcc(), LogMel(bands=70), Nobtc(), Scfc()
    mixes = []
    for encoding in _ENCODINGS:
        for weights in [1.0], [0.5, -0.5, 0.0]:
            format = SampleFormat(8000, len(weights), encoding)
            raw = torch.tensor(rng.integers(256, size=(1500, format.frame_bytes), dtype=np.uint8))
            if encoding == "float32":
                raw.view(torch.float32).uniform_(-1, 1, generator=torch.Generator().manual_seed(0))
            mixes.append((raw, format, weights))

    def results(place: torch.device) -> list[torch.Tensor]:
        there = signals.with_values(signals.values.to(place))
        frames = [feature.compute_batch(there, 8000).values for feature in features]
        mixed = [pcm.mix(raw.to(place), format, weights) for raw, format, weights in mixes]
        return [values.cpu() for values in (*frames, *mixed)]

    expected = results(torch.device("cpu"))
    with ExitStack() as patches:
        for module in pcm, spectrum:
            patches.enter_context(mock.patch.object(module, "fused_kernels", lambda _: fused))
        assert_close(results(device), expected, rtol=1e-4, atol=2e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    check(parser.parse_args().device)
    print("The features' Triton kernels agree with their twins")


if __name__ == "__main__":
    main()
