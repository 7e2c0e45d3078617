"""Augmentation of a network's minibatches, on the device."""

import torch
from torch import Tensor

from ascgpu.systems.base import Minibatch


def with_mixed_spectra(batch: Minibatch, share: float) -> Minibatch:
    """Move some crops' mean log spectra toward other crops', as another room might."""
    frames = batch.frames
    spectra = frames.mean(1, keepdim=True)
    spectra = spectra - spectra.mean(2, keepdim=True)
    amounts, chances = torch.rand(2, len(frames), 1, 1, device=frames.device)
    shifts = (spectra.flip(0) - spectra) * amounts * (chances < share)
    return batch._replace(frames=frames + shifts)


def with_mixup(batch: Minibatch, alpha: float) -> Minibatch:
    """Mix each crop and its targets with a smaller share of another."""
    alphas = torch.full((len(batch.frames),), alpha, device=batch.frames.device)
    shares = torch.distributions.Beta(alphas, alphas, validate_args=False).sample()
    shares = torch.minimum(shares, 1 - shares)

    def mixed(values: Tensor) -> Tensor:
        return values.lerp(values.roll(1, 0), shares.view(-1, *[1] * (values.ndim - 1)))

    return batch._replace(frames=mixed(batch.frames), targets=mixed(batch.targets))


def with_masking(batch: Minibatch, share: float, axis: int) -> Minibatch:
    """Replace a run of each crop's frames (axis 1) or bands (axis 2) by the bands' means."""
    frames, size = batch.frames, batch.frames.shape[axis]
    places, widths = torch.rand(2, len(frames), 1, device=frames.device)
    widths = (widths * share * size).floor()
    offsets = torch.arange(size, device=frames.device) - (places * (size - widths + 1)).floor()
    hidden = ((offsets >= 0) & (offsets < widths)).unsqueeze(3 - axis)
    return batch._replace(frames=frames.lerp(frames.mean(1, keepdim=True), hidden.float()))
