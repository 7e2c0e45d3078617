"""Writing files so that none is ever left half written."""

import csv
import io
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ascgpu.core.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which replaces it once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A temporary folder within `folder`, for files that replace others only once all are whole."""
    staged = folder / f".{uuid.uuid4().hex}.part"
    try:
        staged.mkdir(parents=True)
        yield staged
    except OSError as error:
        if error.filename and Path(error.filename).is_relative_to(staged):
            error.filename = str(folder / Path(error.filename).relative_to(staged))
        raise
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def remove_partial(folder: Path) -> None:
    """What a killed process left half written."""
    for path in folder.glob(".*.part"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def _is_formula(text: str) -> bool:
    return text.lstrip("'").lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + cell if isinstance(cell, str) and _is_formula(cell) else cell


def cell_value(text: str) -> str:
    """A cell as it was before `csv_line` wrote it."""
    return text.removeprefix("'") if _is_formula(text) else text


def csv_line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(as_text, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    write(path, "".join(map(csv_line, rows)))


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def require_space(folder: Path, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"This needs {size_text(size)} of disk in {folder}, which has {size_text(free)} free. "
            "Free some space or choose another folder."
        )
