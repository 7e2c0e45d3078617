"""Times and spans, as people write them in tables and label files."""

import re
from collections.abc import Sequence

from ascgpu.core.errors import UserError

_TIME = re.compile(
    r"(?:(?:(\d{1,6}):)?(\d{1,6}):(?=[0-5]?\d(?!\d)))?"  # hours and minutes
    r"\+?((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?) ?s?",
    re.IGNORECASE,
)
_LATEST = 1e8  # seconds, or three years


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text))


def _seconds(text: str, unit: float = 1.0) -> float:
    if match := _TIME.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        if ":" not in text and text[-1] not in "sS":  # those say their own unit
            if unit < 1 and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
                raise UserError(f"has {text!r} for a time, which may be thousands: write it whole")
            seconds *= unit
        if (total := round(3600 * hours + 60 * minutes + seconds, 6)) < _LATEST:
            return total
    if text.startswith("-") and is_time(text[1:]):
        if not (before := _seconds(text[1:], unit)):
            return 0.0
        raise UserError(f"lies outside its recording: {-before:g} s is before the start")
    raise UserError(f"has {text!r} for a time: write seconds, as 83.5 or 83,5, or h:mm:ss")


def span_of(start: str, end: str, *, units: Sequence[float] = (1.0, 1.0)) -> tuple[float, float]:
    """In seconds, from numbers in `units` of so many seconds.

    A `UserError` completes a sentence about the line that has these.
    """
    first, last = _seconds(start, units[0]), _seconds(end, units[1])
    if last < first:
        raise UserError(f"ends at {end}, before it starts at {start}")
    return first, last
