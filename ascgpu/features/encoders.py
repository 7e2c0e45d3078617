"""Each architecture from samples to frames: its processor's arithmetic in torch, then its network.

transformers' own processors work on the host, mostly in NumPy and a clip at a time. Here they only
supply their settings and filters.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, ClassVar

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, pad

from ascgpu.core.errors import UserError, listing
from ascgpu.features.checkpoints import CONFIG, PROCESSOR, Checkpoint

# Settings by which a config chooses code, such as an attention kernel from the hub.
_CHOOSES_CODE = re.compile("implementation|quantization|auto_map|kernels")
_TRAINING_ONLY = {"masked_spec_embed"}  # which many wav2vec 2.0 checkpoints lack


@dataclass(frozen=True)
class Encoder:
    network: Any
    processor: Any
    # In transformers, the classes of those two.
    network_class: ClassVar[str]
    processor_class: ClassVar[str]
    # A pattern for the tensors of a checkpoint that are needed. Its group is the name to load as.
    tensor_names: ClassVar[str] = "(.*)"

    @property
    def rate(self) -> int:
        return self.processor.sampling_rate

    @property
    def window(self) -> int:
        """The most samples that the network takes at once."""
        raise NotImplementedError

    def padded_length(self, length: int) -> int:
        """Windows for which this is equal can share a batch without affecting each other."""
        return self.window

    def frame_count(self, length: int) -> int:
        """How many of a window's frames are more than padding."""
        raise NotImplementedError

    def __call__(self, windows: list[Tensor]) -> Tensor:
        """B windows [samples], of one padded length, give [B, frames, values]."""
        raise NotImplementedError


def _stacked(windows: list[Tensor], length: int) -> Tensor:
    """[B, length], with zeros at the end."""
    return torch.stack([pad(window, (0, length - len(window))) for window in windows])


def _log10_mels(samples: Tensor, size: int, hop: int, filters: Any) -> Tensor:
    """[B, samples] and filters [bins, bands] give [B, frames, bands]."""
    taper = torch.hann_window(size, device=samples.device)
    spectra = torch.stft(samples, size, hop, window=taper, return_complex=True).mT
    power = spectra.real.square() + spectra.imag.square()
    return (power @ torch.from_numpy(filters).to(power)).clamp_(min=1e-10).log10_()


class Ast(Encoder):
    """A frame is the mean of the patches that start at one time."""

    network_class, processor_class = "ASTModel", "ASTFeatureExtractor"
    _SIZE, _HOP = 0.025, 0.01  # Kaldi's framing, in seconds

    @property
    def window(self) -> int:
        return round((self._SIZE + (self.processor.max_length - 1) * self._HOP) * self.rate)

    def frame_count(self, length: int) -> int:
        last_row = max(0, length - round(self._SIZE * self.rate)) // round(self._HOP * self.rate)
        return 1 + last_row // self.network.config.time_stride

    def _filterbank(self, window: Tensor) -> Tensor:
        """[max_length, bands]"""
        from torchaudio.compliance.kaldi import fbank

        samples = _stacked([window], max(len(window), round(self._SIZE * self.rate)))
        bands = self.processor.num_mel_bins
        rows = fbank(samples, sample_frequency=self.rate, window_type="hanning", num_mel_bins=bands)
        return pad(rows, (0, 0, 0, self.processor.max_length - len(rows)))

    def __call__(self, windows: list[Tensor]) -> Tensor:
        mels, config = torch.stack([*map(self._filterbank, windows)]), self.network.config
        if self.processor.do_normalize:
            mels = self.processor.normalize(mels)
        patches = self.network(mels).last_hidden_state[:, 2:]  # after the two class tokens
        heights = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        return patches.unflatten(1, (heights, -1)).mean(1)


