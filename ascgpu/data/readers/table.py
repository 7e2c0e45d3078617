"""Tables of files, labels and times, as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from ascgpu.core.errors import UserError, listing
from ascgpu.core.files import cell_value
from ascgpu.data.corpus import MOST_CLIPS, Clip, Corpus, Span, clean
from ascgpu.data.readers.listed_files import Files
from ascgpu.data.readers.times import is_time, span_of

# A column with the role's own name wins. Among the other names there must be no choice to make.
NAMES = {
    "path": "file filename filepath audio audiofile audiopath audiofilename slicefilename wav",
    "label": "scenelabel scene class classname classlabel category eventlabel",
    "group": "groupid recording recordingid location locationid site identifier srcfile fsid",
    "fold": "cvfold foldid",
    "start": "start begin onset from tmin xmin timemin mintime",
    "end": "end stop offset to until finish tmax xmax timemax maxtime",
}
_TIMES = "start", "end"
PADDING = "pad_before", "pad_after"
PICKED = "picked_by"  # the column in which the labelling page says why it offered a clip
# Seconds in each unit that a time column's name may give. None: it depends on a rate.
_UNITS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|millisecs?|milliseconds?": 1e-3,
    "us|μs|microseconds?": 1e-6,
    "mins?|minutes?": 60.0,
    "samples?|frames?|index|idx": None,
}
_UNIT = "|".join(_UNITS)
_AROUND_A_TIME = "t|time|timestamp|event|segment|seg|clip|call|label|annotation|pos|position|at|in"
Row = tuple[int, list[str]]  # a line number, and the cells


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8, or "CSV UTF-8".') from error


def _parse(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Is a quote left open?"
        ) from error


def _limited(path: Path, text: str, delimiter: str, headings: int) -> list[Row]:
    """All rows, if there are not too many after the first `headings`."""
    # Counting first keeps nothing, and so refuses a huge table at once.
    beyond = islice(_parse(path, text, delimiter), headings + MOST_CLIPS, None)
    if text.count("\n") >= MOST_CLIPS and next(beyond, None):
        raise UserError(
            f"{path} has more than {MOST_CLIPS:,} rows, which is the most clips that a run takes. "
            "Use a part of it."
        )
    return list(_parse(path, text, delimiter))


def read_rows(path: Path, delimiter: str) -> list[Row]:
    """The rows that are not blank, with their cells stripped. The first may be a header."""
    return _limited(path, text_of(path), delimiter, 1)


@lru_cache(1024)  # it is asked of every row's column names
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", clean(name).casefold())


def columns_named(header: list[str], name: str) -> list[int]:
    return [index for index, cell in enumerate(header) if plain_name(cell) == plain_name(name)]


def _named_as(role: str, cell: str) -> re.Match[str] | None:
    """A time's name may have more around it, as `t_start`, `Begin Time (s)` and `end_ms` do."""
    pattern = "|".join(NAMES[role].split())
    if role in _TIMES:
        more = f"(?:{_AROUND_A_TIME}){{0,2}}"
        pattern = f"(?P<before>ms|sec|sample|frame)?{more}(?:{pattern}){more}(?P<after>{_UNIT})?"
    return re.fullmatch(pattern, plain_name(cell))


def _candidates(header: list[str], role: str, chosen: str | None) -> list[int]:
    exact = columns_named(header, chosen or role)
    usual = [index for index, cell in enumerate(header) if _named_as(role, cell)]
    return exact if exact or chosen else usual


def unit_of(path: Path, role: str, name: str) -> float:
    """In seconds. A column that the user chose may give its unit as its last word."""
    match = _named_as(role, name)
    word = (match["before"] or match["after"]) if match else re.sub(r".*[\W_](?=\w)", "", name)
    unit = next(
        (u for names, u in _UNITS.items() if re.fullmatch(names, plain_name(word or ""))), 1.0
    )
    if unit is None:
        raise UserError(
            f"{path}: the column {name!r} counts samples or frames. Give the times in seconds, "
            "as start and end, or use data.whole_files=true."
        )
    return unit


