"""Label recordings with a trained model: whole files, windows, or events with their totals."""

from __future__ import annotations

import argparse
import gc
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.cli.outputs import new_output_dir
from ascgpu.cli.predict_options import arguments
from ascgpu.core import files, kinds
from ascgpu.core.errors import BadFile, UserError
from ascgpu.runtime.console import printable, progress_bar, say

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier, Prediction
    from ascgpu.data.recordings import Inputs
    from ascgpu.library.events import EventFinder
    from ascgpu.library.surveying import FieldSurvey
    from ascgpu.report.survey_totals import SurveyedFile

_YOUNG_OBJECTS = 2000  # between collections: far fewer than usual, so that no batch lingers
_MOST_WORKERS = 4  # beyond this they queue for the interpreter lock
_MANY_TIMES = 4  # the training clips' length, from which one label for a file gets a hint


def _print(text: str) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode():  # which takes a progress bar out of the way
        print(text, end="", flush=True)


def _row(cells: list[str]) -> str:
    """Without control characters, which could reach a terminal through a pipe too."""
    return files.csv_line([*map(printable, cells)])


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


def _label_files(
    classifier: Classifier, inputs: Inputs, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.audio.batches import Request

    paths, ranks, usual, long_files = (
        [*inputs.names],
        _ranks(classifier, args),
        classifier.clip_seconds,
        0,
    )
    if args.format == "csv":
        _print(_row(["path", *_header(ranks)]))
    with progress_bar(len(paths), "Labelling") as progress:
        for piece, outcome in classifier.predict_pieces([*map(Request, paths)]):
            path = paths[piece.request]
            progress.update()
            if isinstance(outcome, BadFile):
                yield BadFile(f"{path} {outcome}")
                continue
            outcome = _decided(outcome, args)
            long_files += piece.frames >= _MANY_TIMES * (usual or math.inf) * classifier.source.rate
            if args.format == "csv":
                _print(_row([str(path), *_cells(outcome, ranks)]))
                continue
            # A submission names files as its data set does: audio/1.wav.
            name = (
                f"audio/{path.name}" if path.absolute().parent.name == "audio" else path.as_posix()
            )
            _print(
                "\t".join(" ".join(printable(text).splitlines()) for text in (name, outcome.label))
                + "\n"
            )
            if outcome.flag:
                say(f"{path} is {outcome.flag}")
    if long_files:
        say(
            f"{long_files} file(s) are many times as long as the model's training clips of "
            f"{usual:.2g} s, and got one label each. To see what sounds when, add --events."
        )


def _label_windows(
    classifier: Classifier, inputs: Inputs, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.data.label_files import audacity_line
    from ascgpu.library import timeline

    if len(inputs.names) > 1 and args.format == "audacity":
        raise UserError(
            f"--format audacity takes one recording; got {len(inputs.names)}. With --events it "
            "takes any number."
        )
    ranks = _ranks(classifier, args)
    if args.format == "csv":
        _print(_row(["path", "start", "end", *_header(ranks)]))
    with progress_bar(len(inputs.names), "Labelling") as progress:
        for path in inputs.names:
            rows, drawn = classifier.timeline(path, args.window, args.hop), []
            try:
                for start, end, outcome in timeline.smoothed(
                    rows, classifier, (args.smooth or 1) // 2
                ):
                    outcome = _decided(outcome, args)
                    if args.format == "csv":
                        _print(
                            _row([str(path), f"{start:.3f}", f"{end:.3f}", *_cells(outcome, ranks)])
                        )
                    else:
                        is_flag = outcome.flag and args.min_probability is None
                        _print(
                            audacity_line(
                                start, end, f"({outcome.flag})" if is_flag else outcome.label
                            )
                        )
                    if args.plot:
                        drawn.append((start, end, outcome))
            except BadFile as error:
                yield error
            if drawn:
                files.write(args.plot, timeline.plot(drawn, classifier.classes, path.name))
            progress.update()


def _save(
    survey: FieldSurvey, output: Path | None, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.library import timeline
    from ascgpu.report.survey_page import PAGE

    for file in survey.files if args.plot else ():
        rows = [(event.start, event.end, event) for event in file.events]
        files.write(args.plot, timeline.plot(rows, survey.classes, file.path.name))
    try:
        if output and args.format == "csv":
            survey.save_events(output, args.overwrite)
        elif output:
            survey.save_labels(output, args.format, args.overwrite)
        if output:
            say(f"The events are in {output}")
    except UserError as error:
        yield error
    if args.report:
        survey.save(args.report, not args.no_audio, args.overwrite)
        (say if args.events and not output else print)(
            f"{survey}\nThe report is {args.report / PAGE}"
        )


def _surveyed(finder: EventFinder, inputs: Inputs) -> Iterator[tuple[Path, SurveyedFile | BadFile]]:
    """On a CPU, cores that each take their own files get further than cores that share a batch."""
    import torch

    from ascgpu.library.surveying import survey_each

    threads = torch.get_num_threads()
    on_cpu = finder.classifier.runtime.device == "cpu" or not torch.cuda.is_available()
    workers = (
        max(1, min(threads, _MOST_WORKERS, len(finder.groups([*inputs.names])))) if on_cpu else 1
    )
    torch.set_num_threads(threads // workers)
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield from survey_each(finder, inputs, workers)
    finally:
        torch.set_num_threads(threads)


def _label_events(
    classifier: Classifier, inputs: Inputs, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.library.events import EventFinder
    from ascgpu.library.surveying import FieldSurvey, labels_text
    from ascgpu.report.survey_page import EVENT_COLUMNS

    finder = EventFinder.of(classifier, args.window, args.hop, args.min_probability)
    needs_folder = args.format != "csv" and len(inputs.names) > 1
    output, outcomes = args.output or (new_output_dir() if needs_folder else None), []
    if (prints := args.events and not output) and args.format == "csv":
        _print(_row([*EVENT_COLUMNS]))
    for path, outcome in _surveyed(finder, inputs):
        outcomes.append((path, outcome))
        if isinstance(outcome, BadFile):
            yield BadFile(f"{path} {outcome}")
        elif prints and args.format == "csv":
            for e in outcome.events:
                _print(
                    _row(
                        [
                            str(path),
                            f"{e.start:.3f}",
                            f"{e.end:.3f}",
                            e.label,
                            f"{e.probability:.3f}",
                            e.flag,
                        ]
                    )
                )
        elif prints:
            _print(labels_text(outcome, args.format, classifier.source.rate))
    if (survey := FieldSurvey.of(finder, outcomes)).files:
        yield from _save(survey, output, args)


def main() -> int:
    args = arguments(__doc__)
    # NumPy's idle threads would wait busily after each small matrix, on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    kinds.import_plugins(args.plugin)
    classifier = ascgpu.load(args.model, args.device, cache_dir=args.cache_dir)
    from ascgpu.data.recordings import find_inputs

    if classifier.caveats:
        say(f"This model's probabilities carry its run's caveats: {'; '.join(classifier.caveats)}.")
    inputs = find_inputs(args.inputs, classifier.source.input)
    for message in *(f"Error: {error}" for error in inputs.errors), *inputs.notes:
        say(message)
    if args.plot and len(inputs.names) > 1:
        raise UserError(f"--plot takes one recording; got {len(inputs.names)}.")
    label = (
        _label_events
        if args.events or args.report
        else _label_windows
        if args.window
        else _label_files
    )
    status = int(bool(inputs.errors))
    for failure in label(classifier, inputs, args):
        say(f"Error: {failure}")
        status = 1
    return status


if __name__ == "__main__":
    guarded(main)
