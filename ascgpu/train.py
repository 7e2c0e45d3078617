"""Cross-validate a system on labelled recordings and train a model. See `--help`."""

import sys
from contextlib import suppress
from pathlib import Path
from shutil import which

from ascgpu.cli import worker
from ascgpu.cli.guard import guarded, new_output_dir
from ascgpu.cli.hydra_app import is_sweep, start
from ascgpu.cli.training import NOT_ALL, job
from ascgpu.core.errors import UserError
from ascgpu.report.summary import summarize


def main() -> None:
    arguments = sys.argv[1:]
    given = [a.partition("=")[2].strip("'\"") for a in arguments if a.startswith("output_dir=")]
    defaults = []
    if not given:  # chosen here, so that all jobs of a sweep agree on it
        given = [str(new_output_dir())]
        defaults = [f"output_dir={given[0]}"]
    out = Path(given[-1]).expanduser()
    if not is_sweep(arguments):
        return start("train", job, arguments, defaults)
    launcher = "".join(a.partition("=")[2] for a in arguments if a.startswith("hydra/launcher="))
    if missing := [name for name in ("sbatch", "srun") if "slurm" in launcher and not which(name)]:
        raise UserError(
            f"Slurm's {missing[0]} is not on the PATH. Start this on a cluster's login node, or "
            "use hydra/launcher=joblib."
        )
    try:
        start("train", job, arguments, [*defaults, f"hydra.sweep.dir={out}"])
    except Exception as error:
        # A launcher's own error says that it has lost a job, whose folder has an error.txt.
        if not type(error).__module__.startswith(("joblib", "submitit")):
            raise
        raise UserError(f"{str(error).strip().splitlines()[0]}\n{NOT_ALL}") from error
    finally:
        worker.stop()
        with suppress(UserError):  # no job has finished, and each has said why
            print(f"\n{summarize([out], out)}\nResults are in {out}")


if __name__ == "__main__":
    guarded(main)
