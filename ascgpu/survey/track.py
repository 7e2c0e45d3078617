"""One recording on its way from windows to runs.

A window that holds part of a sound often mistakes it, and makes it seem longer. So the levels say
where the sounds are. Each is judged by a window that is centred on it, as in training, and the
time between them by the nearest window that holds none of them.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ascgpu.evaluation.runs import runs_of
from ascgpu.prediction import SILENT, UNFAMILIAR, Prediction
from ascgpu.survey import edges

FLAGS = {-1: SILENT, -2: UNFAMILIAR}  # by the label of their runs
_NO_LEVEL = -300.0  # dB, of digital silence
# In windows. A pause gets a window of its own if it is long enough and no quiet one is near.
# Otherwise a quiet one speaks for it from as far as the last of these.
_SHORTEST_PAUSE, _NEAR, _FARTHEST = 0.3, 3, 6


class _Window(NamedTuple):
    start: float
    end: float
    label: int
    probability: float


def _nearest(windows: np.ndarray, centres: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each of the steps, the one among `windows` whose centre is nearest."""
    in_order = windows[centres[windows].argsort(kind="stable")]
    return in_order[
        ((centres[in_order[1:]] + centres[in_order[:-1]]) / 2).searchsorted(steps + 0.5)
    ]


@dataclass
class Track:
    """Its windows and its levels take about 2 MB an hour."""

    classes: tuple[str, ...]
    window: float  # seconds
    step: float
    judged: list[_Window] = field(default_factory=list)  # the regular ones, then the centred
    _regular: int = 0
    _levels: list[tuple[int, np.ndarray]] = field(default_factory=list)  # by their first step

    def add(
        self, start: float, end: float, prediction: Prediction, is_centred: bool = False
    ) -> None:
        self._regular += not is_centred
        flagged = [label for label, flag in FLAGS.items() if flag == prediction.flag]
        label = flagged[0] if flagged else self.classes.index(prediction.label)
        self.judged.append(_Window(start, end, label, prediction.probability))

    def add_levels(self, start: float, levels: np.ndarray) -> None:
        """[steps, bands], of which only what is new is kept."""
        first = round(start / self.step)
        known = (
            max(0, self._levels[-1][0] + len(self._levels[-1][1]) - first - 2)
            if self._levels
            else 0
        )
        self._levels.append((first + known, levels[known:].copy()))

    @cached_property
    def seconds(self) -> float:
        return max(window.end for window in self.judged)

    @property
    def _window_steps(self) -> int:
        return max(1, round(self.window / self.step))

    @cached_property
    def levels(self) -> np.ndarray:
        """[steps, bands], once the regular windows are all there."""
        bands = self._levels[0][1].shape[1] if self._levels else 1
        levels = np.full((max(1, round(self.seconds / self.step)), bands), _NO_LEVEL, np.float32)
        for first, rows in self._levels:
            levels[first : first + len(rows)] = rows[: max(0, len(levels) - first)]
        self._levels.clear()
        return edges.audible(levels)

    @cached_property
    def _ambience(self) -> edges.Ambience:
        return edges.Ambience.of(self.levels, self._window_steps)

    @cached_property
    def sounds(self) -> np.ndarray:
        return edges.sounds(self.levels, self._ambience, self._window_steps)

    def _bounds(self) -> np.ndarray:
        """[windows, 2] in steps."""
        times = np.array([(window.start, window.end) for window in self.judged])
        return np.round(times / self.step).astype(int).clip(0, len(self.levels))

    def _nearest_quiet(self, steps: np.ndarray, reach: int) -> np.ndarray:
        """For each step, a window with neither a sound nor a jump; -1 if none is within `reach`."""
        bounds, changes = self._bounds(), np.zeros(len(self.levels) + 1, int)
        changes[self.sounds] = 1, -1
        sounding = np.diff(np.append(0, changes.cumsum().cumsum())[bounds])[:, 0]
        jumps = self._ambience.jumps.searchsorted(bounds + np.array([1, 0]))
        if not len(quiet := np.flatnonzero((sounding == 0) & (jumps[:, 0] >= jumps[:, 1]))):
            return np.full(len(steps), -1)
        centres, detour = bounds.mean(1), 2 * reach * self._window_steps  # for crossing a jump
        places = (
            x + detour * self._ambience.jumps.searchsorted(x, "right") for x in (centres, steps)
        )
        nearest = _nearest(quiet, *places)
        return np.where(np.abs(centres[nearest] - steps) <= reach * self._window_steps, nearest, -1)

    def centred_windows(self) -> list[tuple[float, float]]:
        """One on each sound, clear of its neighbours. A long sound gets one at either end.

        Where sounds crowd out all quiet windows, the longer pauses get one too.
        """
        times = [0.0, *(self.sounds.ravel() * self.step).tolist(), self.seconds]
        starts_and_ends = []
        for place in range(0, len(times) - 2, 2):
            earliest, start, end, latest = times[place : place + 4]
            if end - start > edges.ONE_WINDOW * self.window + self.step / 2:
                starts_and_ends += [(start, start + self.window), (end - self.window, end)]
            else:
                first = max(earliest, min((start + end - self.window) / 2, latest - self.window))
                starts_and_ends.append((first, min(first + self.window, latest)))
        pauses = np.reshape(times, (-1, 2))
        is_alone = self._nearest_quiet(pauses.mean(1) / self.step, _NEAR) < 0
        for start, end in pauses[is_alone].tolist():
            if end - start >= _SHORTEST_PAUSE * self.window:
                starts_and_ends.append((start, min(start + self.window, end)))
        return sorted(starts_and_ends)

    def _judges(self) -> np.ndarray:
        """[steps]: the window that speaks for each."""
        steps, window, regular = np.arange(len(self.levels)), self._window_steps, self._regular
        centres = (bounds := self._bounds()).mean(1)
        judges = self._nearest_quiet(steps, _FARTHEST)
        judges = np.where(judges < 0, _nearest(np.arange(regular), centres, steps), judges)
        in_order = bounds[:, 0].argsort(kind="stable")
        starts = bounds[in_order, 0]
        for first, stop in self.sounds.tolist():
            near = in_order[slice(*starts.searchsorted([first - window, stop]))]
            held = np.minimum(bounds[near, 1], stop) - np.maximum(bounds[near, 0], first)
            if stop - first > edges.ONE_WINDOW * window:
                chosen = near[held >= held.max(initial=0) - 1]
            else:
                off_centre = np.abs(centres[near] - (first + stop) / 2) / (2 * window)
                chosen = near[np.argsort(off_centre - held - 2 * (near >= regular))[:1]]
            if len(chosen):
                judges[first:stop] = _nearest(chosen, centres, steps[first:stop])
        # A brief pause between two sounds of one class is part of the event.
        for (_, stop), (first, _) in pairwise(self.sounds.tolist()):
            before, after = (self.judged[judges[step]] for step in (stop - 1, first))
            if first - stop <= window // 2 and before.label == after.label >= 0:
                judges[stop:first] = judges[stop - 1]
        return judges

    def runs(self) -> np.ndarray:
        """They cover the recording from end to end, each with its windows' mean probability."""
        judges, window = self._judges(), self._window_steps
        _, _, labels, probabilities = np.array(self.judged)[judges].T
        cuts = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(judges)]
        labels, scores = (
            labels[cuts[:-1]],
            np.add.reduceat(probabilities, cuts[:-1]) / np.diff(cuts),
        )
        placed = {*self.sounds.ravel().tolist()}
        for number, cut in enumerate(cuts[1:-1], 1):
            if cut not in placed:  # between two lasting sounds, or two ambiences
                low, high = max(cuts[number - 1], cut - window), min(cuts[number + 1], cut + window)
                cuts[number] = low + edges.change_point(
                    self.levels[low:high], cut - low, window * 3 // 4
                )
        times = np.append(np.array(cuts[:-1]) * self.step, self.seconds)
        return runs_of(labels, times[:-1], times[1:], scores)
