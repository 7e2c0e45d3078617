"""The clips that could be labelled, each with an embedding that needs no label and no model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core import kinds
from ascgpu.core.errors import Silent, UserError, bad_files
from ascgpu.core.frames import Frames
from ascgpu.data.corpus import Clip, Corpus
from ascgpu.data.cutting import cut
from ascgpu.data.headers import opened
from ascgpu.features.pretrained import Choice, Direction, Pretrained, chosen
from ascgpu.features.views import Summary
from ascgpu.pipeline.extraction import require_computable
from ascgpu.pipeline.loading import load
from ascgpu.reading import read_unlabelled
from ascgpu.runtime import session
from ascgpu.runtime.console import log
from ascgpu.runtime.options import Runtime
from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import principal_axes
from ascgpu.systems import Ensemble
from ascgpu.systems.base import DataFacts

_AXES = 128  # of each view
_MOST_FOR_AXES = 2000  # clips
_ROWS = 2048  # projected at a time
_PRETRAINED_SHARE = 0.7  # of a cosine
_PLACE = "place"  # the tag by which a window remembers its recording


class Window(NamedTuple):
    """A stretch, in seconds, of the recording at `place`."""

    place: int
    start: float
    end: float


@dataclass(frozen=True)
class Pool:
    """N clips that have sound. Its tensors are on the CPU."""

    clips: list[Clip]
    vectors: Tensor  # [N, D] of unit length
    pretrained: Pretrained | None
    directions: Tensor | None  # [N, E] the pretrained network's own, in the space of its texts
    failures: dict[str, str]  # of the others, by name
    is_cut: bool

    @property
    def places(self) -> np.ndarray:
        """[N] of each clip's recording, in the list that was given."""
        return np.array([int(clip.tags[_PLACE]) for clip in self.clips])

    def located(self, rows: Iterable[int]) -> list[Any]:
        """The places of these clips; or their `Window`s, if the recordings were cut."""
        places, clips = self.places.tolist(), self.clips
        return [
            Window(places[row], clips[row].start, clips[row].start + clips[row].seconds)
            if self.is_cut
            else places[row]
            for row in rows
        ]


def _embedded(view: Frames) -> Tensor:
    """A row for each of N clips gives unit vectors [N, R]: PCA that whitens half way."""
    sample = np.random.default_rng(0).permutation(len(view))[:_MOST_FOR_AXES]
    x = view.select(np.sort(sample)).gather().float()
    mean = x.mean(0)
    x = normalize(x - mean)
    axes = principal_axes(x, _AXES, 0)
    reduced = inner(x, axes).double()
    variances, rotation = torch.linalg.eigh(reduced.T @ reduced)
    # The floor is for the axes that a small pool does not fill.
    scales = variances.clamp(min=1e-6 * variances.max() + 1e-20) ** -0.25
    projection = inner((rotation * scales).T.float(), axes.T)
    blocks = (block.gather().to(mean) for block in view.in_groups(_ROWS))
    return torch.cat([normalize(inner(block - mean, projection)).cpu() for block in blocks])


def _views(corpus: Corpus) -> list[Summary]:
    """The ensemble's, as it suits them to this data."""
    source = corpus.source
    facts = DataFacts(source.input, False, (), len(corpus), source.rate, source.width)
    inputs = Ensemble(copies=0).suited_to(facts).inputs
    return [view for view in inputs if isinstance(view, Summary)]


def pool_of(corpus: Corpus, pretrained: Choice | None = None) -> Pool:
    """Within a started session. Silence is left out; what else fails does so by `on_error`."""
    settings, network = corpus.settings, chosen(pretrained) if pretrained else None
    heard = [Direction(network)] if network else []
    require_computable(heard, settings.input)
    clips = [replace(c, label="", tags={_PLACE: str(n)}) for n, c in enumerate(corpus.clips)]
    faults = {c.span.place: c.span.fault for c in clips if c.span and c.span.fault}
    clips = [clip for clip in clips if not (clip.span and clip.span.fault)]
    corpus = replace(corpus, clips=clips, failures=corpus.failures | faults)
    corpus = opened(corpus, session.current().store)
    corpus = cut(corpus) if settings.clip_seconds else corpus
    # A file is read forwards, and once, if its clips follow each other.
    clips = sorted(corpus.clips, key=lambda clip: (str(clip.path), clip.start))
    failures, silent, views = dict(corpus.failures), dict[str, str](), _views(corpus)
    loaded = load(clips, [*views, *heard], corpus.source) if clips else None
    for clip, cause in loaded.failures.values() if loaded is not None else ():
        (silent if isinstance(cause, Silent) else failures)[clip.name] = str(cause)
    if not loaded:
        raise UserError(bad_files(failures | silent))
    if failures and settings.on_error == "stop":
        raise UserError(
            f'{bad_files(failures)}\nFix or remove them, or go on without them: on_error="skip".'
        )
    if failures:
        log.warning(bad_files(failures))

    vectors = normalize(torch.cat([_embedded(loaded[view]) for view in views], 1))
    directions = None
    if heard:
        directions = loaded[heard[0]].gather().cpu()
        own = normalize(directions - directions.mean(0)) * math.sqrt(_PRETRAINED_SHARE)
        vectors = torch.cat([vectors * math.sqrt(1 - _PRETRAINED_SHARE), own], 1)
    is_cut = bool(settings.clip_seconds)
    return Pool([*loaded.items], vectors, network, directions, failures | silent, is_cut)


def read_with_runtime(recordings: Any, settings: dict[str, Any]) -> tuple[Corpus, Runtime]:
    """From the keyword arguments of a public call."""
    options = {f.name: settings[f.name] for f in fields(Runtime) if f.name in settings}
    others = {name: value for name, value in settings.items() if name not in options}
    return read_unlabelled(recordings, **others), kinds.make(Runtime, options, "A run")
