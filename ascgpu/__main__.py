"""The `ascgpu` command: `ascgpu train ...` is `python -m ascgpu.train ...`, and so on."""

import argparse
import sys
from importlib import import_module

import ascgpu
from ascgpu.cli.guard import guarded

COMMANDS = {
    "label": "label a folder of recordings in the browser, the most useful clips first",
    "train": "cross-validate a system on labelled recordings, and save a model",
    "predict": "label recordings with a saved model",
    "evaluate": "score a saved model on a new labelled set",
    "export": "write a trained network as one ONNX file",
    "extract": "write each recording's features as a .npy file",
    "compare": "say whether two runs really differ",
    "summarize": "make one table and plot over finished runs",
    "download": "fetch a TUT or TAU data set",
    "cache": "show the size of the cache, or clear it",
}


def main() -> int | None:
    parser = argparse.ArgumentParser(
        prog="ascgpu",
        description="Acoustic scene classification. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=ascgpu.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv = [f"ascgpu {command}", *sys.argv[2:]]
    sys.path.append(".")  # as under `python -m`, plugins may lie in the current folder
    return import_module(f"ascgpu.{command}").main()


def run() -> None:
    guarded(main)


if __name__ == "__main__":
    run()
