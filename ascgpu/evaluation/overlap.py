"""What a model remembers of its training audio, so that an evaluation can tell of overlap."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.data import copies
from ascgpu.runtime.store import digest

_MOST_FINGERPRINTS = 50_000


def _name_key(name: str) -> str:
    return digest(name)[:12]  # a model may be passed on, and names may tell where one recorded


@dataclass(frozen=True)
class TrainingSet:
    fingerprints: Tensor  # [clips, values]; of a sample of a very large set
    recordings: tuple[str, ...]  # digests of their names

    @staticmethod
    def of(fingerprints: np.ndarray, recordings: list[str | None]) -> "TrainingSet":
        kept = np.random.default_rng(0).permutation(len(fingerprints))[:_MOST_FINGERPRINTS]
        keys = sorted({_name_key(name) for name in recordings if name})
        return TrainingSet(torch.from_numpy(fingerprints[np.sort(kept)]), tuple(keys))

    def shares(self, fingerprints: np.ndarray, recordings: list[str | None]) -> np.ndarray:
        """[N]: which clips are copies of a training clip, or name one of its recordings."""
        known = set(self.recordings)
        by_name = np.array([bool(name) and _name_key(name or "") in known for name in recordings])
        return by_name | copies.copies_between(fingerprints, self.fingerprints.cpu().numpy())
