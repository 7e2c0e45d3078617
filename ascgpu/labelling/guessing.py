"""The guess that the page offers: a ridge on the answers so far, helped at first by a model."""

from functools import cache

import torch
from torch import Tensor

from ascgpu.classifier import Classifier
from ascgpu.features.text import knows_text, text_vectors
from ascgpu.labelling.offers import Offers
from ascgpu.labelling.picking import Ridge
from ascgpu.prediction import Prediction

# The labels a class from which the ridge counts for more than a model does, or than CLAP's names.
_WORTH_OF_A_MODEL, _WORTH_OF_NAMES = 10.0, 0.5
_SHARPNESS = 10.0


class Guesser:
    def __init__(self, offers: Offers, model: Classifier | None) -> None:
        self._offers, self._model, pretrained = offers, model, offers.pool.pretrained
        self.knows_text = bool(pretrained and knows_text(pretrained.checkpoint))
        self._vector_of = cache(lambda name: text_vectors([name], pretrained or True)[0])

    def _by_model(self, row: int, model: Classifier) -> dict[str, float]:
        ((_, outcome),) = model.predict_clips([self._offers.clips[row]])
        return dict(outcome.top(len(model.classes))) if isinstance(outcome, Prediction) else {}

    def _by_names(self, row: int, classes: list[str]) -> Tensor:
        directions = self._offers.pool.directions
        assert directions is not None
        names = torch.stack([*map(self._vector_of, classes)])
        return (
            _SHARPNESS * torch.nn.functional.normalize(names - names.mean(0)) @ directions[row]
        ).softmax(0)

    def guess(
        self, row: int, classes: list[str], renamed: dict[str, str], ridge: Ridge | None, count: int
    ) -> str | None:
        """One of `classes`, if there is anything to go by. The ridge has `count` labels."""
        if self._offers.are_events:
            label = self._offers.clips[row].label
            return renamed.get(label, label) or None
        scores, each = dict.fromkeys(classes, 0.0), max(count, 1) / max(len(classes), 1)
        evidence: list[tuple[str, float]] = []
        if ridge:
            evidence += zip(
                ridge.classes,
                ridge.scores(self._offers.pool.vectors[[row]])[0].tolist(),
                strict=True,
            )
        if self._model:
            by_model = self._by_model(row, self._model).items()
            evidence += [(renamed.get(n, n), p * _WORTH_OF_A_MODEL / each) for n, p in by_model]
        elif self.knows_text and len(classes) > 1:
            evidence += zip(
                classes,
                (self._by_names(row, classes) * _WORTH_OF_NAMES / each).tolist(),
                strict=True,
            )
        for name, score in evidence:
            if name in scores:
                scores[name] += score
        return max(scores, key=scores.__getitem__) if any(scores.values()) else None
