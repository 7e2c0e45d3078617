"""CLAP's audio tower, which puts a sound where its text tower puts a description of it."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.features.encoders import Encoder, log10_mels, stacked


class ClapTower(Encoder):
    """Without the projection. A window's one frame is the mean of its last patches."""

    network_class, processor_class = "ClapAudioModel", "ClapFeatureExtractor"
    tensor_names = r"(?:audio_model\.)?(audio_encoder\..*)"

    @property
    def window(self) -> int:
        return self.processor.nb_max_samples

    def frame_count(self, length: int) -> int:
        return 1

    def _repeated(self, window: Tensor) -> Tensor:
        fitting = self.window // len(window)
        copies = {"repeat": fitting + 1, "repeatpad": fitting}.get(self.processor.padding, 1)
        return window.repeat(copies)[: self.window]

    def _mels(self, windows: list[Tensor]) -> Tensor:
        """[B, 1, frames, bands]"""
        processor, is_fused = self.processor, self.processor.truncation == "fusion"
        samples = stacked([*map(self._repeated, windows)], self.window)
        filters = processor.mel_filters if is_fused else processor.mel_filters_slaney
        size, hop = processor.fft_window_size, processor.hop_length
        return 10 * log10_mels(samples, size, hop, filters)[:, None]

    def __call__(self, windows: list[Tensor]) -> Tensor:
        # As in its training. transformers' processor marks a clip that is alone as longer.
        is_longer = torch.zeros(len(windows), 1, device=windows[0].device)
        return normalize(self.network(self._mels(windows), is_longer).pooler_output)[:, None]


class Clap(ClapTower):
    """A window's one frame is its unit vector in the space that sounds and texts share."""

    network_class = "ClapAudioModelWithProjection"
    tensor_names = r"(audio_(?:model|projection)\..*)"

    def __call__(self, windows: list[Tensor]) -> Tensor:
        is_longer = torch.zeros(len(windows), 1, device=windows[0].device)
        return normalize(self.network(self._mels(windows), is_longer).audio_embeds)[:, None]


class FormerClap(ClapTower):
    """For models up to format version 3: the last patches, of clips that are marked as longer."""

    def frame_count(self, length: int) -> int:
        tower = self.network.audio_encoder
        step = tower.patch_stride[1] * 2 ** (len(tower.depths) - 1)
        return -(-length * (tower.spec_size * tower.freq_ratio // step) // self.window)

    def __call__(self, windows: list[Tensor]) -> Tensor:
        mels, is_fused = self._mels(windows), self.processor.truncation == "fusion"
        is_longer = torch.full((len(windows), 1), is_fused, device=mels.device)
        channels = mels.expand(-1, 4 if is_fused else 1, -1, -1)
        return self.network(channels, is_longer).last_hidden_state.mean(2).mT
