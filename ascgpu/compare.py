"""Say whether two runs on the same clips really differ in accuracy."""

import argparse
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.evaluation.comparison import compare
from ascgpu.evaluation.results import Results
from ascgpu.report.text import caveat, cell_text, unshared


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.compare", description=__doc__)
    parser.add_argument("runs", type=Path, nargs=2, metavar="RUN", help="a run's folder")
    parser.add_argument("--test-set", action="store_true", help="compare on the data.test set")
    args = parser.parse_args()
    runs = [Results.load(run) for run in args.runs]
    paired = compare(runs[0], runs[1], args.test_set)
    for letter, run, results in zip("AB", args.runs, runs, strict=True):
        scores = results.test if args.test_set and results.test else results
        print(
            cell_text(f"{letter}: {scores.accuracy:.1f}%  {run}{unshared(scores)}{caveat(results)}")
        )
    low, high = paired.interval
    is_real = paired.p_value < 0.05
    print(
        f"B - A: {paired.difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f}), "
        f"paired p = {paired.p_value:.4f}\n"
        f"Of {paired.clips} clips in {paired.groups} groups, only A is right on "
        f"{paired.only_first} and only B on {paired.only_second}.\n"
        + ("Chance is an unlikely explanation." if is_real else "This could be chance.")
    )


if __name__ == "__main__":
    guarded(main)
