"""What `results.json` holds, as types; and the names of a run's files."""

import json
import math
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ascgpu.core.errors import UserError
from ascgpu.report.details import Description

FORMAT_VERSION = 1
RESULTS, PREDICTIONS, MODEL = "results.json", "predictions.csv", "model.safetensors"
REPORT, FIGURES, ERROR = "report.html", "figures", "error.txt"
LABELS = "labels.csv"
_MEASURES = "accuracy", "log_loss", "calibration_error"  # if unmeasured NaN, and in JSON null


@dataclass(frozen=True)
class Intervals:
    """95% intervals, as [low, high] in percent."""

    bootstrap: list[float]  # of the accuracy, over recordings
    binomial: list[float]  # as the DCASE challenge printed it, which is too narrow
    recall: dict[str, list[float]]


@dataclass(frozen=True)
class FoldScore:
    name: str
    accuracy: float
    train_clips: int
    test_clips: int
    parts: dict[str, float]  # the accuracy of each branch, stage or view
    details: dict[str, Any] = field(repr=False)  # what the fold's model says of itself

    @property
    def clusters(self) -> dict[str, int]:
        return self.details.get("clusters", {})


@dataclass(frozen=True)
class Unshared:
    """The score on the clips that share nothing with training, where others do."""

    clips: int
    accuracy: float | None  # None if there is no such clip


@dataclass(frozen=True, kw_only=True)
class Detection:
    """How well a survey found one class, or all. A figure that nothing tells is None."""

    labelled: int  # spans
    found: int  # events
    segment_precision: float | None = None  # these six are in percent
    segment_recall: float | None = None
    segment_f1: float | None = None
    event_precision: float | None = None
    event_recall: float | None = None
    event_f1: float | None = None
    false_alarms_an_hour: float | None = None
    false_seconds_an_hour: float | None = None
    time_ratio: float | None = None  # seconds found over seconds labelled
    intervals: dict[str, list[float]] = field(default_factory=dict)  # 95%, by the figure's name


@dataclass(frozen=True)
class Mistake:
    path: str  # within the data set
    start: float
    end: float
    label: str
    score: float  # a false alarm's probability; or a miss's seconds, if nothing hinted at it


@dataclass(frozen=True, kw_only=True)
class SurveyScores:
    """Of labelled recordings that a model surveyed whole, without having seen them."""

    by_detector: bool  # whose other scores are only of naming each window's main class
    recorded_seconds: float
    judged_seconds: float  # those whose labels are known
    background_seconds: float  # of those, without any class
    overall: Detection
    classes: dict[str, Detection]
    false_alarms: list[Mistake]
    misses: list[Mistake]

    @property
    def tells_false_alarms(self) -> bool:
        """Whether enough was labelled for its precision to hold in a survey."""
        return self.background_seconds > 0 and self.judged_seconds >= self.recorded_seconds / 2

    @staticmethod
    def from_json(tree: dict[str, Any]) -> SurveyScores:
        typed: dict[str, Any] = {
            "overall": Detection(**tree["overall"]),
            "classes": {name: Detection(**part) for name, part in tree["classes"].items()},
            **{name: [Mistake(**m) for m in tree[name]] for name in ("false_alarms", "misses")},
        }
        return SurveyScores(**(tree | typed))


