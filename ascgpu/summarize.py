"""Make one table and plot over finished runs, as a sweep does at its end."""

import argparse
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.report.summary import summarize


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.summarize", description=__doc__)
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="DIR", help="runs, or their parents"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="for summary.csv, .svg and .tex")
    args = parser.parse_args()
    print(summarize(args.folders, args.output))


if __name__ == "__main__":
    guarded(main)
