"""What a model remembers of its training audio, so that an evaluation can tell of overlap."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.data.corpus import Clip
from ascgpu.data.splits.duplicates import duplicates_among, spectral_slopes
from ascgpu.data.splits.grouping import nearest, possible_names
from ascgpu.runtime.store import digest

_MOST_FINGERPRINTS, _MOST_PROBES = 50_000, 2000
_AGREEMENT = 0.6


def _name_key(name: str) -> str:
    return digest(name)[:12]  # a model may be passed on, and names may tell where one recorded


@dataclass(frozen=True)
class TrainingSet:
    fingerprints: Tensor  # [clips, values]; of a sample of a very large set
    recordings: tuple[str, ...]  # digests of their names
    owners: Tensor | None = None  # [clips] places among those, or -1; from format version 3 on

    @staticmethod
    def of(fingerprints: np.ndarray, recordings: list[str | None]) -> TrainingSet:
        kept = np.sort(np.random.default_rng(0).permutation(len(fingerprints))[:_MOST_FINGERPRINTS])
        places = {name: place for place, name in enumerate(sorted({*filter(None, recordings)}))}
        owners = np.array([places.get(recordings[index] or "", -1) for index in kept])
        return TrainingSet(
            torch.from_numpy(fingerprints[kept]),
            tuple(map(_name_key, places)),
            torch.from_numpy(owners),
        )

    def shares(self, clips: list[Clip], fingerprints: np.ndarray) -> np.ndarray:
        """[N]: which clips are duplicates of a training clip, or from one of their recordings."""
        known = self.fingerprints.cpu().numpy()
        places = {key: place for place, key in enumerate(self.recordings)}
        is_stated = np.array([bool(c.group) and _name_key(c.group or "") in places for c in clips])
        shared = is_stated | duplicates_among(fingerprints, known)
        if self.owners is None or not places:
            return shared
        claims = [
            set() if clip.group else {places.get(_name_key(name)) for name in names} - {None}
            for clip, names in zip(clips, possible_names(clips), strict=True)
        ]
        if len(named := np.flatnonzero([*map(bool, claims)])):
            # Recorders on one schedule give equal names, so the sound must bear a name out.
            probes = named[:: -(-len(named) // _MOST_PROBES)]
            slopes = spectral_slopes(known)
            centre = slopes.mean(0)
            rows = nearest(spectral_slopes(fingerprints[probes]) - centre, slopes - centre)
            owners = self.owners.cpu().numpy()[rows].tolist()
            hits = [owner in claims[probe] for owner, probe in zip(owners, probes, strict=True)]
            shared[named] |= np.mean(hits) >= _AGREEMENT
        return shared
