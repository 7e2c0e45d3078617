"""A training job, alone or in a sweep. Launchers import it by this module's name."""

import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ascgpu.cli import worker
from ascgpu.cli.hydra_app import settings_of
from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.report.record import ERROR
from ascgpu.runtime.console import say
from ascgpu.runtime.options import Runtime
from ascgpu.runtime.store import digest

_NO_PART_OF_A_NAME = {"output_dir", "overwrite", *(field.name for field in fields(Runtime))}
_UNFINISHED = "This job has not finished. If it is not running, it was killed from outside."
NOT_ALL = "Not every job succeeded. The same command runs what is missing."


def job_name(overrides: list[str]) -> str:
    """A folder name that stays the same when the sweep is repeated, reordered or extended."""
    settings = sorted(
        o.lstrip("+") for o in overrides if o.partition("=")[0] not in _NO_PART_OF_A_NAME
    )
    unquoted = [setting.replace("'", "") for setting in settings]
    readable = [s for s in unquoted if re.fullmatch(r"[\w.@]+=[\w.-]+", s, re.ASCII)]
    return "-".join(filter(None, [",".join(readable)[:120], digest(settings)[:6]]))


def _sweep_job(cfg: DictConfig, folder: Path) -> None:
    # Written first, because a scheduler may kill every process of the job at once.
    files.write(folder / ERROR, _UNFINISHED + "\n")
    try:
        failure = worker.run(folder, settings_of(cfg))
    except UserError as error:
        failure = str(error)
    if failure is None:
        return (folder / ERROR).unlink(missing_ok=True)
    say(f"{folder.name} failed: {failure}")
    with suppress(OSError):
        files.write(folder / ERROR, failure + "\n")
    raise UserError(NOT_ALL)  # launchers run the other jobs to their end, and only then raise it


def job(cfg: DictConfig) -> None:
    out, hydra = Path(str(cfg.output_dir)).expanduser(), HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        return _sweep_job(cfg, out / job_name(list(hydra.overrides.task)))
    settings = settings_of(cfg)
    from ascgpu.cli.jobs import TrainJob, job_of  # which imports torch

    print(f"\n{job_of(TrainJob, settings).run(out)}\nResults are in {out}")
