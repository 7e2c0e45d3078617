"""What the table cannot hold: the classes' order, skips, guesses, and what undo needs.

It is also a second copy of each answer, in case a spreadsheet saves an older table over it.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from ascgpu.core.errors import UserError
from ascgpu.labelling.label_table import Stretch


class Answer(BaseModel):
    stretch: Stretch
    label: str | None  # None: skipped
    picked_by: str
    guess: str | None = None  # that the page showed
    before: str | None = None  # the label that it replaced


class History(BaseModel):
    classes: list[str] = []  # in the order of their keys
    renamed: dict[str, str] = {}  # from names that a model or --classes still has; "" if removed
    answers: list[Answer] = []

    @staticmethod
    def of(content: bytes, path: Path) -> History:
        try:
            return History.model_validate_json(content or b"{}")
        except ValidationError as error:
            raise UserError(
                f"{path} is damaged. Delete it: the labels are in the table, and only the skips "
                "and the record of guesses go."
            ) from error

    def rename(self, old: str, new: str) -> None:
        def renamed(name: str | None) -> str | None:
            return new if name == old else name

        self.classes = [*dict.fromkeys(filter(None, map(renamed, self.classes)))]
        self.renamed = {first: renamed(last) or "" for first, last in self.renamed.items()}
        self.renamed[old] = new
        self.renamed.pop(new, None)
        for answer in self.answers if new else ():
            answer.label, answer.guess = renamed(answer.label), renamed(answer.guess)
            answer.before = renamed(answer.before)
