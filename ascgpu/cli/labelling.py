"""What `predict` prints and saves, for whole files, for windows and for events."""

import argparse
import gc
import math
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from ascgpu.classifier import Classifier
from ascgpu.cli.guard import new_output_dir
from ascgpu.core import files
from ascgpu.core.errors import BadFile, UserError
from ascgpu.data.corpus import Corpus
from ascgpu.data.spans.label_files import audacity_line
from ascgpu.prediction import Prediction
from ascgpu.runtime.console import printable, progress_bar, say
from ascgpu.survey.clock import zone_named
from ascgpu.survey.field_survey import FieldSurvey, labels_text
from ascgpu.survey.page import EVENT_COLUMNS, PAGE
from ascgpu.survey.timeline import plot
from ascgpu.survey.totals import SurveyedFile

_MANY_TIMES = 4  # the training clips' length, from which one label for a file gets a hint
_YOUNG_OBJECTS = 2000  # between collections: far fewer than at the start, so no batch lingers


def emit(text: str) -> None:
    with tqdm.external_write_mode():  # which takes a progress bar out of the way
        print(text, end="", flush=True)


def csv_row(cells: list[str]) -> str:
    """Without control characters, which could reach a terminal through a pipe too."""
    return files.csv_line([*map(printable, cells)])


def _tab_row(cells: list[str]) -> str:
    return "\t".join(" ".join(printable(cell).splitlines()) for cell in cells) + "\n"


def _submission_row(path: Path, prediction: Prediction, with_probabilities: bool) -> str:
    """A submission names files as its data set does, and needs a class even for silence."""
    name = f"audio/{path.name}" if path.absolute().parent.name == "audio" else path.as_posix()
    by_class = prediction.probabilities
    label = prediction.label or next(iter(by_class))
    columns = [f"{probability:.6f}" for probability in by_class.values() if with_probabilities]
    return _tab_row([name, label, *columns])


def _ranks(classifier: Classifier, args: argparse.Namespace) -> range:
    return range(1, min(args.top, len(classifier.classes)) + 1) if args.top else range(0)


def _header(ranks: range) -> list[str]:
    return [
        "label",
        "probability",
        "flag",
        *(f"{n}_{r}" for r in ranks for n in ("label", "probability")),
    ]


def _cells(prediction: Prediction, ranks: range) -> list[str]:
    top = [cell for name, p in prediction.top(len(ranks)) for cell in (name, f"{p:.3f}")]
    return [
        prediction.label,
        f"{prediction.probability:.3f}",
        prediction.flag,
        *(top or [""] * 2 * len(ranks)),
    ]


def _decided(prediction: Prediction, args: argparse.Namespace) -> Prediction:
    return prediction if args.min_probability is None else prediction.at_least(args.min_probability)


def label_files(classifier: Classifier, inputs: Corpus, args: argparse.Namespace) -> Iterator[str]:
    """This and the next two give what went wrong."""
    paths, ranks = [clip.path for clip in inputs.clips], _ranks(classifier, args)
    usual, long_files = classifier.clip_seconds, 0
    if args.format == "csv":
        emit(csv_row(["path", *_header(ranks)]))
    elif args.format == "dcase2020":
        emit(_tab_row(["filename", "scene_label", *classifier.classes]))
    with progress_bar(len(paths), "Labelling") as progress:
        for path, outcome in zip(paths, classifier.predict_each(inputs), strict=True):
            progress.update()
            if isinstance(outcome, BadFile):
                yield f"{path} {outcome}"
                continue
            outcome = _decided(outcome, args)
            long_files += outcome.seconds >= _MANY_TIMES * (usual or math.inf)
            if args.format == "csv":
                emit(csv_row([str(path), *_cells(outcome, ranks)]))
                continue
            emit(_submission_row(path, outcome, args.format == "dcase2020"))
            if outcome.flag:
                say(f"{path} is {outcome.flag}, so its class in the submission is a guess.")
    if long_files:
        say(
            f"{long_files} file(s) are many times as long as the model's training clips of "
            f"{usual:.2g} s, and got one label each. To see what sounds when, add --events."
        )


