"""Say whether two runs on the same clips really differ in accuracy."""

import argparse
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.evaluation.comparison import compare
from ascgpu.evaluation.results import read_results
from ascgpu.report.text import caveat


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.compare", description=__doc__)
    parser.add_argument("runs", type=Path, nargs=2, metavar="RUN", help="a run's folder")
    parser.add_argument("--test-set", action="store_true", help="compare on the data.test set")
    args = parser.parse_args()
    found = compare(args.runs[0], args.runs[1], args.test_set)
    for letter, run in zip("AB", args.runs, strict=True):
        results = read_results(run)
        accuracy = (results["test"] if args.test_set else results)["accuracy"]
        print(f"{letter}: {accuracy:.1f}%  {run}{caveat(results)}")
    low, high = found.interval
    print(
        f"B - A: {found.difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f}), "
        f"paired p = {found.p_value:.4f}\n"
        f"Of {found.clips} clips in {found.groups} groups, only A is right on {found.only_first} "
        f"and only B on {found.only_second}.\n"
        + (
            "Chance is an unlikely explanation."
            if found.p_value < 0.05
            else "This could be chance."
        )
    )


if __name__ == "__main__":
    guarded(main)
