"""Times as people write them: within a recording, and on the clock in a recorder's file names."""

import re
from contextlib import suppress
from datetime import datetime

from ascgpu.core.errors import UserError

_TIME = re.compile(
    r"(?:(?:(\d{1,6}):)?(\d{1,6}):(?=[0-5]?\d(?!\d)))?"  # hours and minutes
    r"\+?((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?) ?s?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)[_T$ -](\d\d)[-_]?(\d\d)[-_]?(\d\d)(?!\d)")
_LATEST = 1e8  # seconds, or three years


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text))


def _seconds(text: str) -> float:
    if match := _TIME.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        if (total := round(3600 * hours + 60 * minutes + seconds, 6)) < _LATEST:
            return total
    if text.startswith("-") and is_time(text[1:]):
        if not _seconds(text[1:]):
            return 0.0
        raise UserError(f"lies outside its recording: {text} s is before the start")
    raise UserError(f"has {text!r} for a time: write seconds, as 83.5 or 83,5, or h:mm:ss")


def span_of(start: str, end: str) -> tuple[float, float]:
    """In seconds. A `UserError` completes a sentence about the line that has these."""
    first, last = _seconds(start), _seconds(end)
    if last < first:
        raise UserError(f"ends at {end}, before it starts at {start}")
    return first, last


def clock_time(file_name: str) -> datetime | None:
    """When a recording began, from a name such as `20240501_063000` or `SMA01_20240501_063000`."""
    for match in _CLOCK.finditer(file_name):
        with suppress(ValueError):  # a serial number
            if (
                1970
                <= (moment := datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S")).year
                < 2200
            ):
                return moment
    return None
