"""Audacity's label files and Raven's selection tables: reading them, and writing them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ascgpu.core.errors import UserError, listing
from ascgpu.core.files import cell_value, csv_line
from ascgpu.data.corpus import clean
from ascgpu.data.readers.table import Row, columns_named, plain_name, text_of
from ascgpu.data.readers.times import is_time, span_of
from ascgpu.runtime.console import printable

SUFFIXES = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
NO_OFFSET = (
    "has no column File Offset (s). Add that measurement in Raven, and save the table again."
)
_RAVEN_LABELS = "annotation", "label", "species", "class", "commonname", "calltype", "tags"
_RAVEN_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin File", "File Offset (s)", "Annotation", "Probability"),
)
# Raven's own columns and measurements, in which nobody keeps labels.
_RAVEN_OWN = re.compile(
    r"(selection|view|channel|begin|end|file|delta)\b.*|.*\(.*\)", re.IGNORECASE
)
_ROUNDING = 0.02  # seconds by which two columns may differ once a spreadsheet has saved them
_CELL = re.compile(r'("(?:[^"]|"")*"|[^\t]*)(?:\t|$)')
_QUOTED = re.compile(r'"(([^"]|"")*)"')


@dataclass(frozen=True)
class Entry:
    """A line of a label file."""

    line: int
    start: float = 0.0
    end: float = 0.0
    label: str = ""
    fault: str | None = None  # why it cannot be used
    # The rest is Raven's. It lays the files that are open together end to end, as a sequence.
    recording: str = ""  # the name or path of the file in which it begins
    last_recording: str = ""  # and of the one in which it ends, if that is another
    lead: float | None = None  # seconds of the sequence before `recording`, if the table tells
    channel: str = ""


def _unquoted(cell: str) -> str:
    """Neither program puts quotes around text, but a spreadsheet that saves their files does."""
    return quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell


def _rows(text: str) -> list[Row]:
    lines = enumerate(text.split("\n"), 1)
    rows = [
        (n, [clean(_unquoted(clean(printable(c)))) for c in _CELL.findall(line)])
        for n, line in lines
    ]
    return [(number, cells) for number, cells in rows if any(cells)]


def _is_raven_header(cells: list[str]) -> bool:
    return any(plain_name(cell) in ("begintimes", "begintime") for cell in cells)


def format_of(path: Path) -> str | None:
    """`audacity` or `raven`, by how a file starts; None if it is neither."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            rows = _rows(file.read(4096))
    except OSError:
        return None
    if any(_is_raven_header(cells) for _, cells in rows):
        return "raven"
    return "audacity" if not rows or any(is_time(c[0]) and c[1:] for _, c in rows) else None


def _entry(line: int, start: str, end: str, label: str, offset: str = "") -> Entry:
    """`offset` is the start within the file, where `start` and `end` count through a sequence."""
    try:
        first, last = span_of(start, end)
        within = span_of(offset, offset)[0] if offset else first
    except UserError as error:
        return Entry(line, fault=str(error))
    lead = first - within
    return Entry(line, within, round(last - lead, 6), label, lead=lead if offset else None)


def _audacity_entries(rows: list[Row]) -> Iterator[Entry]:
    """As in Audacity, a line may have one time only, and what follows its text is passed over."""
    for line, cells in rows:
        start, *rest = filter(None, cells)
        if start == "\\":  # the frequencies of the label above
            continue
        if not (rest and all(cells[:2])):
            yield Entry(line, fault="is not start, end and label, separated by tabs")
        elif len(rest) == 1 and rest[0][0].isalpha():
            yield _entry(line, start, start, rest[0])
        elif rest[2:] and is_time(rest[1]) and not all(map(is_time, rest[2:])):
            yield Entry(line, fault="has a number before its text: put the label in column 3")
        else:
            yield _entry(line, start, rest[0], "".join(rest[1:2]))


