"""Reading a few seconds of a recording again, to be played and drawn on a page."""

import numpy as np

from ascgpu.audio.arrays import Origin, open_origin
from ascgpu.audio.cutting import Cursor
from ascgpu.audio.formats import to_floats
from ascgpu.audio.source import Source
from ascgpu.core.errors import BadFile
from ascgpu.report.media import LONGEST, Sound, sound_of


def sound_at(origin: Origin, start: float, end: float | None, margin: float = 0.0) -> Sound | None:
    """The start of this stretch, marked if there is a `margin` around it. None if unreadable."""
    first = max(0.0, start - margin)
    last = first + LONGEST if end is None else min(end + margin, first + LONGEST)
    try:
        with open_origin(origin, Source(), header_only=True) as recording:
            cursor = Cursor(recording, lambda size, _: np.empty(size, np.uint8))
            stop, rate = round(last * cursor.rate), cursor.rate
            if not len(raw := cursor.read(round(first * rate), stop, stop)):
                return None
            channels = np.nan_to_num(to_floats(raw, recording.format), posinf=0, neginf=0)
    except BadFile:
        return None
    # The loudest channel, as a mean of channels may cancel.
    samples, seconds = channels[:, np.abs(channels).mean(0).argmax()], len(channels) / rate
    if not margin or end is None:
        return sound_of(samples, rate)
    return sound_of(samples, rate, ((start - first) / seconds, min(1, (end - first) / seconds)))
