"""Each architecture from samples to frames, by transformers' processor and network."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor
from torch.nn.functional import gelu, pad

from ascgpu.core.frames import upload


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
        """B windows [samples] on the host, of one padded length, give [B, frames, values]."""
        raise NotImplementedError

    def projected(self, means: Tensor) -> Tensor:
        """Clips' mean frames [B, values], in the space that the model shares with texts, if any."""
        return means

    def uploaded(self, values: Tensor) -> Tensor:
        return upload(values.numpy(), self.network.device)

    def _processed(self, windows: list[Tensor], length: int, **options: Any) -> Tensor:
        """The network's input, for windows that zeros first make at least this long."""
        samples = [pad(window, (0, max(0, length - len(window)))).numpy() for window in windows]
        inputs = self.processor(samples, sampling_rate=self.rate, return_tensors="pt", **options)
        return self.uploaded(inputs[self.processor.model_input_names[0]])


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

    def __call__(self, windows: list[Tensor]) -> Tensor:
        mels, config = self._processed(windows, round(self._SIZE * self.rate)), self.network.config
        patches = self.network(mels).last_hidden_state[:, 2:]  # after the two class tokens
        heights = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        return patches.unflatten(1, (heights, -1)).mean(1)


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
        network, length = self.network, self.padded_length(len(windows[0]))
        mels = self._processed(windows, length, max_length=length)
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
        samples = self._processed(windows, self.padded_length(len(windows[0])))
        return self.network(samples).last_hidden_state