@dataclass(frozen=True, kw_only=True, repr=False)
class Scores:
    """Figures for some scored clips. Accuracy, recall, precision and F1 are in percent."""

    accuracy: float  # the mean of the classes' recalls
    intervals: Intervals
    recall: dict[str, float]
    precision: dict[str, float]
    f1: dict[str, float]
    recall_pooled: bool  # over all folds together, because some fold lacks a class
    confusion: list[list[int]]  # true class by predicted class
    log_loss: float
    calibration_error: float
    clips: int
    parts: dict[str, dict[str, float]]
    by: dict[str, dict[str, dict[str, Any]]]  # by tag, such as the device, and by its values
    worst_mistakes: list[dict[str, Any]]
    folds: list[FoldScore]
    unshared: Unshared | None = None
    survey: SurveyScores | None = None  # where the labels are spans

    @staticmethod
    def unmeasured() -> Scores:
        """Of a model that no clip has scored."""
        empty: dict[str, Any] = {name: {} for name in ("recall", "precision", "f1", "parts", "by")}
        empty |= {name: [] for name in ("confusion", "worst_mistakes", "folds")}
        empty |= dict.fromkeys(_MEASURES, math.nan)
        return Scores(**empty, intervals=Intervals([], [], {}), recall_pooled=False, clips=0)

    def __repr__(self) -> str:
        figures = "accuracy not measured"
        if self.clips:
            low, high = self.intervals.bootstrap
            figures = f"accuracy {self.accuracy:.1f}% ({low:.1f} to {high:.1f}), {self.clips} clips"
        if self.survey:
            segment, event = self.survey.overall.segment_f1, self.survey.overall.event_f1
            found = f"segment F1 {segment or 0:.1f}%, event F1 {event or 0:.1f}%"
            figures = found if self.survey.by_detector else f"{found}; {figures}"
        return f"{type(self).__name__}({'; '.join([figures, *getattr(self, 'caveats', [])])})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Record(Scores):
    """A run's cross-validated scores, with all that is needed to judge them."""

    caveats: list[str]
    notes: list[str]
    classes: list[str]
    split: dict[str, Any]
    source: dict[str, Any]
    skipped: dict[str, str]
    seconds: dict[str, float]
    config: dict[str, Any]
    versions: dict[str, str]
    device: str
    final: dict[str, Any] | None = None  # the final model's details
    test: Scores | None = None  # on the separate test set

    @cached_property
    def description(self) -> Description:
        """What the system says of its models' details. A bare record knows no system."""
        return Description()

    def to_json(self) -> dict[str, Any]:
        nulls = {} if self.clips else dict.fromkeys(_MEASURES)
        return {"format_version": FORMAT_VERSION, **_plain(self, Record), **nulls}

    @classmethod
    def from_json(cls, tree: dict[str, Any], **more: Any) -> Self:
        values = {f.name: tree[f.name] for f in fields(Record) if f.name in tree}
        values |= _typed_scores(tree, tree["classes"])
        if "test" in tree:
            values["test"] = Scores(**_typed_scores(tree["test"], tree["classes"]))
        return cls(**values, **more)


def _plain(value: Any, kind: type | None = None) -> Any:
    if isinstance(value, FoldScore):
        scores = {name: part for name, part in vars(value).items() if name != "details"}
        # A detail stands beside the fold's own figures, unless it would replace one.
        apart = {name: part for name, part in value.details.items() if name in vars(value)}
        beside = {name: part for name, part in value.details.items() if name not in apart}
        return scores | {"clusters": {}} | beside | ({"details": apart} if apart else {})
    if isinstance(value, Scores):
        parts = {f.name: getattr(value, f.name) for f in fields(kind or Scores)}
        return {name: _plain(part) for name, part in parts.items() if part is not None}
    if isinstance(value, SurveyScores):
        return asdict(value)
    if isinstance(value, list):
        return [*map(_plain, value)]
    return vars(value) if isinstance(value, Intervals | Unshared) else value


def precision_and_f1(confusion: Any, classes: Any) -> dict[str, dict[str, float]]:
    """For the classes that occur or were predicted."""
    counts = np.array(confusion)
    hits, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)
    present = np.flatnonzero(true + predicted)
    return {
        name: {classes[c]: float(100 * hits[c] / max(total[c], 0.5)) for c in present}
        for name, total in (("precision", predicted), ("f1", (true + predicted) / 2))
    }


def _typed_fold(fold: dict[str, Any]) -> FoldScore:
    details = dict(fold)
    figures = {f.name: details.pop(f.name) for f in fields(FoldScore) if f.name != "details"}
    if isinstance(details.get("details"), dict):
        details |= details.pop("details")
    return FoldScore(**figures, details=details)


def _typed_scores(tree: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    if not tree["clips"]:
        return vars(Scores.unmeasured())
    folds = [*map(_typed_fold, tree["folds"])]
    values = {f.name: tree[f.name] for f in fields(Scores) if f.name in tree}
    unshared = Unshared(**tree["unshared"]) if "unshared" in tree else None
    typed = {"intervals": Intervals(**tree["intervals"]), "folds": folds, "unshared": unshared}
    if "survey" in tree:
        typed["survey"] = SurveyScores.from_json(tree["survey"])
    return values | typed | precision_and_f1(tree["confusion"], classes)


def read_record(path: Path) -> Record:
    """From a run's folder, or from the file itself."""
    path = path / RESULTS if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"There is no finished run at {path}.")
    try:
        tree = json.loads(path.read_bytes())
        if (version := int(tree["format_version"])) <= FORMAT_VERSION:
            return Record.from_json(tree)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(
            f"{path} is damaged or not ascgpu's. Run again with overwrite=true."
        ) from error
    raise UserError(f"{path} has the newer format version {version}. Upgrade ascgpu.")
