"""What `predict` prints and saves for `--events` and `--report`."""

from __future__ import annotations

import argparse
import ctypes
import gc
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ascgpu.cli.labelling import csv_row, emit
from ascgpu.cli.outputs import new_output_dir
from ascgpu.core import files
from ascgpu.core.errors import BadFile, UserError
from ascgpu.runtime.console import say

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier
    from ascgpu.data.recordings import Inputs
    from ascgpu.library.events import EventFinder
    from ascgpu.library.surveying import FieldSurvey
    from ascgpu.report.survey_totals import SurveyedFile

_YOUNG_OBJECTS = 2000  # between collections: far fewer than at the start, so no batch lingers
_MOST_WORKERS = 4  # beyond this they queue for the interpreter lock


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


def _give_back_memory() -> None:
    """glibc keeps what finished threads have freed, where later work cannot use it."""
    with suppress(AttributeError, OSError, TypeError):  # other C libraries lack this call
        ctypes.CDLL(None).malloc_trim(0)


def _surveyed(finder: EventFinder, inputs: Inputs) -> Iterator[tuple[Path, SurveyedFile | BadFile]]:
    """On a CPU, cores that each take their own files get further than cores that share a batch."""
    import torch

    from ascgpu.library.surveying import survey_each

    threads = torch.get_num_threads()
    on_cpu = finder.classifier.placed_for([*inputs.names]).device.type == "cpu"
    workers = min(threads, _MOST_WORKERS) if on_cpu else 1
    workers = max(1, min(workers, len(finder.groups([*inputs.names], workers))))
    torch.set_num_threads(threads // workers)
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield from survey_each(finder, inputs, workers)
    finally:
        torch.set_num_threads(threads)
    _give_back_memory()


def label_events(
    classifier: Classifier, inputs: Inputs, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.library.events import EventFinder
    from ascgpu.library.surveying import FieldSurvey, labels_text
    from ascgpu.report.survey_page import EVENT_COLUMNS

    finder = EventFinder.of(classifier, args.window, args.hop, args.min_probability)
    needs_folder = args.format != "csv" and len(inputs.names) > 1
    output, outcomes = args.output or (new_output_dir() if needs_folder else None), []
    if (prints := args.events and not output) and args.format == "csv":
        emit(csv_row([*EVENT_COLUMNS]))
    for path, outcome in _surveyed(finder, inputs):
        outcomes.append((path, outcome))
        if isinstance(outcome, BadFile):
            yield BadFile(f"{path} {outcome}")
        elif prints and args.format == "csv":
            for e in outcome.events:
                emit(
                    csv_row(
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
            emit(labels_text(outcome, args.format, classifier.source.rate))
    if (survey := FieldSurvey.of(finder, outcomes)).files:
        yield from _save(survey, output, args)
        _give_back_memory()  # torch's CUDA build takes 0.1 GB more as the process exits
