"""Cross-validate a system on labelled recordings and train a model. See `--help`."""

import sys
import uuid
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.cli.hydra_app import is_sweep, start
from ascgpu.cli.training import job
from ascgpu.core.errors import UserError
from ascgpu.report.summary import summarize


def main() -> None:
    arguments = sys.argv[1:]
    given = [a.partition("=")[2].strip("'\"") for a in arguments if a.startswith("output_dir=")]
    defaults = []
    if not given:  # chosen here, so that all jobs of a sweep agree on it
        given = [f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}"]
        defaults = [f"output_dir={given[0]}"]
    out = Path(given[-1]).expanduser()
    if not is_sweep(arguments):
        return start("train", job, arguments, defaults)
    try:
        start("train", job, arguments, [*defaults, f"hydra.sweep.dir={out}"])
    finally:
        with suppress(UserError):  # no job has finished, and each has said why
            print(f"\n{summarize([out], out)}\nResults are in {out}")


if __name__ == "__main__":
    guarded(main)