def find_header(
    path: Path, text: str, chosen: Mapping[str, str | None], needed: list[str]
) -> tuple[str, list[Row]]:
    """The delimiter that makes a header appear, and the rows from the header on."""
    for delimiter in ",;\t":
        for place, (_, cells) in enumerate(islice(_parse(path, text, delimiter), 100)):
            if all(_candidates(cells, role, chosen.get(role)) for role in needed):
                return delimiter, _limited(path, text, delimiter, place + 1)[place:]
    if "label" not in needed:
        raise UserError(f"{path} has no header row with the column path. Add one.")
    raise UserError(
        f"{path} has no header row with the columns {chosen.get('path') or 'path'} and "
        f"{chosen.get('label') or 'label'}, separated by commas, semicolons or tabs. "
        "Add one, or name your own with data.path_column and data.label_column."
    )


@dataclass(frozen=True)
class Record:
    line: int
    cells: dict[str, str]  # by role
    others: list[tuple[str, str]]  # the columns without a role: their names and cells

    @property
    def is_picked(self) -> bool:
        return any(cell and plain_name(name) == plain_name(PICKED) for name, cell in self.others)


def columns_of(
    path: Path, header: list[str], chosen: Mapping[str, str | None], roles: Iterable[str]
) -> dict[str, int]:
    columns = {}
    for role in roles:
        candidates = _candidates(header, role, chosen.get(role))
        if len(candidates) > 1:
            raise UserError(
                f"{path}: {' and '.join(header[i] for i in candidates)} could each be the {role} "
                f"column. Rename one, or choose with data.{role}_column."
            )
        if candidates:
            columns[role] = candidates[0]
        elif chosen.get(role):
            raise UserError(f"{path} has no column {chosen[role]!r}. It has: {', '.join(header)}.")
    lone = [role for role in _TIMES if role in columns]
    if (
        len(lone) == 1
        and not chosen.get(lone[0])
        and plain_name(header[columns[lone[0]]]) in ("from", "to")
    ):
        del columns[lone[0]]  # alone, these words seldom mean a time
    elif len(lone) == 1:
        raise UserError(
            f"{path} has the column {header[columns[lone[0]]]!r}, but spans need both start and "
            "end. Add the other, name it with data.start_column or data.end_column, or use "
            "data.whole_files=true."
        )
    return columns


def record_of(path: Path, row: Row, header: list[str], columns: dict[str, int]) -> Record:
    line, cells = row
    if any(cells[len(header) :]):
        width = max(index for index, cell in enumerate(header) if cell) + 1
        raise UserError(
            f"{path}, line {line}: more cells than the header's {width}. "
            "Put quotes around text that holds the delimiter."
        )
    by_role = {role: cell_value("".join(cells[i : i + 1])) for role, i in columns.items()}
    if any("\n" in text for text in by_role.values()):
        raise UserError(f"{path}, line {line}: a cell runs over lines. Is a quote left open?")
    padded = cells + [""] * len(header)
    others = [(name, padded[i]) for i, name in enumerate(header) if i not in columns.values()]
    return Record(line, by_role, others)


def _read_records(
    path: Path, chosen: Mapping[str, str | None], roles: list[str]
) -> tuple[dict[str, str], list[Record]]:
    """The name of each role's column, and the rows."""
    needed = [role for role in roles if role in ("path", "label")]
    _, ((_, header), *rows) = find_header(path, text_of(path), chosen, needed)
    columns = columns_of(path, header, chosen, roles)
    # The header comes again where two tables were pasted together.
    records = [record_of(path, row, header, columns) for row in rows if row[1] != header]
    # A label that was cleared, so that the labelling page offers the clip again.
    records = [
        record for record in records if record.cells.get("label") != "" or not record.is_picked
    ]
    if not records:
        raise UserError(f"{path} lists no recordings: it has only its header.")
    for role in (role for role in columns if role not in _TIMES):
        # The labelling page cannot know the group or the fold of a row that it adds.
        due = [record for record in records if role in needed or not record.is_picked]
        blank = [record.line for record in due if not record.cells[role]]
        if blank and (role in needed or len(blank) < len(due)):
            raise UserError(
                f"{path}, line {blank[0]}: the {header[columns[role]]!r} cell is empty "
                f"({len(blank)} such). Fill it in, or delete the row."
            )
    return {role: header[index] for role, index in columns.items()}, records


