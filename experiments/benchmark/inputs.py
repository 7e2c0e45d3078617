"""What the benchmark runs on: TUT 2016 where it is given, and synthetic stand-ins where not."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil
import soundfile
import torch
from torch import Tensor

from ascgpu.core.files import write
from ascgpu.core.frames import Frames
from ascgpu.data.corpus import Clip
from ascgpu.data.readers.dcase import locate, read_dcase
from ascgpu.features.mfcc import Mfcc
from ascgpu.features.views import Pooled
from ascgpu.solvers.linear import inner
from ascgpu.systems.scaling import Scaling
from experiments.benchmark.timing import Work, best_time

RATE = 44100


def sound(seconds: float, seed: int = 0, channels: int = 2) -> np.ndarray:
    """Synthetic [samples, channels]: noise and a tone. No contestant's time depends on it."""
    rng, length = np.random.default_rng(seed), round(seconds * RATE)
    tone = np.sin(np.arange(length, dtype=np.float32) * (0.02 + 0.03 * (seed % 15)))[:, None]
    return 0.1 * rng.standard_normal((length, channels), np.float32) + 0.1 * tone


def write_sounds(folder: Path, count: int, seconds: float, classes: int = 1) -> Path:
    """24-bit stereo files, one subfolder a class."""
    for index in range(count):
        (folder / str(index % classes)).mkdir(parents=True, exist_ok=True)
        samples = sound(seconds, 15 * index + index % classes)
        soundfile.write(folder / f"{index % classes}/{index}.wav", samples, RATE, "PCM_24")
    return folder


def write_dcase(root: Path, clips: list[Clip]) -> Path:
    write(root / "meta.txt", "".join(f"{c.name}\t{c.label}\t{c.group}\n" for c in clips))
    for fold in "1234":
        for role, tested in (("train", False), ("evaluate", True)):
            rows = [f"{c.name}\t{c.label}\n" for c in clips if (fold in c.tests) == tested]
            write(root / f"evaluation_setup/fold{fold}_{role}.txt", "".join(rows))
    return root


@dataclass
class Inputs:
    device: torch.device
    scratch: Path
    tut_path: Path | None
    scale: float  # 1 for real sizes; less for a quick check that everything runs

    def scaled(self, count: float, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def time(self, work: Work, budget: float = 1.5) -> float:
        return best_time(work, budget * self.scale)

    @property
    def cores(self) -> int:
        return len(psutil.Process().cpu_affinity())

    @property
    def origin(self) -> str:
        return "TUT 2016" if self.tut_path else "synthetic, of TUT's shape"

    @cached_property
    def tut(self) -> Path:
        """A DCASE folder of log-mels."""
        if self.tut_path:
            return locate(self.tut_path)
        rng, root, clips = np.random.default_rng(0), self.scratch / "synthetic", []
        (root / "audio").mkdir(parents=True)
        for label in range(self.scaled(15, 3)):
            states = 0.5 * rng.standard_normal((12, 60))
            for index in range(self.scaled(78, 8)):
                frames = states[
                    rng.integers(12, size=self.scaled(1501, 100))
                ] + rng.standard_normal(60)
                name = f"audio/{label}-{index}.npy"
                np.save(
                    root / name, (frames + rng.standard_normal(frames.shape)).astype(np.float32)
                )
                clips.append(Clip(root / name, name, str(label), name, tests=(str(index % 4 + 1),)))
        return write_dcase(root, clips)

    @cached_property
    def clips(self) -> list[Clip]:
        return read_dcase(self.tut).clips

    def _mfccs(self, clips: list[Clip]) -> list[Tensor]:
        return [Mfcc().from_logmel(torch.from_numpy(np.load(clip.path))) for clip in clips]

    @cached_property
    def fold(self) -> list[Tensor]:
        """Each class's standardised training MFCCs in fold 1, on the device."""
        training = [clip for clip in self.clips if "1" not in clip.tests]
        labels = sorted({clip.label for clip in training})
        classes = [
            torch.cat(self._mfccs([c for c in training if c.label == name])) for name in labels
        ]
        return [*map(Scaling.of(classes, self.device), classes)]

    def frames(self, count: int, width: int) -> Tensor:
        """The fold's first frames; for more than 60 values, with earlier frames beside them."""
        frames = torch.cat(self.fold)
        return torch.cat([frames.roll(7 * n, 0)[:count] for n in range(-(-width // 60))], 1)[
            :, :width
        ].contiguous()

    def pooled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A row of 240 for each 7.5 s (both halves' means and deviations), its label and fold."""
        parts = [part for clip in self._mfccs(self.clips) for part in clip.tensor_split(8)]
        x = Pooled(Mfcc()).summarise_batch(Frames.of(parts)).values.view(-1, 240)
        labels = np.unique([clip.label for clip in self.clips], return_inverse=True)[1]
        folds = np.array([int(clip.tests[0]) for clip in self.clips])
        return Scaling.of(x, x.device)(x).numpy(), labels.repeat(4), folds.repeat(4)

    @cached_property
    def flops(self) -> float:
        """Of a large float32 matrix product."""
        a = torch.rand(2048, 2048, device=self.device)
        return 2 * 2048**3 / self.time(lambda: inner(a, a))

    @cached_property
    def bandwidth(self) -> float:
        """Bytes a second at which the device reads its memory."""
        a = torch.rand(self.scaled(1 << 28), device=self.device)
        return a.nbytes / self.time(a.sum)
