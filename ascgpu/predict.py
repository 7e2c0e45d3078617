"""Label recordings with a trained model: whole files, windows, or events with their totals."""

import argparse
import math
from pathlib import Path

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.runtime.console import say


def _seconds(text: str) -> float:
    if not 0.05 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0.05 seconds or more")
    return float(text)


def _probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.predict", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model.safetensors, or its run's folder")
    add(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="a file, a folder or a table of paths"
    )
    add("--format", choices=["csv", "audacity", "raven", "dcase", "dcase2020"], default="csv")
    add("--top", type=int, metavar="N", help="give the N most probable classes")
    add(
        "--min-probability",
        type=_probability,
        metavar="P",
        help="below this, say unknown (for events, by default 0.5)",
    )
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--plugin", action="append", default=[], metavar="MODULE", help="import your own kinds")
    add = parser.add_argument_group("events and surveys").add_argument
    add("--events", action="store_true", help="give each run of a class, with its start and end")
    add("--output", type=Path, metavar="DIR", help="write the events there; label files, one each")
    add(
        "--report", type=Path, metavar="DIR", help="write a page with totals and examples, and CSVs"
    )
    add("--no-audio", action="store_true", help="keep audio and spectrograms off that page")
    add("--timezone", metavar="ZONE", help="of its days and hours, such as Europe/Paris or UTC+2")
    add("--overwrite", action="store_true", help="also replace files that were changed by hand")
    add("--cache-dir", metavar="DIR", help="for finished files (default: the user's cache folder)")
    add = parser.add_argument_group(
        "windows, which events take from the model by default"
    ).add_argument
    add("--window", type=_seconds, metavar="SECONDS", help="give a timeline of windows this long")
    add("--hop", type=_seconds, metavar="SECONDS", help="from window to window (default: --window)")
    add("--smooth", type=int, metavar="N", help="average over N windows, an odd number")
    add("--plot", type=Path, metavar="FILE.svg", help="also draw the timeline")
    return parser


def _arguments() -> argparse.Namespace:
    args = (parser := _parser()).parse_intermixed_args()
    has_events = args.events or args.report
    has_times, is_labels = args.window or has_events, args.format in ("audacity", "raven")
    mistakes = {
        "--hop, --smooth, --plot and --format audacity need --window or --events": not has_times
        and (args.hop or args.smooth or args.plot or args.format == "audacity"),
        "--output and --format raven need --events": (args.output or args.format == "raven")
        and not args.events,
        "with --report, --format needs --events": args.report and is_labels and not args.events,
        "--no-audio and --timezone need --report": (args.no_audio or args.timezone)
        and not args.report,
        "a DCASE submission labels whole files: leave out --window or --events": has_times
        and args.format.startswith("dcase"),
        "a DCASE submission needs a class for each file: leave out --min-probability": (
            args.format.startswith("dcase") and args.min_probability is not None
        ),
        "events are smoothed already: leave out --smooth": has_events and args.smooth,
        "--smooth takes an odd number of windows, such as 3": args.smooth is not None
        and not (0 < args.smooth < 10_000 and args.smooth % 2),
        "--top takes a number above 0, and is for the CSV of files or windows": args.top is not None
        and (args.top < 1 or has_events or args.format != "csv"),
        "--plot writes SVG: give a name that ends in .svg": args.plot
        and args.plot.suffix.lower() != ".svg",
    }
    for message in filter(mistakes.__getitem__, mistakes):
        parser.error(message)
    return args


def main() -> int:
    args = _arguments()
    kinds.import_plugins(args.plugin)
    classifier = ascgpu.load(args.model, args.device, cache_dir=args.cache_dir)
    from ascgpu.cli.labelling import label_events, label_files, label_windows  # and torch

    if classifier.caveats:
        say(f"This model's probabilities carry its run's caveats: {'; '.join(classifier.caveats)}.")
    inputs = ascgpu.find(args.inputs, input=classifier.source.input)
    for message in *(f"Error: {error}" for error in inputs.failures.values()), *inputs.notes:
        say(message)
    if args.plot and len(inputs) > 1:
        raise UserError(f"--plot takes one recording; got {len(inputs)}.")
    label = label_windows if args.window else label_files
    if args.events or args.report:
        label = label_events
    status = int(bool(inputs.failures))
    for failure in label(classifier, inputs, args):
        say(f"Error: {failure}")
        status = 1
    return status


if __name__ == "__main__":
    guarded(main)