def fold_name(text: str) -> str:
    """1, 01 and 1.0 are one fold."""
    number = re.fullmatch(r"(\d+)([.,]0*)?", text)
    return str(int(number[1])) if number else clean(text)


def _padding(record: Record) -> tuple[float, float] | None:
    """A run's labels.csv gives it, so that a row is the very clip that was scored."""
    cells = dict(record.others)
    try:
        before, after = (float(cells[name].replace(",", ".")) for name in PADDING)
    except KeyError, ValueError:  # as in a row that was added since
        return None
    return (before, after) if math.isfinite(before + after) else None


def span_fields(
    place: str,
    start: str,
    end: str,
    units: Sequence[float] = (1.0, 1.0),
    padding: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """A clip's fields. With neither start nor end, it is its whole file."""
    if not (start or end):
        return {}
    try:
        first, last = span_of(clean(start), clean(end), units=units)
    except UserError as error:
        return {"end": 0.0, "span": Span(place, fault=str(error))}
    return {"start": first, "end": last, "span": Span(place, padding=padding)}


def _tags(
    path: Path, record: Record, names: dict[str, str], wanted: Sequence[str]
) -> dict[str, str]:
    columns = [*record.others, *((names[role], cell) for role, cell in record.cells.items())]
    cells = {plain_name(name): cell for name, cell in columns}
    if absent := [tag for tag in wanted if plain_name(tag) not in cells]:
        raise UserError(
            f"{path} has no column {absent[0]!r}. It has: {listing(dict(columns), 30)}."
        )
    return {tag: clean(cell_value(cells[plain_name(tag)])) for tag in wanted}


def _require_one_row_a_file(path: Path, clips: list[Clip], records: list[Record]) -> None:
    """Rows that differ about one whole file are likely spans, under names that are not known."""
    firsts: dict[Path, Record] = {}
    for clip, record in zip(clips, records, strict=True):
        first = record if clip.span else firsts.setdefault(clip.path, record)
        if first.others != record.others:
            names = [repr(cell[0]) for cell in record.others if cell not in first.others]
            raise UserError(
                f"{path}, lines {first.line} and {record.line}: {clip.name} is listed twice, with "
                f"different {listing(names)}. If the rows are spans, name their times with "
                "data.start_column and data.end_column. If not, use data.whole_files=true."
            )


def read_paths(path: Path) -> tuple[list[Path], list[str]]:
    """The files that a table names, relative to its folder, and notes on what was passed over."""
    files, (_, records) = Files(path.parent), _read_records(path, {}, ["path"])
    paths, notes = [files.clip(record.cells["path"]).path for record in records], []
    numbers = [tuple(cell for _, cell in record.others if is_time(cell)) for record in records]
    if _candidates([name for name, _ in records[0].others], "start", None):
        notes.append(f"The times in {path} are not used: its files are labelled from start to end.")
    elif len(set(paths)) < len(set(zip(paths, numbers, strict=True))):
        notes.append(f"{path} has files on several rows: each is labelled once, from start to end.")
    return paths, notes


def read_table(
    path: Path,
    root: Path | None,
    chosen: Mapping[str, str | None],
    whole_files: bool = False,
    tags: Sequence[str] = (),
) -> Corpus:
    """Paths are relative to `root`, or else to the table's folder."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the table's file, or use data=folder.")
    files = Files(root or path.parent)
    roles = [role for role in NAMES if not (whole_files and role in _TIMES)]
    names, records = _read_records(path, chosen, roles)
    units = [unit_of(path, role, names[role]) for role in _TIMES if role in names]
    clips = [
        files.clip(
            record.cells["path"],
            record.cells["label"],
            group=clean(record.cells.get("group", "")) or None,
            tests=(fold_name(record.cells["fold"]),) if record.cells.get("fold") else (),
            tags=_tags(path, record, names, tags) if tags else {},
            is_picked=record.is_picked,
            **span_fields(
                f"{path.name}, line {record.line}",
                record.cells.get("start", ""),
                record.cells.get("end", ""),
                units,
                _padding(record),
            ),
        )
        for record in records
    ]
    if not whole_files:
        _require_one_row_a_file(path, clips, records)
    return Corpus(clips, ("the table's group column",) if any(c.group for c in clips) else ())
