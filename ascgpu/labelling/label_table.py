"""The table of labels, which people and other programs edit while the page adds to it.

The file is the truth. It is read as `data=table` reads it, and written back with its delimiter,
its line ends, and every cell that the page has no business with.
"""

import codecs
import csv
import io
import math
import os
import shutil
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import clean
from ascgpu.data.readers import table
from ascgpu.data.readers.times import span_of

_ROLES = "path", "label", "start", "end"


class Stretch(NamedTuple):
    """What a row is about. Without an `end` it is the whole file."""

    file: str  # from the table's folder
    start: float = 0.0
    end: float | None = None

    @staticmethod
    def of(file: str, start: float, end: float | None) -> Stretch:
        return Stretch(file) if end is None else Stretch(file, round(start, 3), round(end, 3))

    @property
    def times(self) -> tuple[float, float]:
        return self.start, math.inf if self.end is None else self.end


class LabelTable:
    """Call `refresh` before anything else. A table that does not exist yet is an empty one."""

    def __init__(self, path: Path) -> None:
        self.path = path.parent.resolve() / path.name
        self._content: bytes | None = None  # of the file, while the rest is true to it
        self.labels: dict[Stretch, str] = {}

    def name_of(self, file: str | Path) -> str:
        """One spelling for each file, however a row or the disk has it."""
        name = os.path.relpath(self.path.parent / file, self.path.parent)
        return unicodedata.normalize("NFC", name.replace(os.sep, "/"))

    def refresh(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b""
        if content != self._content:
            self._content = None
            self._parse(table.text_of(self.path) if content else "")
            self._encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
            self._line_end = "\r\n" if b"\r\n" in content else "\n"
            self._content = content

    def _parse(self, text: str) -> None:
        text = text if text.strip() else "path,label\n"
        self._delimiter, ((first, header), *_) = table.find_header(
            self.path, text, {}, ["path", "label"]
        )
        roles = table.columns_of(self.path, header, {}, _ROLES)
        # A quote that is left open would swallow the rows after it, and we would write that back.
        reader = csv.reader(
            io.StringIO(text), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        lines = [(0, list[str]())]
        try:
            lines.extend((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {lines[-1][0] + 1}: {error}. Is a quote left open?"
            ) from error
        self._lines, self._header = [cells for _, cells in lines[1:]], dict(lines)[first]
        picked = table.columns_named(header, table.PICKED)
        self._columns = roles | ({table.PICKED: picked[0]} if picked else {})
        self._rows: dict[Stretch, list[list[str]]] = {}  # a stretch may be listed twice
        self.labels = {}
        for line, cells in lines:
            stripped = [cell.strip() for cell in cells]
            if line > first and any(stripped) and stripped != header:
                record = table.record_of(self.path, (line, stripped), header, roles)
                self._rows.setdefault(stretch := self._stretch_of(record), []).append(cells)
                self._note(stretch, clean(record.cells["label"]) or self.labels.get(stretch, ""))

    def _unit(self, role: str) -> float:
        return table.unit_of(self.path, role, self._header[self._columns[role]].strip())

    def _stretch_of(self, record: table.Record) -> Stretch:
        file = self.name_of(record.cells["path"].replace("\\", "/"))
        start, end = (clean(record.cells.get(role, "")) for role in ("start", "end"))
        if not (start or end):
            return Stretch(file)
        units = self._unit("start"), self._unit("end")
        try:
            return Stretch.of(file, *span_of(start, end, units=units))
        except UserError as error:
            raise UserError(f"{self.path}, line {record.line} {error}.") from error

    def _note(self, stretch: Stretch, label: str) -> None:
        if label:
            self.labels[stretch] = label
        else:
            self.labels.pop(stretch, None)

    def _fill(self, row: list[str], name: str, text: str) -> None:
        """The cell of this role or name, in a column that is added if there is none."""
        if name not in self._columns:
            column = self._columns[name] = len(self._header)
            for line in filter(lambda line: len(line) == column, self._lines):
                line.append("")
            self._header[column] = name
        row += [""] * (len(self._header) - len(row))
        row[self._columns[name]] = str(files.as_text(text))

    def _new_row(self, stretch: Stretch) -> list[str]:
        self._lines.append(row := list[str]())
        self._fill(row, "path", stretch.file)
        for role, time in zip(("start", "end"), stretch.times, strict=True):
            if stretch.end is not None:
                unit = self._unit(role) if role in self._columns else 1
                # A spreadsheet that parts cells by semicolons takes 12.500 for thousands.
                mark = "," if self._delimiter == ";" else "."
                self._fill(row, role, f"{time / unit:.12g}".replace(".", mark))
        return row

    def put(self, answers: Iterable[tuple[Stretch, str, str]]) -> None:
        """Each stretch with its label and why it was picked. A row that it has already is used."""
        self._content = None
        for stretch, label, picked_by in answers:
            if stretch not in self._rows:
                self._rows[stretch] = [self._new_row(stretch)]
                self._fill(self._rows[stretch][0], table.PICKED, picked_by)
            for row in self._rows[stretch]:
                self._fill(row, "label", label)
            self._note(stretch, label)
        self._write()

    def remove(self, stretch: Stretch) -> None:
        """A row in which someone has filled other cells stays, without its label."""
        self._content = None
        rows, ours = self._rows[stretch], {*self._columns.values()}
        if any(cell.strip() for row in rows for i, cell in enumerate(row) if i not in ours):
            return self.put([(stretch, "", "")])
        self._lines = [line for line in self._lines if not any(line is row for row in rows)]
        del self._rows[stretch], self.labels[stretch]
        self._write()

    def _write(self) -> None:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._delimiter, lineterminator=self._line_end)
        writer.writerows(self._lines)
        content, target = text.getvalue().encode(self._encoding), self.path.resolve()
        with files.atomic(target) as partial:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                target.open("ab").close()  # which fails if it is locked or read-only
                shutil.copymode(target, partial)
        self._content = content
