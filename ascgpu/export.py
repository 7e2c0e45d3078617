"""Write a trained network as one ONNX file, from samples to probabilities."""

import argparse
from pathlib import Path

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.core import kinds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.export", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model.safetensors, or its run's folder")
    add("output", type=Path, help="the file to write, such as model.onnx")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    add("--plugin", action="append", default=[], metavar="MODULE", help="import your own kinds")
    args = parser.parse_args()
    kinds.import_plugins(args.plugin)
    ascgpu.load(args.model, "cpu").export(args.output, overwrite=args.overwrite)
    print(f"Wrote {args.output}: {args.output.expanduser().stat().st_size:,} bytes")


if __name__ == "__main__":
    guarded(main)
