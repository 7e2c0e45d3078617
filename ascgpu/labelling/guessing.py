"""The guess that the page offers: a ridge on the answers so far, helped at first by a model."""

from collections import defaultdict

from ascgpu.classifier import Classifier
from ascgpu.features.text import knows_text
from ascgpu.labelling.offers import Offers
from ascgpu.labelling.picking import Ridge
from ascgpu.prediction import Prediction
from ascgpu.runtime.devices import CPU
from ascgpu.systems.names import NamesModel

# The labels a class from which the ridge counts for more than a model does, or than CLAP's names.
_WORTH_OF_A_MODEL, _WORTH_OF_NAMES = 10.0, 0.5
_SHARPNESS = 10.0  # from cosines to probabilities


class Guesser:
    def __init__(self, offers: Offers, model: Classifier | None) -> None:
        self._offers, self._pool, self._model = offers, offers.pool, model
        self.knows_text = bool(
            self._pool.pretrained and knows_text(self._pool.pretrained.checkpoint)
        )

    def _prior(self, row: int, classes: list[str], renamed: dict[str, str]) -> dict[str, float]:
        """Probabilities that need no answer, times their worth."""
        prior, pool = defaultdict[str, float](float), self._pool
        if self._model:
            ((_, outcome),) = self._model.predict_clips([pool.clips[row]])
            if isinstance(outcome, Prediction):
                for name, probability in outcome.top(len(self._model.classes)):
                    prior[renamed.get(name, name)] += _WORTH_OF_A_MODEL * probability
        elif self.knows_text and len(classes) > 1:
            assert pool.pretrained and pool.directions is not None
            cosines = NamesModel.of(classes, pool.pretrained, CPU).vectors @ pool.directions[row]
            shares = _WORTH_OF_NAMES * (_SHARPNESS * cosines).softmax(0)
            prior.update(dict(zip(classes, shares.tolist(), strict=True)))
        return prior

    def guess(
        self, row: int, classes: list[str], renamed: dict[str, str], ridge: Ridge | None
    ) -> str | None:
        """One of `classes`, if there is anything to go by."""
        if self._offers.are_events:
            label = self._offers.clips[row].label
            return renamed.get(label, label) or None
        scores = self._prior(row, classes, renamed)
        if ridge:
            learnt = ridge.scores(self._pool.vectors[[row]])[0] * ridge.counts.sum() / len(classes)
            for name, score in zip(ridge.classes.tolist(), learnt.tolist(), strict=True):
                scores[name] = scores.get(name, 0.0) + score
        return max(
            (name for name in classes if name in scores), key=scores.__getitem__, default=None
        )
