"""What `predict` prints for whole files and for windows."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ascgpu.core import files
from ascgpu.core.errors import BadFile, UserError
from ascgpu.runtime.console import printable, progress_bar, say

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier
    from ascgpu.data.recordings import Inputs
    from ascgpu.library.prediction import Prediction

_MANY_TIMES = 4  # the training clips' length, from which one label for a file gets a hint


def emit(text: str) -> None:
    from tqdm import tqdm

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


def label_files(
    classifier: Classifier, inputs: Inputs, args: argparse.Namespace
) -> Iterator[UserError]:
    from ascgpu.audio.batches import Request

    paths, ranks = [*inputs.names], _ranks(classifier, args)
    usual, long_files = classifier.clip_seconds, 0
    if args.format == "csv":
        emit(csv_row(["path", *_header(ranks)]))
    elif args.format == "dcase2020":
        emit(_tab_row(["filename", "scene_label", *classifier.classes]))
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


def label_windows(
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
        emit(csv_row(["path", "start", "end", *_header(ranks)]))
    with progress_bar(len(inputs.names), "Labelling") as progress:
        for path in inputs.names:
            rows, drawn = classifier.timeline(path, args.window, args.hop), []
            try:
                for start, end, outcome in timeline.smoothed(
                    rows, classifier, (args.smooth or 1) // 2
                ):
                    outcome = _decided(outcome, args)
                    if args.format == "csv":
                        emit(
                            csv_row(
                                [str(path), f"{start:.3f}", f"{end:.3f}", *_cells(outcome, ranks)]
                            )
                        )
                    else:
                        is_flag = outcome.flag and args.min_probability is None
                        emit(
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
