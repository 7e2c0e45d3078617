"""Standardising values by the training frames' mean and deviation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike, upload
from ascgpu.runtime import memory
from ascgpu.solvers.gmm import Mixtures

_ROWS_A_THREAD = 4096
_SUMMED_ROWS = 256  # in float32; such sums are then added in float64


def _batches(frames: Frames) -> list[Frames]:
    _, pieces = frames.chunks(_SUMMED_ROWS)
    return pieces.in_groups(_ROWS_A_THREAD * torch.get_num_threads())


@dataclass(frozen=True)
class Scaling:
    mean: Tensor  # [D]
    deviation: Tensor  # [D]; 1 for a constant column

    @staticmethod
    def of(data: FramesLike, device: torch.device) -> Scaling:
        frames = Frames.of(data)
        batches, moments = _batches(frames), []
        origin = batches[0].select(np.arange(1)).means()[0]  # sums about it do not cancel
        for batch in batches:
            centred = Frames.packed(batch.gather().sub_(origin), batch.lengths)
            means = centred.means()
            centred.values.square_()
            moments.append(torch.stack([means, centred.means()], 1))
        lengths = np.concatenate([batch.lengths for batch in batches])
        downloaded = torch.cat([origin.expand(1, 2, -1), *moments]).cpu().numpy()  # in one wait
        start, (mean, square) = downloaded[0, 0], np.average(downloaded[1:], 0, lengths)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        deviation[deviation <= np.maximum(2e-7 * np.abs(start), 1e-12)] = 1
        return Scaling(*(upload(v.astype(np.float32), device) for v in (mean + start, deviation)))

    def __call__(self, values: Tensor) -> Tensor:
        """[..., D], standardised on the scaling's device."""
        return (values.to(self.mean.device) - self.mean).div_(self.deviation)

    def unscaled(self, mixtures: Mixtures) -> Mixtures:
        """Mixtures of standardised frames, in the frames' own units. It saves a copy of those."""
        deviation = self.deviation.double()
        means, variances = mixtures.means * deviation + self.mean, mixtures.variances * deviation**2
        return Mixtures(mixtures.weights, means, variances)

    def packed(self, frames: Frames) -> Frames:
        """A standardised copy, end to end, within the memory budget."""
        values = memory.allocate((int(frames.lengths.sum()), frames.width), self.mean.device)
        batches = _batches(frames)
        targets = values.split([int(batch.lengths.sum()) for batch in batches])
        mean, deviation = self.mean.to(frames.values.device), self.deviation.to(values.device)
        for batch, target in zip(batches, targets, strict=True):
            torch.div(batch.gather().sub_(mean).to(values.device), deviation, out=target)
        return Frames.packed(values, frames.lengths)