def _window_row(
    path: Path,
    start: float,
    end: float,
    outcome: Prediction,
    ranks: range,
    args: argparse.Namespace,
) -> str:
    if args.format == "csv":
        return csv_row([str(path), f"{start:.3f}", f"{end:.3f}", *_cells(outcome, ranks)])
    is_flag = outcome.flag and args.min_probability is None
    return audacity_line(start, end, f"({outcome.flag})" if is_flag else outcome.label)


def label_windows(
    classifier: Classifier, inputs: Corpus, args: argparse.Namespace
) -> Iterator[str]:
    if len(inputs) > 1 and args.format == "audacity":
        raise UserError(
            f"--format audacity takes one recording; got {len(inputs)}. With --events it takes any "
            "number."
        )
    ranks = _ranks(classifier, args)
    if args.format == "csv":
        emit(csv_row(["path", "start", "end", *_header(ranks)]))
    with progress_bar(len(inputs), "Labelling") as progress:
        for path in (clip.path for clip in inputs.clips):
            rows = classifier.timeline(path, args.window, args.hop, smooth=args.smooth or 1)
            drawn = []
            try:
                for start, end, prediction in rows:
                    outcome = _decided(prediction, args)
                    emit(_window_row(path, start, end, outcome, ranks, args))
                    if args.plot:
                        drawn.append((start, end, outcome))
            except BadFile as error:
                yield str(error)
            if drawn:
                files.write(args.plot, plot(drawn, classifier.classes, path.name))
            progress.update()


def _save(survey: FieldSurvey, output: Path | None, args: argparse.Namespace) -> Iterator[str]:
    for file in survey.files if args.plot else ():
        rows = [(event.start, event.end, event) for event in file.events]
        files.write(args.plot, plot(rows, survey.classes, file.path.name))
    try:
        if output and args.format == "csv":
            survey.save_events(output, args.overwrite)
        elif output:
            survey.save_labels(output, args.format, args.overwrite)
        if output:
            say(f"The events are in {output}")
    except UserError as error:
        yield str(error)
    if args.report:
        try:
            survey.save(args.report, not args.no_audio, args.overwrite, args.model)
        except UserError as error:
            yield str(error)
        (say if args.events and not output else print)(
            f"{survey}\nThe report is {args.report / PAGE}"
        )


def label_events(classifier: Classifier, inputs: Corpus, args: argparse.Namespace) -> Iterator[str]:
    if args.timezone:
        zone_named(args.timezone)  # a wrong name stops it before the work
    needs_folder = args.format != "csv" and len(inputs) > 1
    output = args.output or (new_output_dir() if needs_folder else None)
    if (prints := args.events and not output) and args.format == "csv":
        emit(csv_row([*EVENT_COLUMNS]))

    def show(path: Path, outcome: SurveyedFile | BadFile) -> None:
        if isinstance(outcome, BadFile) or not prints:  # the survey names a bad file
            return
        if args.format == "csv":
            for event in outcome.events:
                times = f"{event.start:.3f}", f"{event.end:.3f}"
                emit(
                    csv_row(
                        [str(path), *times, event.label, f"{event.probability:.3f}", event.flag]
                    )
                )
        else:
            emit(labels_text(outcome, args.format, classifier.source.rate))

    gc.set_threshold(_YOUNG_OBJECTS)
    survey = classifier.survey(
        inputs, window=args.window, hop=args.hop, min_probability=args.min_probability, on_file=show
    )
    if args.timezone:
        survey = survey.in_timezone(args.timezone)
    if survey.files:
        yield from _save(survey, output, args)
    if survey.failures:
        yield f"{len(survey.failures)} file(s) could not be surveyed."
