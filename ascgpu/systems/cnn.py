"""A scene network within DCASE's limits of 128 kB and 30 million multiply-adds a second."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.optim import Optimizer

from ascgpu.core.settings import Count, Positive, Share, number, whole
from ascgpu.systems.layers import Convolution, muon_and_adamw
from ascgpu.systems.network import Network


@dataclass(frozen=True, kw_only=True)
class Cnn(Network):
    """For log spectra. It hears the same at any gain."""

    channels: Count = 32  # of the layers over time and bands
    units: Count = 96  # of the layers over time alone
    dropout: Annotated[float, number(0, 0.95)] = 0.2
    batch: Annotated[int, whole(2, 1_000_000)] = 32  # batch norm needs two
    learning_rate: Positive = 8e-3  # of AdamW
    muon_rate: Positive = 0.015  # of Muon, which trains the full convolutions
    weight_decay: Annotated[float, number(0)] = 0.1
    spectrum_mixing: Share = 0.8
    band_mask: Share = 0.27
    half_weights: bool = True

    def build(self, width: int, classes: int) -> nn.Module:
        return _SceneNetwork(width, classes, self.channels, self.units, self.dropout)

    def optimiser(self, module: nn.Module) -> list[Optimizer]:
        return muon_and_adamw(module, self.muon_rate, self.learning_rate, self.weight_decay)


class _SceneNetwork(nn.Module):
    def __init__(self, bands: int, classes: int, channels: int, units: int, dropout: float) -> None:
        super().__init__()
        self.local = nn.Sequential(  # strides are of time and bands
            Convolution(4, channels, (4, 4), (4, 2)),
            Convolution(channels, channels, (3, 3), (1, 2)),
            Convolution(channels, channels, (3, 3), (2, 2)),
        )
        zones = (max(bands // 2, 1) + 3) // 4
        self.along_time = nn.Sequential(
            Convolution(channels * zones, units),
            nn.Conv2d(units, units, (5, 1), padding=(2, 0), groups=units, bias=False),
            nn.BatchNorm2d(units),
            Convolution(units, units),
        )
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * units, affine=False),
            nn.Dropout(dropout),
            nn.Linear(2 * units, classes),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """[crops, frames, bands] gives [crops, classes]."""
        if min(frames.shape[1:]) < 2:  # the first kernel needs two of each
            frames = frames.expand(-1, max(frames.shape[1], 2), max(frames.shape[2], 2))
        spectrum = frames.mean(1, keepdim=True)
        views = [
            (frames - spectrum) / 2,  # which no microphone changes
            (frames - spectrum.mean(2, keepdim=True)) / 4,
            pad(2 * (frames[:, 1:] - frames[:, :-1]), (0, 0, 1, 0)).clamp(-1, 1),
            pad(2 * (frames[..., 1:] - frames[..., :-1]), (1, 0)).clamp(-1, 1),
        ]
        x = self.local(torch.stack(views, 3).permute(0, 3, 1, 2))  # [crops, channels, time, zones]
        x = x.permute(0, 2, 3, 1).flatten(2).unsqueeze(2).permute(0, 3, 1, 2)  # zones to channels
        x = self.along_time(x).permute(0, 2, 3, 1).flatten(2).float()  # [crops, time, units]
        mean = x.mean(1)
        deviation = ((x - mean[:, None]).square().mean(1) + 1e-3).sqrt()
        return self.head(torch.cat([mean, deviation], 1))