class Clap(Encoder):
    """A frame is the mean of the audio tower's last patches at one time."""

    network_class, processor_class = "ClapAudioModel", "ClapFeatureExtractor"
    tensor_names = r"(?:audio_model\.)?(audio_encoder\..*)"

    @property
    def window(self) -> int:
        return self.processor.nb_max_samples

    def frame_count(self, length: int) -> int:
        tower = self.network.audio_encoder
        step = tower.patch_stride[1] * 2 ** (len(tower.depths) - 1)
        return -(-length * (tower.spec_size * tower.freq_ratio // step) // self.window)

    def _repeated(self, window: Tensor) -> Tensor:
        fitting = self.window // len(window)
        copies = {"repeat": fitting + 1, "repeatpad": fitting}.get(self.processor.padding, 1)
        return window.repeat(copies)[: self.window]

    def __call__(self, windows: list[Tensor]) -> Tensor:
        processor, is_fused = self.processor, self.processor.truncation == "fusion"
        samples = _stacked([*map(self._repeated, windows)], self.window)
        filters = processor.mel_filters if is_fused else processor.mel_filters_slaney
        mels = 10 * _log10_mels(samples, processor.fft_window_size, processor.hop_length, filters)
        # The fusing processor marks one random clip of a batch as long, and so any clip that is
        # alone. Marking them all gives each clip the values that it has alone.
        is_longer = torch.full((len(windows), 1), is_fused, device=mels.device)
        channels = mels[:, None].expand(-1, 4 if is_fused else 1, -1, -1)
        return self.network(channels, is_longer).last_hidden_state.mean(2).mT


class Whisper(Encoder):
    network_class = "models.whisper.modeling_whisper.WhisperEncoder"
    processor_class = "WhisperFeatureExtractor"
    tensor_names = r"(?:model\.)?encoder\.(.*)"

    @property
    def window(self) -> int:
        return self.processor.n_samples

    def frame_count(self, length: int) -> int:
        return -(-length // (2 * self.processor.hop_length))

    def __call__(self, windows: list[Tensor]) -> Tensor:
        processor, network = self.processor, self.network
        samples = _stacked(windows, self.padded_length(len(windows[0])))
        mels = _log10_mels(samples, processor.n_fft, processor.hop_length, processor.mel_filters)
        mels = mels[:, :-1].mT
        mels = (mels.maximum(mels.amax((1, 2), keepdim=True) - 8) + 4) / 4
        # The network's own `forward`, which refuses anything shorter than its window.
        states = gelu(network.conv2(gelu(network.conv1(mels)))).mT
        states = states.contiguous() + network.embed_positions.weight[: states.shape[1]]
        for layer in network.layers:
            states = layer(states, None)
        return network.layer_norm(states)


class TrimmedWhisper(Whisper):
    """Pads to a whole second only, so that clips of about one length still share a batch."""

    def padded_length(self, length: int) -> int:
        return -(-length // self.rate) * self.rate


class Wav2Vec2(Encoder):
    network_class, processor_class = "Wav2Vec2Model", "Wav2Vec2FeatureExtractor"

    @property
    def window(self) -> int:
        return 20 * self.rate  # it has no limit of its own, but attention is quadratic

    def padded_length(self, length: int) -> int:
        """No padding, which would change its norms over time, unless one frame needs it."""
        config, least = self.network.config, 1
        for size, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
            least = (least - 1) * stride + size
        return max(length, least)

    def frame_count(self, length: int) -> int:
        config, count = self.network.config, self.padded_length(length)
        for size, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            count = (count - size) // stride + 1
        for _ in range(config.num_adapter_layers if config.add_adapter else 0):
            count = (count - 1) // config.adapter_stride + 1
        return count

    def __call__(self, windows: list[Tensor]) -> Tensor:
        samples = _stacked(windows, self.padded_length(len(windows[0])))
        if self.processor.do_normalize:
            samples = layer_norm(samples, samples.shape[1:], eps=1e-7)
        return self.network(samples).last_hidden_state


BY_ARCHITECTURE: dict[str, type[Encoder]] = {
    "audio-spectrogram-transformer": Ast,
    "clap": Clap,
    "clap_audio_model": Clap,
    "wav2vec2": Wav2Vec2,
    "whisper": Whisper,
}


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_hidden_bar)
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hidden_bar(make_bar: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return make_bar(*arguments, **options | {"disable": True})


def _tensors(checkpoint: Checkpoint, pattern: str) -> dict[str, Tensor]:
    """Copies, so that a file that is overwritten later cannot change the network."""
    tensors: dict[str, Tensor] = {}
    for path in checkpoint.weights:
        if path.suffix == ".safetensors":
            stored = safetensors.torch.load_file(path)
        else:
            stored = torch.load(path, "cpu", weights_only=True)
        matches = filter(None, map(re.compile(pattern).fullmatch, stored))
        tensors |= {match[1]: stored[match[0]].clone() for match in matches}
    return tensors


def _network(kind: type[Encoder], checkpoint: Checkpoint) -> Any:
    network_class, settings = _in_transformers(kind.network_class), checkpoint.settings(CONFIG)
    settings = settings.get("audio_config", settings)
    settings = {name: value for name, value in settings.items() if not _CHOOSES_CODE.search(name)}
    network, report = network_class.from_pretrained(
        None,
        config=network_class.config_class(**settings),
        state_dict=_tensors(checkpoint, kind.tensor_names),
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # to be named below
    )
    unfit = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if unfit := unfit - _TRAINING_ONLY:
        raise ValueError(f"tensors missing or of another shape: {listing(sorted(unfit), 2)}")
    return network.eval().requires_grad_(False)


def _in_transformers(name: str) -> Any:
    return resolve_name(f"transformers.{name}")


@lru_cache(4)
def load(checkpoint: Checkpoint, device: torch.device, trim: bool) -> Encoder:
    kind = TrimmedWhisper if trim else BY_ARCHITECTURE[checkpoint.architecture]
    with _quietly():
        try:
            processor = _in_transformers(kind.processor_class)(**checkpoint.settings(PROCESSOR))
            network = _network(kind, checkpoint)
        except (UserError, MemoryError):
            raise
        except Exception as error:  # bad files raise many kinds, from three libraries
            cause = re.split(r"\n|\. ", str(error).strip())[0]
            raise UserError(f"Cannot load {checkpoint.name} ({cause}). Fetch it again.") from error
    return kind(network.to(device), processor)
