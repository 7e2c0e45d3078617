"""CLAP's audio tower, which puts a sound where its text tower puts a description of it.

Its spectrogram is computed here, as its processor would add a third to the time of a clip.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ascgpu.features.encoders import Encoder
from ascgpu.features.swin import last_patches

_HALF = 0.512  # of the window: the sound that half of its image has room for, at a frame a column


class ClapTower(Encoder):
    """A frame is the mean of the last patches at one time. A short clip is repeated.

    The network sees strips of the spectrogram, one below the other. Where the lower half of that
    image would only repeat the upper, it is left out.
    """

    network_class, processor_class = "ClapAudioModel", "ClapFeatureExtractor"
    tensor_names = r"(?:audio_model\.)?(audio_encoder\..*)"

    @property
    def _tower(self) -> Any:
        return self.network.audio_encoder

    @property
    def window(self) -> int:
        return self.processor.nb_max_samples

    def padded_length(self, length: int) -> int:
        return self.window // 2 if length <= _HALF * self.window else self.window

    def frame_count(self, length: int) -> int:
        return self._frames_in(self.padded_length(length))

    def _frames_in(self, length: int) -> int:
        tower = self._tower
        step = tower.patch_stride[1] * 2 ** (len(tower.depths) - 1)
        return -(-length * (tower.spec_size * tower.freq_ratio // step) // self.window)

    def _mels(self, windows: list[Tensor]) -> Tensor:
        """B windows of one length give [B, 1, frames, bands], in decibels."""
        processor, samples = self.processor, self.uploaded(torch.stack(windows))
        size, is_fused = processor.fft_window_size, processor.truncation == "fusion"
        filters = processor.mel_filters if is_fused else processor.mel_filters_slaney
        taper = torch.hann_window(size, device=samples.device)
        spectra = torch.stft(samples, size, processor.hop_length, window=taper, return_complex=True)
        power = (spectra.real.square() + spectra.imag.square()).mT
        bands = power @ torch.from_numpy(filters).to(power)
        return 10 * bands.clamp_(min=1e-10).log10_()[:, None]

    def __call__(self, windows: list[Tensor]) -> Tensor:
        # Nothing is fused, as in its training on clips that fit the window. transformers'
        # processor would mark a clip that is alone as longer.
        tower, length = self._tower, self.padded_length(len(windows[0]))
        strips = tower.freq_ratio * length // self.window
        mels = self._mels([window.repeat(-(-length // len(window)))[:length] for window in windows])
        mels = tower.batch_norm(mels.transpose(1, 3)).transpose(1, 3)
        size = strips * tower.spec_size, tower.spec_size // tower.freq_ratio
        mels = interpolate(mels, size, mode="bicubic", align_corners=True)
        patches = last_patches(tower, mels.unflatten(2, (strips, -1)).mT.flatten(2, 3))
        return patches.unflatten(1, (strips, -1)).mean(2).flatten(1, 2)


class Clap(ClapTower):
    """With the projection into the space that sounds and texts share."""

    network_class = "ClapAudioModelWithProjection"
    tensor_names = r"(audio_(?:model|projection)\..*)"

    @property
    def _tower(self) -> Any:
        return self.network.audio_model.audio_encoder

    def projected(self, means: Tensor) -> Tensor:
        return self.network.audio_projection(means)


class FormerClap(ClapTower):
    """For models up to format version 3: the whole image, of a clip that is marked as longer."""

    def padded_length(self, length: int) -> int:
        return self.window

    def frame_count(self, length: int) -> int:
        return self._frames_in(length)

    def _padded(self, window: Tensor) -> Tensor:
        fitting = self.window // len(window)
        copies = {"repeat": fitting + 1, "repeatpad": fitting}.get(self.processor.padding, 1)
        return pad(window.repeat(copies), (0, self.window - copies * len(window)))

    def __call__(self, windows: list[Tensor]) -> Tensor:
        mels = self._mels([*map(self._padded, windows)])
        is_fused = self.processor.truncation == "fusion"
        is_longer = torch.full((len(windows), 1), is_fused, device=mels.device)
        channels = mels.expand(-1, 4 if is_fused else 1, -1, -1)
        return self.network(channels, is_longer).last_hidden_state.mean(2).mT
