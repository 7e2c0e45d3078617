"""Standardising values by the training frames' mean and deviation."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike
from ascgpu.parallel import each
from ascgpu.runtime import memory
from ascgpu.solvers.gmm import Mixtures

_ROWS = 8192


@dataclass(frozen=True)
class Scaling:
    mean: Tensor  # [D]
    deviation: Tensor  # [D]; 1 for a constant column

    @staticmethod
    def of(data: FramesLike, device: torch.device) -> Scaling:
        frames = Frames.of(data)
        origin = frames[0].mean(0)  # sums about it do not cancel

        def sums(batch: Frames) -> Tensor:
            centred = batch.gather().sub_(origin)
            return torch.stack([centred.sum(0), centred.square_().sum(0)]).double()

        mean, square = torch.stack(each(sums, frames.batches(_ROWS))).sum(0) / frames.lengths.sum()
        deviation = (square - mean.square()).clamp(min=0).sqrt().float()
        constant = deviation <= (2e-7 * origin.abs()).clamp(min=1e-12)
        return Scaling(
            (mean + origin).float().to(device), deviation.masked_fill(constant, 1).to(device)
        )

    def __call__(self, values: Tensor) -> Tensor:
        """[..., D], standardised on the scaling's device."""
        return (values.to(self.mean.device) - self.mean).div_(self.deviation)

    def undone(self, mixtures: Mixtures) -> Mixtures:
        """Mixtures of standardised frames, in the frames' own units. It saves a copy of those."""
        deviation = self.deviation.double()
        means, variances = mixtures.means * deviation + self.mean, mixtures.variances * deviation**2
        return Mixtures(mixtures.weights, means, variances)

    def packed(self, frames: Frames) -> Frames:
        """A standardised copy, end to end, within the memory budget."""
        values = memory.allocate((int(frames.lengths.sum()), frames.width), self.mean.device)
        batches = frames.batches(_ROWS)
        targets = values.split([int(batch.lengths.sum()) for batch in batches])
        mean, deviation = self.mean.to(frames.values.device), self.deviation.to(values.device)

        def fill(index: int) -> None:
            centred = batches[index].gather().sub_(mean)
            torch.div(centred.to(values.device), deviation, out=targets[index])

        each(fill, range(len(batches)))
        return Frames.packed(values, frames.lengths)
