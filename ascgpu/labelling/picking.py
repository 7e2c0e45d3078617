"""`ascgpu.suggest`: which clips to label next, by greedy facility location.

A clip is worth as much as it brings the others nearer to a labelled one. Those count most that a
kernel ridge is unsure of, or gives to a class with few labels.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.settings import Count, Seed, checked
from ascgpu.data.corpus import Corpus
from ascgpu.data.links import members_by_key
from ascgpu.data.readers.lists import labels_or_none
from ascgpu.data.spans.checks import times_of
from ascgpu.features.pretrained import Choice
from ascgpu.labelling.pool import pool_of, read_with_runtime
from ascgpu.runtime import session
from ascgpu.solvers.linear import inner
from ascgpu.solvers.ridge import kernel_scores, solve_exactly
from ascgpu.systems import Ensemble

_MOST_CANDIDATES = 3000  # the work is quadratic in them
_MOST_CENTRES = 500  # labels that the ridge learns from, so that it keeps up with a person
_CACHED_ROWS = 64
_DOUBT = 0.15  # the margin at which a clip counts for 1/e


class Ridge:
    """The ensemble's kernel ridge, on the embedding alone. `labels` are by row of [N, D]."""

    def __init__(self, vectors: Tensor, labels: Mapping[int, str]) -> None:
        by_class = members_by_key(labels.values())
        turns = np.concatenate([np.arange(len(members))[::-1] for members in by_class])
        # Each class's last label, then its last but one, and so on.
        rows = np.array([*labels])[np.concatenate(by_class)[turns.argsort(kind="stable")]]
        rows = rows[:_MOST_CENTRES].tolist()
        self.classes, numbers, sizes = np.unique(
            [labels[row] for row in rows], return_inverse=True, return_counts=True
        )
        counts = Counter(labels.values())
        self.counts = torch.tensor([counts[name] for name in self.classes])
        self._centres, self._chance = vectors[rows], 1 / len(sizes)
        self._boosts = torch.from_numpy((sizes.mean() / sizes) ** Ensemble.rarity).float()
        targets = torch.eye(len(sizes))[numbers] - self._chance
        self._weights = solve_exactly(self._centres, targets, Ensemble.ridge, Ensemble.gamma)

    def scores(self, vectors: Tensor) -> Tensor:
        """[clips, classes], near 1 for the right class and near 0 for the others."""
        scores = kernel_scores(vectors, self._centres, self._weights, Ensemble.gamma)
        return (scores + self._chance) * self._boosts

    def need(self, vectors: Tensor) -> Tensor:
        """[clips] how much each wants a labelled neighbour."""
        if len(self.classes) < 2:
            return torch.ones(len(vectors))
        scores, guesses = self.scores(vectors).topk(2)
        return torch.exp((scores[:, 1] - scores[:, 0]) / _DOUBT) / self.counts[guesses[:, 0]]


class Picker:
    """Picks rows of unit vectors [N, D], and keeps the cosines that the next call needs again."""

    def __init__(self, vectors: Tensor, seed: int = 0) -> None:
        self._vectors, self._order = vectors, np.random.default_rng(seed).permutation(len(vectors))
        self._sample(self._order)

    def _sample(self, rows: np.ndarray) -> None:
        self._rows = np.sort(rows[:_MOST_CANDIDATES])  # [S]
        self._candidates = self._vectors[self._rows]
        # What a clip would gain for itself is left out, as it favours outliers.
        self._cosines = inner(self._candidates, self._candidates).fill_diagonal_(-1)
        self._seen, self._nearest = set[int](), torch.full((len(self._rows),), -1.0)

    def _nearest_to(self, seen: set[int]) -> Tensor:
        """[S] each candidate's greatest cosine to one of these rows."""
        if not seen >= self._seen:  # an answer was taken back
            self._seen, self._nearest = set(), torch.full_like(self._nearest, -1)
        if new := sorted(seen - self._seen):
            for block in torch.tensor(new).split(_MOST_CANDIDATES):
                cosines = inner(self._candidates, self._vectors[block])
                self._nearest = self._nearest.maximum(cosines.amax(1))
        self._seen = seen
        return self._nearest

    def pick(self, count: int, seen: set[int], ridge: Ridge | None) -> list[int]:
        """The best `count` rows outside `seen`, in order; fewer if no more are left."""
        unseen = self._order[~np.isin(self._order, [*seen])]
        is_open = ~np.isin(self._rows, [*seen])
        if is_open.sum() < min(len(unseen), _MOST_CANDIDATES // 2):
            self._sample(unseen)
            is_open = np.ones(len(self._rows), bool)
        nearest, picks = self._nearest_to(seen), list[int]()
        weights = ridge.need(self._candidates) if ridge else torch.ones(len(self._rows))
        while len(picks) < count and is_open.any():
            blocks = self._cosines.split(_CACHED_ROWS)
            gains = torch.cat([(some - nearest).clamp_(min=0) @ weights for some in blocks]).numpy()
            place = int(np.where(is_open, gains, -1).argmax())
            nearest = nearest.maximum(self._cosines[place])
            nearest[place], is_open[place] = 1, False
            picks.append(int(self._rows[place]))
        if len(picks) < min(count, len(unseen)):  # more were asked for than the sample holds
            picks += self.pick(count - len(picks), seen | {*picks}, ridge)
        return picks


def overlap(one: tuple[float, float], other: tuple[float, float]) -> float:
    """The seconds that two stretches share. Neighbours' rounding counts for none."""
    seconds = min(one[1], other[1]) - max(one[0], other[0])
    return seconds if seconds > 0.002 else 0.0


def suggest(
    recordings: Iterable[Any] | Corpus,
    labels: Iterable[Any] | None = None,
    count: int = 10,
    *,
    pretrained: Choice | None = None,
    seed: int = 0,
    **settings: Any,
) -> list[Any]:
    """The places of the `count` recordings that are most worth labelling next, the best first.

    `labels` has None where there is none yet. `settings` are those of `read`, such as `rate`,
    `start` and `end`, and those of a run, such as `device`. With `clip_seconds`, recordings are cut
    into windows, and each answer is (place, start, end). Silence is never suggested.
    """
    count, seed = checked("count", count, Count), checked("seed", seed, Seed)
    corpus, runtime = read_with_runtime(recordings, settings)
    given = [None] * len(corpus) if labels is None else labels_or_none(labels, len(corpus))
    with session.started(runtime):
        pool = pool_of(corpus, pretrained)
        known = {row: label for row, place in enumerate(pool.places) if (label := given[place])}
        seen = {*known}
        for rows in members_by_key(clip.path for clip in pool.clips):
            times = {row: times_of(pool.clips[row]) for row in rows.tolist()}
            heard = [times[row] for row in times if row in known]
            seen |= {row for row in times if any(overlap(times[row], span) for span in heard)}
        ridge = Ridge(pool.vectors, known) if known else None
        return pool.located(Picker(pool.vectors, seed).pick(count, seen, ridge))