def _label_column(path: Path, header: list[str], rows: list[Row], chosen: str | None) -> int | None:
    """Raven leaves an empty Annotation column beside the one that its user has added."""
    columns = [*zip(*(cells for _, cells in rows), strict=False)]
    named = [
        i for name in ([chosen] if chosen else _RAVEN_LABELS) for i in columns_named(header, name)
    ]
    filled = [i for i in named if any(columns[i])]
    if len(filled) > 1:
        raise UserError(
            f"{path}: {' and '.join(header[i] for i in filled)} could each hold the label. "
            "Choose with data.label_column."
        )
    if chosen and not named:
        raise UserError(f"{path} has no column {chosen}. It has: {listing(header, 30)}.")
    others = [
        name
        for name, cells in zip(header, columns, strict=False)
        if not _RAVEN_OWN.fullmatch(name) and any(c.isdigit() or c[:1].isalpha() for c in cells)
    ]
    if others and not (filled or chosen):
        raise UserError(
            f"{path} has no labels under Annotation or Species, but {listing(others)} may hold "
            "them. Choose with data.label_column or, if all are of one class, delete the column."
        )
    return filled[0] if filled else None


def _with_leads_checked(path: Path, entries: list[Entry]) -> Iterator[Entry]:
    """All lines about one file must agree on where in the sequence that file begins."""
    leads: dict[str, float] = {}
    for entry in entries:
        if entry.lead is not None:
            leads[entry.recording] = min(
                leads.get(entry.recording, entry.lead), entry.lead, key=abs
            )
    is_sequence = len({entry.recording for entry in entries} - {""}) > 1
    if is_sequence and not leads:
        raise UserError(f"{path} covers several recordings, but {NO_OFFSET}")
    for entry in entries:
        if entry.lead is None:
            if not entry.fault and (is_sequence or leads.get(entry.recording, 0) > _ROUNDING):
                entry = replace(entry, end=0.0, start=0.0, fault="has no File Offset")
        elif entry.lead < -_ROUNDING or entry.lead - max(0, leads[entry.recording]) > _ROUNDING:
            fault = "has a Begin Time and a File Offset that disagree: correct one of them"
            entry = replace(entry, start=0.0, end=0.0, fault=fault)
        yield entry


def _raven_entries(path: Path, rows: list[Row], label_column: str | None) -> list[Entry]:
    header = rows[0][1]
    rows = [(n, [*map(cell_value, c), *[""] * len(header)]) for n, c in rows if c != header]
    if not rows:
        return []
    label = _label_column(path, header, rows, label_column)
    wanted = (
        ("Begin Time (s)", "Begin Time"),
        ("End Time (s)", "End Time"),
        ("File Offset (s)", "File Offset"),
        ("Begin Path", "Begin File"),
        ("End Path", "End File"),
        ("Channel",),
    )
    columns = [[i for name in names for i in columns_named(header, name)] for names in wanted]
    if not columns[1]:
        raise UserError(f"{path} has no column End Time (s).")
    entries = []
    for line, cells in rows:
        start, end, offset, first, last, channel = (
            next(filter(None, (cells[i] for i in places)), "").replace("\\", "/")
            for places in columns
        )
        entry = _entry(line, start, end, "" if label is None else cells[label], offset)
        last = "" if Path(last).name == Path(first).name else last
        entries.append(replace(entry, recording=first, last_recording=last, channel=channel))
    return list(_with_leads_checked(path, entries))


def read_entries(path: Path, label_column: str | None = None) -> list[Entry]:
    """Of either format. A selection that Raven lists for each view comes once for each."""
    rows = _rows(text_of(path))
    for place, (_, cells) in enumerate(rows):
        if _is_raven_header(cells):
            return _raven_entries(path, rows[place:], label_column)
    return list(_audacity_entries(rows))


def _cell(text: str) -> str:
    """On one line and without tabs, and such that it reads back as it is."""
    text = " ".join(printable(text).splitlines())
    return '"' + text.replace('"', '""') + '"' if _QUOTED.fullmatch(text) else text


def audacity_line(start: float, end: float, label: str) -> str:
    return f"{start:.3f}\t{end:.3f}\t{_cell(label)}\n"


def raven_table(spans: Iterable[tuple[float, float, str, float]], file: str, rate: int) -> str:
    """From the start, end, label and probability of each span of one recording."""

    def text(cell: str) -> str:  # these tables are often opened in spreadsheets
        return _cell(next(csv.reader([csv_line([printable(cell)])]))[0])

    lines = ["\t".join(_RAVEN_HEADER)]
    for number, (start, end, label, probability) in enumerate(spans, 1):
        lines.append(
            f"{number}\tSpectrogram 1\t1\t{start:.3f}\t{end:.3f}\t0.0\t{rate / 2:.1f}\t"
            f"{text(file)}\t{start:.3f}\t{text(label)}\t{probability:.3f}"
        )
    return "\n".join(lines) + "\n"
