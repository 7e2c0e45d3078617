"""Score a saved model on a new labelled set, and write a report."""

import argparse
from pathlib import Path
from typing import Any

import ascgpu
from ascgpu.cli.guard import guarded, new_output_dir
from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.report.record import MODEL, RESULTS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.evaluate", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model.safetensors, or its run's folder")
    add(
        "data",
        type=Path,
        help="a folder with one subfolder a class or with label files, a table, or a public set",
    )
    add("--output", type=Path, metavar="DIR", help="default: a new folder in outputs/")
    add("--overwrite", action="store_true", help="replace an earlier evaluation there")
    add("--pattern", metavar="REGEX", help="finds the group in a file's name, as data.pattern does")
    add("--group-level", type=int, metavar="N", help="the folder depth that names the group")
    add("--clip-seconds", type=float, metavar="SECONDS", help="cut longer files into clips")
    add("--on-error", choices=["stop", "skip"], default="stop", help="what a bad file does")
    add("--labelled", choices=["all", "some"], default="all", help="some: no label is no verdict")
    add("--background", metavar="CLASS", help="with spans: the class of all that has no label")
    add("--no-audio", action="store_true", help="keep audio and spectrograms out of the report")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--cache-dir", metavar="DIR", help="default: the user's cache folder")
    add("--plugin", action="append", default=[], metavar="MODULE", help="import your own kinds")
    args = parser.parse_args()
    out = args.output or new_output_dir()
    if (out / MODEL).exists() and (out / RESULTS).exists():
        raise UserError(f"{out} holds a training run's results. Choose another --output.")
    if (out / RESULTS).exists() and not args.overwrite:
        raise UserError(f"{out} holds results. Choose another --output, or add --overwrite.")
    kinds.import_plugins(args.plugin)
    classifier = ascgpu.load(args.model, args.device, cache_dir=args.cache_dir)
    names = "pattern", "group_level", "clip_seconds", "on_error", "labelled", "background"
    settings: dict[str, Any] = {name: getattr(args, name) for name in names}
    if args.no_audio:
        settings["report_audio"] = False
    if (source := classifier.source).input != "audio":
        settings |= {"input": source.input, "frame_rate": source.rate}
    results = classifier.evaluate(ascgpu.read(args.data, **settings))
    results.save(out, overwrite=True)
    print(f"\n{results}\nResults are in {out}")


if __name__ == "__main__":
    guarded(main)
