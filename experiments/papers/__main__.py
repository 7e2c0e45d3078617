"""Make tables and figures on any data, with the published figures beside ours."""

import argparse
from pathlib import Path

from ascgpu.cli.guard import guarded
from experiments.papers import comparison, report, thesis
from experiments.papers.study import Study

ITEMS = thesis.ITEMS | report.ITEMS | comparison.ITEMS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.papers", description=__doc__)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="ITEM_OR_SETTING",
        help=f"items ({', '.join(ITEMS)}), and settings of ascgpu.train",
    )
    parser.add_argument("--output", type=Path, metavar="DIR", default=Path("outputs/papers"))
    args = parser.parse_intermixed_args()
    items, settings = (
        [word for word in args.words if ("=" in word) == own] for own in (False, True)
    )
    if not items or not set(items) <= ITEMS.keys():
        parser.error(f"choose items from: {', '.join(ITEMS)}")
    for item in items:
        study = Study(settings, args.output)
        ITEMS[item](study, item)


if __name__ == "__main__":
    guarded(main)
