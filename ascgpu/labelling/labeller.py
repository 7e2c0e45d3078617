"""What the page shows: the next clip with its guess, and how the labelling stands."""

from collections import Counter
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel

from ascgpu.audio.arrays import Samples, open_origin
from ascgpu.audio.cursor import Cursor
from ascgpu.audio.formats import Source, to_floats
from ascgpu.classifier import Classifier
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import BACKGROUND, Clip
from ascgpu.labelling.guessing import Guesser
from ascgpu.labelling.history import Answer
from ascgpu.labelling.label_table import Stretch
from ascgpu.labelling.offers import LONGEST, Offers
from ascgpu.labelling.picking import Picker, Ridge
from ascgpu.labelling.records import Records
from ascgpu.labelling.search import best, like_rows, like_text
from ascgpu.report import media

_MARGIN = 1.0  # seconds that are played before and after an event
_SLOWER = 10
_RECENT = 20  # guesses that the page shows one by one


class Search(BaseModel):
    like: Stretch | None = None
    text: str | None = None


def _slowed(clip: Clip, start: float, seconds: float) -> media.Sound | None:
    """Time expansion, by which ultrasound can be heard."""
    with open_origin(clip.origin, Source(), header_only=True) as recording:
        values = to_floats(Cursor(recording).read(start, start + seconds), recording.format)
        samples = Samples.of(values, recording.format.rate // _SLOWER, "audio")
    return media.sound_at(samples, 0.0, None, longest=seconds * _SLOWER)


class Labeller:
    """Call it within `records.current()`, but for `sound`."""

    def __init__(self, records: Records, offers: Offers, model: Classifier | None) -> None:
        self.records, self._offers, self._pool = records, offers, offers.pool
        self._picker, self._guesser = Picker(offers.pool.vectors), Guesser(offers, model)

    def _row(self, clip: Stretch) -> int:
        if clip not in self._offers.rows:
            raise UserError("That is none of this folder's clips. Reload the page.")
        return self._offers.rows[clip]

    def _next(self, search: Search, seen: set[int], ridge: Ridge | None) -> tuple[list[int], str]:
        """One row or none, and why it was picked."""
        if search.like:
            row = self._row(search.like)
            return best(like_rows(self._pool, [row]), seen | {row}, 1), "search"
        if search.text:
            if not self._guesser.knows_text:
                raise UserError("To search by text, start with --pretrained.")
            return best(like_text(self._pool, search.text), seen, 1), "search"
        return self._picker.pick(
            1, seen, ridge
        ), "model" if self._offers.are_events else "suggestion"

    def view(self, search: Search, stay: Stretch | None = None) -> dict[str, Any]:
        """With the next clip, or with the one that is to `stay`."""
        records, offers, history = self.records, self._offers, self.records.history
        labels, classes = records.table.labels, records.classes
        counts = Counter(labels.values())
        settled, known = offers.settled_by(labels)
        skipped = {offers.rows[stretch] for stretch in records.skipped if stretch in offers.rows}
        seen, ridge = settled | skipped, Ridge(self._pool.vectors, known) if known else None
        rows, picked_by = ([self._row(stay)], None) if stay else self._next(search, seen, ridge)
        clips = [
            {
                "stretch": offers.stretches[row],
                "name": offers.clips[row].name.rpartition("#t=")[0] or offers.clips[row].name,
                "label": labels.get(offers.stretches[row]),
                "guess": self._guesser.guess(row, classes, history.renamed, ridge),
                "picked_by": picked_by,
            }
            for row in rows
        ]
        hits = [a.guess == a.label for a in history.answers if a.guess and a.label]
        return {
            "clip": clips[0] if clips else None,
            "classes": [{"name": name, "count": counts[name]} for name in classes],
            "labelled": len(labels),
            "skipped": len(skipped),
            "left": len(offers.clips) - len(seen),
            "guesses": {"right": sum(hits), "all": len(hits), "recent": hits[-_RECENT:]},
            "last": history.answers[-1].model_dump() if history.answers else None,
            "lost": len(records.lost),
            "table": str(records.table.path),
            "unusable": len(self._pool.failures),
            "knows_text": self._guesser.knows_text,
            "rejection": history.renamed.get(BACKGROUND, BACKGROUND) if offers.are_events else None,
        }

    def answer(
        self,
        clip: Stretch,
        label: str | None,
        picked_by: Literal["suggestion", "search", "model"],
        guess: str | None = None,
    ) -> None:
        """Without a label, the clip is skipped."""
        self._row(clip)
        self.records.add(Answer(stretch=clip, label=label, picked_by=picked_by, guess=guess))

    def sound(self, clip: Stretch, slowed: bool = False) -> dict[str, Any]:
        offered, margin = self._offers.clips[self._row(clip)], _MARGIN * self._offers.are_events
        sound = media.sound_at(offered.origin, offered.start, offered.end, margin, LONGEST)
        if sound and slowed:
            sound = _slowed(offered, max(0.0, offered.start - margin), sound.seconds)
        if not sound:
            raise UserError(f"{offered.path} cannot be read any more. Skip it.")
        return asdict(sound)
