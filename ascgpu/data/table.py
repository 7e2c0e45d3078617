"""Tables of files and labels, as spreadsheets save them."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from ascgpu.core.errors import UserError
from ascgpu.data.corpus import MOST_CLIPS, Clip, Corpus, clean

# A column with the role's own name wins. Among the other names there must be no choice to make.
NAMES = {
    "path": "file filename filepath audio audiofile audiopath audiofilename slicefilename wav",
    "label": "scenelabel scene class classname classlabel category",
    "group": "groupid recording recordingid location locationid site identifier srcfile fsid",
    "fold": "cvfold foldid",
}
Row = tuple[int, list[str]]  # a line number, and the cells


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error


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
    return _limited(path, _text(path), delimiter, 1)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", clean(name).casefold())


def _candidates(header: list[str], role: str, chosen: str | None) -> list[int]:
    names = [_plain(cell) for cell in header]
    exact = [index for index, name in enumerate(names) if name == _plain(chosen or role)]
    usual = [index for index, name in enumerate(names) if name in NAMES[role].split()]
    return exact if exact or chosen else usual


def _find_header(path: Path, chosen: Mapping[str, str | None]) -> list[Row]:
    """The rows from the header on, under the delimiter that makes a header appear."""
    text = _text(path)
    for delimiter in ",;\t":
        for place, (_, cells) in enumerate(islice(_parse(path, text, delimiter), 100)):
            if all(_candidates(cells, role, chosen.get(role)) for role in ("path", "label")):
                return _limited(path, text, delimiter, place + 1)[place:]
    raise UserError(
        f"{path} has no header row with the columns {chosen.get('path') or 'path'} and "
        f"{chosen.get('label') or 'label'}, separated by commas, semicolons or tabs. "
        "Add one, or name your own with data.path_column and data.label_column."
    )


def read_records(path: Path, chosen: Mapping[str, str | None]) -> list[dict[str, str]]:
    """One mapping of role to text for each row."""
    (_, header), *rows = _find_header(path, chosen)
    columns = {}
    for role in NAMES:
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
    records, width = [], max(index for index, cell in enumerate(header) if cell) + 1
    for line, cells in rows:
        if cells == header:  # two tables pasted together
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: more cells than the header's {width}. "
                "Put quotes around text that holds the delimiter."
            )
        record = {role: cells[i] if i < len(cells) else "" for role, i in columns.items()}
        if any("\n" in text for text in record.values()):
            raise UserError(f"{path}, line {line}: a cell runs over lines. Is a quote left open?")
        records.append(record | {"line": str(line)})
    for role in columns:
        blank = [record["line"] for record in records if not record[role]]
        if blank and (role in ("path", "label") or len(blank) < len(records)):
            raise UserError(
                f"{path}, line {blank[0]}: the {header[columns[role]]!r} cell is empty "
                f"({len(blank)} such). Fill it in, or delete the row."
            )
    return records


class Files:
    """The files that a list names below `root`, however it and the disk encode their accents."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._entries: dict[Path, dict[str, str]] = {}

    def _spelled(self, folder: Path, part: str) -> str:
        if part.isascii() or os.path.lexists(folder / part):
            return part
        if folder not in self._entries:
            try:
                self._entries[folder] = {_composed(p.name): p.name for p in folder.iterdir()}
            except OSError:  # the file is reported as missing when it is read
                self._entries[folder] = {}
        return self._entries[folder].get(_composed(part), part)

    def clip(self, listed: str, label: str = "", **facts: Any) -> Clip:
        name = Path(listed.replace("\\", "/"))
        path = self.root / name
        if not listed.isascii():
            path = self.root
            for part in name.parts:
                path /= self._spelled(path, part)
        return Clip(path, _composed(name.as_posix()), clean(label), **facts)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def fold_name(text: str) -> str:
    """1, 01 and 1.0 are one fold."""
    number = re.fullmatch(r"(\d+)([.,]0*)?", text)
    return str(int(number[1])) if number else clean(text)


def read_table(path: Path, root: Path | None, chosen: Mapping[str, str | None]) -> Corpus:
    """Paths are relative to `root`, or else to the table's folder."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the table's file, or use data=folder.")
    files = Files(root or path.parent)
    clips = [
        files.clip(
            record["path"],
            record["label"],
            group=clean(record.get("group", "")) or None,
            tests=(fold_name(record["fold"]),) if record.get("fold") else (),
        )
        for record in read_records(path, chosen)
    ]
    return Corpus(clips, ("the table's group column",) if any(c.group for c in clips) else ())
