"""Make tables and figures on any data, with the published figures beside ours."""

import argparse
import re
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.cli.hydra_app import composed
from ascgpu.cli.jobs import TrainJob, job_of
from experiments.papers import comparison, report, thesis
from experiments.papers.study import Study

ITEMS = thesis.ITEMS | report.ITEMS | comparison.ITEMS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.papers", description=__doc__)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="ITEM_OR_SETTING",
        help=f"items ({', '.join(ITEMS)}), and ascgpu.train's settings of the data and runtime",
    )
    parser.add_argument("--output", type=Path, metavar="DIR", default=Path("outputs/papers"))
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="for the item systems")
    args = parser.parse_intermixed_args()
    items = [word for word in args.words if "=" not in word]
    settings = [word for word in args.words if "=" in word]
    if not items or not set(items) <= ITEMS.keys():
        parser.error(f"choose items from: {', '.join(ITEMS)}")
    for setting in settings:
        if re.match(r"\W*(system(?!\.groups)|features|clusters|experiment)", setting):
            parser.error(f"each item chooses its own systems: leave out {setting}")
    config = composed("train", ["system=hierarchy", f"output_dir={args.output}", *settings])
    job = job_of(TrainJob, config)
    seeds = [job.seed + step for step in range(max(1, args.seeds))]
    for item in items:
        ITEMS[item](Study(job, config["system"]["groups"], args.output, seeds), item)


if __name__ == "__main__":
    guarded(main)
