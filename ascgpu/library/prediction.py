"""What a classifier says of one clip."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ascgpu.data.settings import UNKNOWN

SILENT, UNFAMILIAR, IMPROBABLE = "silent", "unfamiliar", "improbable"


@dataclass(frozen=True)
class Prediction:
    label: str  # empty for silence
    probability: float
    flag: str  # empty, "silent", or "unfamiliar": the label is then a guess, at chance
    probabilities: dict[str, float] = field(repr=False)

    def top(self, count: int) -> list[tuple[str, float]]:
        """The most probable classes, with their probabilities. A flagged prediction has none."""
        ranked = sorted(self.probabilities.items(), key=lambda entry: -entry[1])
        return [] if self.flag in (SILENT, UNFAMILIAR) else ranked[:count]

    def at_least(self, probability: float) -> Prediction:
        """Itself; or "unknown", if it is flagged or less probable than this."""
        if not self.flag and self.probability >= probability:
            return self
        return replace(self, label=unknown_beside(self.probabilities), flag=self.flag or IMPROBABLE)


def unknown_beside(classes: Iterable[str]) -> str:
    return f"({UNKNOWN})" if UNKNOWN in classes else UNKNOWN
