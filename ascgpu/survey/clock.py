"""When a recording began: as its recorder wrote it into the file, or else as its name says."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ascgpu.audio import wav
from ascgpu.core.errors import BadFile, UserError

_DATE = r"(?P<year>\d{4})[-_:. /]?(?P<month>\d\d)[-_:. /]?(?P<day>\d\d)"
_TIME = r"(?P<hour>\d\d)[-_:. ]?(?P<minute>\d\d)[-_:. ]?(?P<second>\d\d)"
_OFFSET = r"(UTC)?[-+](0[1-9]|1[0-4]|(?<=\+)00):?(00|30|45)(?!\d)"
_ZONE = rf"(?P<zone>[ _(]{{0,2}}({_OFFSET}|UTC[-+]\d\d?(?!\d)|(UTC|(?<=\d)Z)(?![A-Za-z])))?"
_IN_METADATA = (
    rf"Recorded at {_TIME} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})(?P<zone> \(UTC[^)]*)?",
    rf"GUANO\|Version.*?\nTimestamp: *{_DATE}[T ]{_TIME}(\.\d+)?(?P<zone>Z|[-+][\d:]+)?",
    rf"bext.{{324}}{_DATE}{_TIME}",  # BWF's origination date and time
)
_IN_NAMES = (
    rf"(?<!\d){_DATE}[-_T$ /]?{_TIME}(?!\d)(\.\d+)?{_ZONE}",
    rf"(?<!\d)(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)[-_]?{_TIME}(?!\d){_ZONE}",
)
_HEXADECIMAL = re.compile(r"(?!\d+$)[56][\dA-F]{7}")  # early AudioMoths' names count Unix time
_ISO = "{year}-{month}-{day}T{hour}:{minute}:{second}"
_YEARS = range(1970, 2100)


def zone_named(name: str) -> tzinfo:
    """From a name such as `Europe/Paris`, or an offset such as `UTC+2` or `-03:30`."""
    try:
        return _offset(name) or ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError) as error:
        raise UserError(
            f"{name!r} is no time zone known here. Give a name such as Europe/Paris, or an offset "
            "such as UTC+2."
        ) from error


def _offset(text: str) -> tzinfo | None:
    if text in ("UTC", "Z"):
        return UTC
    if match := re.fullmatch(r"(?:UTC)?([-+])(\d\d?):?(\d\d)?", text):
        return datetime.strptime(f"{match[1]}{match[2]:0>2}{match[3] or '00'}", "%z").tzinfo
    return None


def _times(patterns: tuple[str, ...], text: str, past: int = 0) -> Iterator[datetime]:
    """Those that are written in `text`, and end past that place in it."""
    for pattern in patterns:
        for match in re.finditer(pattern, text, re.DOTALL):
            parts = match.groupdict("")
            century = "20" if len(parts["year"]) == 2 else ""
            with suppress(ValueError):  # a serial number
                time = datetime.fromisoformat(century + _ISO.format_map(parts))
                if time.year in _YEARS and match.end() > past:
                    yield time.replace(tzinfo=_offset(parts.get("zone", "").strip(" _(")))


def time_in_name(path: Path) -> datetime | None:
    """The date may be the folder's name. The time has a zone only if the name gives one."""
    if _HEXADECIMAL.fullmatch(path.stem):
        return datetime.fromtimestamp(int(path.stem, 16), UTC)
    folder = f"{path.parent.name}/"
    in_path = _times(_IN_NAMES, folder + path.name, len(folder))
    return next(_times(_IN_NAMES, path.name), None) or next(in_path, None)


def time_in_metadata(path: Path) -> datetime | None:
    """From AudioMoth's comment, GUANO or BWF."""
    try:
        return next(_times(_IN_METADATA, wav.metadata(path).decode("latin-1")), None)
    except OSError, BadFile:
        return None


def clock_time(path: Path) -> tuple[datetime | None, str | None]:
    """When it began, and a remark if its name says otherwise, as after cutting or editing."""
    stated, named = time_in_metadata(path), time_in_name(path)
    if not (stated and named):
        return stated or named, None
    apart = abs(stated.replace(tzinfo=None) - named.replace(tzinfo=None)).total_seconds()
    if apart < 60 and not stated.tzinfo:
        return stated.replace(tzinfo=named.tzinfo), None
    if apart <= 14 * 3600 and (apart + 60) % 1800 < 120:  # one time, in two zones
        return stated, None
    return stated, f"began at {stated} by its metadata, which was used, and at {named} by its name"
