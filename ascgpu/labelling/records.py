"""The table and its history, kept in step, for any number of tabs and servers."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import MOST_CLASSES, clean
from ascgpu.labelling.history import Answer, History
from ascgpu.labelling.label_table import LabelTable, Stretch
from ascgpu.runtime.console import printable

_PATIENCE = 10  # seconds
_LONGEST_NAME = 100


def class_name(text: str) -> str:
    name = clean(printable(text))
    if not 0 < len(name) <= _LONGEST_NAME:
        raise UserError(f"A class needs a name, of at most {_LONGEST_NAME} characters.")
    return name


class Records:
    """Use it only within `current`. The table is written first, as it alone is needed to train."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give --labels a file, such as labels.csv.")
        self.table, self.history = LabelTable(path), History()
        shared = self.table.path.resolve()
        self._path = shared.with_name(f".{shared.name}.history")
        self._lock = FileLock(shared.with_name(f".{shared.name}.lock"), timeout=_PATIENCE)
        self._content: bytes | None = None  # of the history's file, while `history` is true to it

    @contextmanager
    def current(self) -> Iterator[None]:
        """With what the files say now, and with no other server writing them."""
        try:
            with self._lock:
                self.table.refresh()
                content = self._path.read_bytes() if self._path.exists() else b""
                if content != self._content:
                    self.history, self._content = History.of(content, self._path), content
                yield
        except Timeout as error:
            raise UserError(f"Another `ascgpu label` is holding {self.table.path}.") from error
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise UserError(
                f"{error.filename} is locked or read-only. Close it in the program that has it "
                "open, or choose another place with --labels."
            ) from error

    def _save(self) -> None:
        self.history.classes, self._content = self.classes, None
        files.write(self._path, content := self.history.model_dump_json().encode())
        self._content = content

    @property
    def classes(self) -> list[str]:
        return [*dict.fromkeys([*self.history.classes, *self.table.labels.values()])]

    @property
    def latest(self) -> dict[Stretch, Answer]:
        return {answer.stretch: answer for answer in self.history.answers}

    @property
    def skipped(self) -> list[Stretch]:
        labels = self.table.labels
        return [s for s, answer in self.latest.items() if not answer.label and s not in labels]

    @property
    def lost(self) -> list[Answer]:
        """Answers that have gone from the table, by accident or not."""
        return [a for s, a in self.latest.items() if a.label and s not in self.table.labels]

    def add_classes(self, names: list[str]) -> None:
        classes = [*dict.fromkeys([*self.classes, *map(class_name, names)])]
        if len(classes) > MOST_CLASSES:
            raise UserError(f"There can be {MOST_CLASSES} classes at most.")
        self.history.classes = classes
        self.history.renamed = {o: n for o, n in self.history.renamed.items() if o not in classes}
        self._save()

    def _require_class(self, name: str) -> None:
        if name not in self.classes:
            raise UserError(f"There is no class {name!r} any more: it was renamed or removed.")

    def rename(self, old: str, new: str) -> None:
        """To another class's name, which merges them; or to none, if it has no clip."""
        self._require_class(old)
        rows = [stretch for stretch, label in self.table.labels.items() if label == old]
        is_used = rows or any(answer.label == old for answer in self.lost)
        new, classes = class_name(new) if is_used or new.strip() else "", self.classes
        if rows:
            self.table.put((stretch, new, "") for stretch in rows)
        self.history.classes = classes
        self.history.rename(old, new)
        self._save()

    def add(self, answer: Answer) -> None:
        """A second label for a stretch, as from another tab, replaces the first until an undo."""
        before = self.table.labels.get(answer.stretch)
        if answer.label is not None:
            self._require_class(answer.label)
        if before and answer.label in (before, None):
            return
        if answer.label:
            self.table.put([(answer.stretch, answer.label, answer.picked_by)])
        self.history.answers.append(answer.model_copy(update={"before": before}))
        self._save()

    def undo(self, stretch: Stretch, label: str | None) -> None:
        """The latest answer for a stretch, if it is still the one that the caller means."""
        answer, now = self.latest.get(stretch), self.table.labels.get(stretch)
        if not answer or answer.label != label or now not in (label, None):
            raise UserError(f"The answer for {stretch.file} has been changed since, and stays.")
        if answer.before:
            self.table.put([(stretch, answer.before, answer.picked_by)])
        elif now:
            self.table.remove(stretch)
        self.history.answers = [other for other in self.history.answers if other is not answer]
        self._save()

    def restore(self) -> None:
        self.table.put([(a.stretch, a.label or "", a.picked_by) for a in self.lost])

    def forget(self, stretches: list[Stretch]) -> None:
        gone = {*stretches}
        self.history.answers = [a for a in self.history.answers if a.stretch not in gone]
        self._save()
