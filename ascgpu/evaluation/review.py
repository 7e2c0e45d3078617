"""Checking labels after a run: its mistakes to hear, and a table to correct and train on again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from ascgpu.data.corpus import Clip, Span
from ascgpu.data.readers.table import PADDING, PICKED
from ascgpu.data.spans.checks import labelled_times
from ascgpu.report.media import Example, clock, sound_at
from ascgpu.report.record import Mistake, SurveyScores

_HEARD = 9
_MARGIN = 1.0  # seconds that are played before and after an event
_SUSPECT = 0.7  # the probability of another class from which a label is likely wrong


class Verdict(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def predicted(self) -> str: ...
    @property
    def probability(self) -> float: ...


class _Suggestion(NamedTuple):
    label: str
    predicted: str
    probability: float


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
    # A survey's mistakes, each with its recording.
    false_alarms: list[tuple[Clip, Mistake]] = field(default_factory=list)
    misses: list[tuple[Clip, Mistake]] = field(default_factory=list)
    has_clips: bool = True  # otherwise its rows are spans as they were labelled

    @staticmethod
    def of(clips: Sequence[Clip], verdicts: dict[str, Verdict], has_audio: bool) -> Review:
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

    def with_survey(self, survey: SurveyScores, files: dict[str, Clip]) -> Review:
        """`files` are by their names."""
        false_alarms, misses = (
            [(files[mistake.path], mistake) for mistake in some]
            for some in (survey.false_alarms, survey.misses)
        )
        return replace(self, false_alarms=false_alarms, misses=misses)

    def of_spans(self, spans: Iterable[Clip], background: str) -> Review:
        """Each false alarm gets a row as background, which is idle until it is corrected."""
        rows: list[tuple[Clip, Verdict | None]] = [
            (
                replace(file, label=background, start=alarm.start, end=alarm.end, span=Span("")),
                _Suggestion(background, alarm.label, round(alarm.score, 4)),
            )
            for file, alarm in self.false_alarms
        ]
        rows += [(span, None) for span in spans if self.has_files]
        return replace(self, rows=rows, has_clips=False)

    def _mistakes(self) -> list[tuple[Clip, Verdict]]:
        return [(clip, v) for clip, v in self.rows if v and v.predicted != v.label]

    @property
    def suspects(self) -> int:
        least = _SUSPECT if self.has_clips else 0
        return sum(verdict.probability >= least for _, verdict in self._mistakes())

    def examples(self) -> dict[str, list[Example]]:
        """By their kind: clips, false_alarms and misses."""
        count = _HEARD * self.has_audio

        def heard(title: str, file: Clip, mistake: Mistake) -> Example:
            sound = sound_at(file.origin, mistake.start, mistake.end, _MARGIN)
            return Example(title, f"{file.name} at {clock(mistake.start)}", sound)

        return {
            "clips": [
                Example(
                    f"{v.label}, taken for {v.predicted} ({v.probability:.2f})", clip.name, sound
                )
                for clip, v in self._mistakes()[: count * self.has_clips]
                if (sound := sound_at(clip.origin, clip.start, clip.end))
            ],
            "false_alarms": [
                heard(f"{m.label} ({m.score:.2f})", file, m)
                for file, m in self.false_alarms[:count]
            ],
            "misses": [heard(m.label, file, m) for file, m in self.misses[:count]],
        }

    def table(self) -> list[list[object]]:
        """With a header, as `data=table` reads it."""
        clips, suspects = [clip for clip, _ in self.rows], self.suspects
        columns: dict[str, Sequence[object]] = {"path": [str(c.path.absolute()) for c in clips]}
        if any(clip.end is not None for clip in clips):
            times = zip(*map(_times, clips), strict=True)
            columns |= zip(
                ("start", "end", *(PADDING if self.has_clips else ())), times, strict=False
            )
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
