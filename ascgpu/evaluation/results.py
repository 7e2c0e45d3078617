"""The results of a cross-validation or an evaluation, and their folder."""

import csv
import os
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Self

from ascgpu.core import files, kinds
from ascgpu.core.errors import UserError
from ascgpu.evaluation.review import Review
from ascgpu.report import page, text
from ascgpu.report.details import Description
from ascgpu.report.record import (
    FIGURES,
    LABELS,
    MODEL,
    PREDICTIONS,
    REPORT,
    RESULTS,
    Record,
    read_record,
)
from ascgpu.runtime.console import log
from ascgpu.runtime.store import file_digest

RUN_KEY = ".run"  # the file in which the train command notes whose results a folder holds
_LABELS_DIGEST = f".{LABELS}.digest"


@dataclass(frozen=True)
class ScoredClip:
    path: str  # within the data set
    label: str  # the true one
    predicted: str
    probability: float  # of the predicted class
    fold: str
    group: str


_COLUMNS = [column.name for column in fields(ScoredClip)]


def _keep_edited_labels(folder: Path) -> None:
    """A table that its user has corrected in place is kept, under another name."""
    path, stamp = folder / LABELS, folder / _LABELS_DIGEST
    if path.is_file() and not (stamp.is_file() and stamp.read_text() == file_digest(path)):
        kept = path.rename(path.with_stem(f"{path.stem}-edited-{file_digest(path)[:6]}"))
        log.warning(f"{path} had been edited, and is kept as {kept.name}.")


def _move_in(staged: Path, folder: Path) -> None:
    """Only renames, which need no space. results.json goes first and comes last."""
    (folder / FIGURES).mkdir(exist_ok=True)
    if (staged / LABELS).exists():
        _keep_edited_labels(folder)
    # The old run's figures are those that its page holds. Any other is the user's.
    old_page = (folder / REPORT).read_bytes() if (folder / REPORT).is_file() else b""
    figures = [path for path in (folder / FIGURES).glob("*.svg") if path.read_bytes() in old_page]
    stale = [RESULTS, *(f"{FIGURES}/{path.name}" for path in figures)]
    stale.append(MODEL if (staged / RUN_KEY).exists() else RUN_KEY)  # a model belongs to its run
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    new = [path for path in staged.rglob("*") if path.is_file()]
    for path in sorted(new, key=lambda path: (path.name != RUN_KEY, path.name == RESULTS)):
        path.replace(folder / path.relative_to(staged))


@dataclass(frozen=True, kw_only=True, repr=False)
class Results(Record):
    """Prints as a table, also in a notebook. `pandas.DataFrame(results.predictions)` works."""

    predictions: list[ScoredClip]  # fold by fold, then those of a separate test set
    review: Review | None = field(default=None, compare=False)  # results that were loaded have none
    # The class of its system. Results that were loaded have only its kind, in `config`.
    system_type: type | None = field(default=None, compare=False)

    @cached_property
    def description(self) -> Description:
        try:
            system = self.system_type or kinds.find(self.config["system"]["kind"])
        except UserError:  # of an evaluation, or of a plugin that is not imported
            return Description()
        describe = getattr(system, "description", None)  # which a plugin may have as a setting
        return describe(self) if callable(describe) and self.folds else Description()

    def __str__(self) -> str:
        return text.overview(self)

    def _repr_html_(self) -> str:
        return page.render("notebook.html", results=self)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write results.json, predictions.csv, labels.csv, report.html and figures/."""
        folder = Path(folder).expanduser()
        if (folder / RESULTS).exists() and not (overwrite or self._is_saved_in(folder)):
            raise UserError(f"{folder} holds other results. Choose another, or add overwrite=True.")
        self.write_into(folder)

    def _is_saved_in(self, folder: Path) -> bool:
        try:
            saved = self.load(folder)
        except UserError:
            return False
        return (saved.predictions, saved.config) == (self.predictions, self.config)

    def write_into(self, folder: Path, write_more: Callable[[Path], None] | None = None) -> None:
        """What the folder holds stays until all new files, also `write_more`'s, are whole."""
        with files.staging(folder) as staged:
            if write_more:
                write_more(staged)
            self._write(staged)
            _move_in(staged, folder)

    def _write(self, folder: Path) -> None:
        caveats = "; ".join(self.caveats)
        rows = [(*astuple(clip), caveats) for clip in self.predictions]
        files.write_csv(folder / PREDICTIONS, [(*_COLUMNS, "caveats"), *rows])
        review, suspects = self.review, None
        if review and review.has_files:
            files.write_csv(folder / LABELS, review.table())
            files.write(folder / _LABELS_DIGEST, file_digest(folder / LABELS))
            suspects = review.suspects
        page.write_report(self, folder, review.examples() if review else {}, suspects)
        files.write_json(folder / RESULTS, self.to_json())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """From the folder that `save` or a command wrote."""
        place = Path(folder).expanduser()
        record, path = read_record(place), (place if place.is_dir() else place.parent) / PREDICTIONS
        changed = UserError(f"{path} has been changed or removed since the run wrote it.")
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = [
                    [files.cell_value(row[n]) for n in _COLUMNS] for row in csv.DictReader(file)
                ]
            predictions = [ScoredClip(a, b, c, float(d), e, f) for a, b, c, d, e, f in rows]
        except (FileNotFoundError, KeyError, ValueError, AttributeError, csv.Error) as error:
            raise changed from error
        if len(predictions) != record.clips + (record.test.clips if record.test else 0):
            raise changed
        return cls(**vars(record), predictions=predictions)
