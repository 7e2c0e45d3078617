"""Checking labels after a run: its mistakes to hear, and a table to correct and train on again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ascgpu.data.corpus import Clip
from ascgpu.data.readers.table import PADDING, PICKED
from ascgpu.data.spans.checks import labelled_times
from ascgpu.report.media import Example, sound_at

_HEARD = 9
_SUSPECT = 0.7  # the probability of another class from which a label is likely wrong


class Verdict(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def predicted(self) -> str: ...
    @property
    def probability(self) -> float: ...


def _times(clip: Clip) -> list[object]:
    """The labelled span, and the seconds around it that make it the very clip that was scored."""
    if clip.end is None:
        return [""] * 4
    start, end = (round(time, 6) for time in labelled_times(clip))
    return [start, end, round(start - clip.start, 6) + 0.0, round(clip.end - end, 6) + 0.0]


@dataclass(frozen=True)
class Review:
    """The training clips, each with what a model that had not seen it made of it."""

    rows: list[tuple[Clip, Verdict | None]]  # mistakes first, the most confident on top
    has_audio: bool  # which the report may hold
    has_files: bool

    @staticmethod
    def of(clips: Sequence[Clip], verdicts: dict[str, Verdict], has_audio: bool) -> "Review":
        """`verdicts` are by the clips' names."""

        def doubt(clip: Clip) -> float:
            verdict = verdicts.get(clip.name)
            return verdict.probability if verdict and verdict.predicted != clip.label else 0.0

        ranked = sorted(clips, key=doubt, reverse=True)
        has_files = not any(clip.samples for clip in clips)
        if not has_files:  # results must not keep all of a user's arrays alive
            ranked = [
                clip if doubt(clip) else replace(clip, samples=None) for clip in ranked[:_HEARD]
            ]
        return Review([(clip, verdicts.get(clip.name)) for clip in ranked], has_audio, has_files)

    def _mistakes(self) -> list[tuple[Clip, Verdict]]:
        return [(clip, v) for clip, v in self.rows if v and v.predicted != v.label]

    @property
    def suspects(self) -> int:
        return sum(verdict.probability >= _SUSPECT for _, verdict in self._mistakes())

    def examples(self) -> list[Example]:
        return [
            Example(f"{v.label}, taken for {v.predicted} ({v.probability:.2f})", clip.name, sound)
            for clip, v in self._mistakes()[: _HEARD * self.has_audio]
            if (sound := sound_at(clip.origin, clip.start, clip.end))
        ]

    def table(self) -> list[list[object]]:
        """With a header, as `data=table` reads it."""
        clips, suspects = [clip for clip, _ in self.rows], self.suspects
        columns: dict[str, Sequence[object]] = {"path": [str(c.path.absolute()) for c in clips]}
        if any(clip.end is not None for clip in clips):
            times = zip(*map(_times, clips), strict=True)
            columns |= zip(("start", "end", *PADDING), times, strict=True)
        columns["label"] = [clip.label for clip in clips]
        doubts = [v for _, v in self.rows[:suspects] if v] + [None] * (len(clips) - suspects)
        columns["suggested"] = [v.predicted if v else "" for v in doubts]
        columns["probability"] = [v.probability if v else "" for v in doubts]
        if all(clip.group for clip in clips):
            columns["group"] = [clip.group for clip in clips]
        if all(len(clip.tests) == 1 for clip in clips):
            columns["fold"] = [clip.tests[0] for clip in clips]
        if any(clip.is_picked for clip in clips):
            columns[PICKED] = ["ascgpu label" if clip.is_picked else "" for clip in clips]
        for tag in sorted({tag for clip in clips for tag in clip.tags}):
            columns.setdefault(tag, [clip.tags.get(tag, "") for clip in clips])
        return [[*columns], *map(list, zip(*columns.values(), strict=True))]
