"""The last hidden states of a pretrained network: AST, CLAP, Whisper or wav2vec 2.0."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ascgpu.core.errors import UserError
from ascgpu.core.settings import Text
from ascgpu.features import transforms
from ascgpu.features.base import Feature

if TYPE_CHECKING:
    from ascgpu.core.frames import Frames


@dataclass(frozen=True, kw_only=True)
class Pretrained(Feature):
    """Making one fills in the weights' revision and hash, or checks the hash if it is given.

    So caches and saved models, which hold a feature's fields, are tied to the weights. Downloading
    is a method and no field, because a model file can set any field.
    """

    model: Text = "laion/clap-htsat-fused"  # a name on huggingface.co, or a folder
    revision: Text | None = None  # of a name: a branch, tag or commit
    hash: Text | None = None
    trim: bool = False  # Whisper only: do not pad a clip to 30 s
    reach = 0  # every frame depends on its whole window, so dropping neighbours gains nothing
    libraries = ("transformers",)

    def __post_init__(self) -> None:
        super().__post_init__()
        checkpoints = transforms.checkpoints
        if self.hash:
            checkpoint = checkpoints.matching(self.model, self.revision, self.hash)
        else:
            try:
                checkpoint = checkpoints.named(self.model, self.revision)
            except checkpoints.NotDownloaded:
                return
            object.__setattr__(self, "model", checkpoint.name)
            object.__setattr__(self, "revision", checkpoint.revision)
            object.__setattr__(self, "hash", checkpoint.hash)
        if self.trim and checkpoint.architecture != "whisper":
            raise UserError(f"trim would be ignored: it is for Whisper, and {self.model} is none.")

    def downloaded(self) -> Pretrained:
        """The same feature, after fetching its weights from huggingface.co if they are not here."""
        if not self.hash:
            transforms.checkpoints.download(self.model, self.revision)
        return replace(self)

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        checkpoints = transforms.checkpoints
        if not self.hash:
            checkpoints.named(self.model, self.revision)  # which says how to get the weights
            raise UserError(f"{self.model} came after this feature was made: use .downloaded().")
        checkpoint = checkpoints.matching(self.model, self.revision, self.hash)
        encoder = transforms.networks.load(checkpoint, signals.values.device, self.trim)
        return transforms.embedding.embed(encoder, signals, rate)
