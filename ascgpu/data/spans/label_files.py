"""Audacity's label files and Raven's selection tables: reading them, and writing them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ascgpu.core.errors import UserError, listing
from ascgpu.core.files import cell_value, csv_line
from ascgpu.data.corpus import clean
from ascgpu.data.readers.table import Row, columns_named, is_time, plain_name, span_of, text_of
from ascgpu.runtime.console import printable

SUFFIXES = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
_RAVEN_LABELS = "annotation", "label", "species", "class", "commonname", "calltype", "tags"
_RAVEN_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin File", "File Offset (s)", "Annotation", "Probability"),
)
_QUOTED = re.compile(r'"(([^"]|"")*)"')


@dataclass(frozen=True)
class Entry:
    """A line of a label file."""

    line: int
    start: float = 0.0
    end: float = 0.0
    label: str = ""
    recording: str | None = None  # the file's name, if the line gives one
    fault: str | None = None  # why it cannot be used


def _unquoted(cell: str) -> str:
    """Neither program puts quotes around text, but a spreadsheet that saves their files does."""
    return quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell


def _rows(text: str) -> list[Row]:
    lines = enumerate(text.split("\n"), 1)
    rows = [(n, [clean(_unquoted(clean(c))) for c in line.split("\t")]) for n, line in lines]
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


def _entry(line: int, times: list[str], label: str, recording: str | None = None) -> Entry:
    """`times` are the start and the end, and perhaps the start within `recording`."""
    try:
        start, end = span_of(*times[:2])
        if offset := "".join(times[2:]):
            start, end = (first := span_of(offset, offset)[0]), round(first + end - start, 6)
    except UserError as error:
        return Entry(line, recording=recording, fault=str(error))
    return Entry(line, start, end, label, recording, None if label else "has no label")


def _audacity_entries(rows: list[Row]) -> Iterator[Entry]:
    for line, cells in rows:
        if len(cells) < 2:
            yield Entry(line, fault="is not start, end and label, separated by tabs")
        elif cells[0] != "\\":  # which starts the frequencies of the label above
            yield _entry(line, cells[:2], " ".join(filter(None, cells[2:])))


def _label_column(path: Path, header: list[str], rows: list[Row], chosen: str | None) -> int:
    """Raven leaves an empty Annotation column beside the one that its user has added."""
    named = [
        i for name in ([chosen] if chosen else _RAVEN_LABELS) for i in columns_named(header, name)
    ]
    filled = [i for i in named if any(cells[i : i + 1] not in ([], [""]) for _, cells in rows)]
    if len(filled) > 1:
        raise UserError(
            f"{path}: {' and '.join(header[i] for i in filled)} could each hold the label. "
            "Choose with data.label_column."
        )
    if not named:
        raise UserError(
            f"{path} has no column {chosen or 'Annotation or Species'}. Name the one that holds "
            f"the label with data.label_column. It has: {listing(header, 30)}."
        )
    return (filled or named)[0]


def _raven_entries(path: Path, rows: list[Row], label_column: str | None) -> Iterator[Entry]:
    (_, header), rows = rows[0], [row for row in rows if row[1] != rows[0][1]]
    if not rows:
        return
    label = _label_column(path, header, rows, label_column)
    wanted = (
        ("Begin Time (s)", "Begin Time"),
        ("End Time (s)", "End Time"),
        ("File Offset (s)", "File Offset"),
        ("Begin File", "Begin Path"),
    )
    columns = [[i for name in names for i in columns_named(header, name)] for names in wanted]
    if not columns[1]:
        raise UserError(f"{path} has no column End Time (s).")
    entries = []
    for line, cells in rows:
        cells = [*map(cell_value, cells), *[""] * len(header)]
        *times, file = (cells[places[0]] if places else "" for places in columns)
        entries.append(_entry(line, times, cells[label], file.replace("\\", "/") or None))
    # Begin Time counts on through all the files that were open together.
    if not columns[2] and len({entry.recording for entry in entries} - {None}) > 1:
        raise UserError(
            f"{path} covers several recordings, but has no column File Offset (s). Add that "
            "measurement in Raven, and save the table again."
        )
    yield from entries


def read_entries(path: Path, label_column: str | None = None) -> list[Entry]:
    """Of either format. A selection that Raven lists for each view comes once for each."""
    rows = _rows(text_of(path))
    for place, (_, cells) in enumerate(rows):
        if _is_raven_header(cells):
            return list(_raven_entries(path, rows[place:], label_column))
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
