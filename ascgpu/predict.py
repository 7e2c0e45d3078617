"""Label recordings with a trained model. Prints CSV: path, label, probability, flag."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.core import files, kinds
from ascgpu.core.errors import BadFile, UserError
from ascgpu.runtime.console import printable, say

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier, Prediction


def _seconds(text: str) -> float:
    if not 0.05 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0.05 seconds or more")
    return float(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.predict", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model.safetensors, or its run's folder")
    add("inputs", type=Path, nargs="+", metavar="FILE_OR_DIR")
    add("--window", type=_seconds, metavar="SECONDS", help="give a timeline of windows this long")
    add("--hop", type=_seconds, metavar="SECONDS", help="from window to window (default: --window)")
    add("--smooth", type=int, metavar="N", help="average over N windows, an odd number")
    add("--plot", type=Path, metavar="FILE.svg", help="also draw the timeline")
    add("--format", choices=["csv", "audacity", "dcase"], default="csv")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--plugin", action="append", default=[], metavar="MODULE", help="import your own kinds")
    args = parser.parse_intermixed_args()
    if not args.window and (args.hop or args.smooth or args.plot or args.format == "audacity"):
        parser.error("--hop, --smooth, --plot and --format audacity need --window")
    if args.window and args.format == "dcase":
        parser.error("a DCASE submission labels whole files: leave out --window")
    if args.smooth is not None and not (0 < args.smooth < 10_000 and args.smooth % 2):
        parser.error("--smooth takes an odd number of windows, such as 3")
    if args.plot and args.plot.suffix.lower() != ".svg":
        parser.error("--plot writes SVG: give a name that ends in .svg")
    return args


def _cells(prediction: Prediction) -> list[str]:
    return [prediction.label, f"{prediction.probability:.3f}", prediction.flag]


def _one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def _print_row(cells: list[str]) -> None:
    """Without control characters, which could reach a terminal through a pipe too."""
    print(files.csv_line([*map(printable, cells)]), end="", flush=True)


def _label_files(
    classifier: Classifier, paths: dict[Path, str], args: argparse.Namespace
) -> Iterator[BadFile]:
    if args.format == "csv":
        _print_row(["path", "label", "probability", "flag"])
    for path, outcome in zip(paths, classifier.predict_each(paths), strict=True):
        if isinstance(outcome, BadFile):
            yield BadFile(f"{path} {outcome}")
        elif args.format == "csv":
            _print_row([str(path), *_cells(outcome)])
        else:
            print(_one_line(paths[path]), _one_line(outcome.label), sep="\t")
            if outcome.flag:
                say(f"{path} is {outcome.flag}")


def _label_windows(
    classifier: Classifier, paths: dict[Path, str], args: argparse.Namespace
) -> Iterator[BadFile]:
    from ascgpu.library import timeline

    if len(paths) > 1 and (args.plot or args.format == "audacity"):
        raise UserError(f"--plot and --format audacity take one recording; got {len(paths)}.")
    if args.format == "csv":
        _print_row(["path", "start", "end", "label", "probability", "flag"])
    for path in paths:
        rows, drawn = classifier.timeline(path, args.window, args.hop), []
        try:
            for start, end, outcome in timeline.smoothed(rows, classifier, (args.smooth or 1) // 2):
                times = f"{start:.3f}", f"{end:.3f}"
                if args.format == "csv":
                    _print_row([str(path), *times, *_cells(outcome)])
                else:
                    label = f"({outcome.flag})" if outcome.flag else _one_line(outcome.label)
                    print(*times, label, sep="\t", flush=True)
                if args.plot:
                    drawn.append((start, end, outcome))
        except BadFile as error:
            yield error
        if drawn:
            files.write(args.plot, timeline.plot(drawn, classifier.classes, path.name))


def main() -> int:
    args = _arguments()
    kinds.import_plugins(args.plugin)
    classifier = ascgpu.load(args.model, args.device)
    from ascgpu.data.folder import find_with_notes

    if classifier.caveats:
        say(f"This model's probabilities carry its run's caveats: {'; '.join(classifier.caveats)}.")
    status, paths = 0, {}
    for given in args.inputs:
        try:
            recordings, notes = find_with_notes(given, classifier.source.input)
        except UserError as error:
            say(f"Error: {error}")
            status, recordings, notes = 1, [], []
        for note in notes:
            say(note)
        for path in recordings:  # a submission names files as its data set does: audio/1.wav
            paths[path] = (
                f"audio/{path.name}" if path.absolute().parent.name == "audio" else path.as_posix()
            )
    for failure in (_label_windows if args.window else _label_files)(classifier, paths, args):
        say(f"Error: {failure}")
        status = 1
    return status


if __name__ == "__main__":
    guarded(main)
