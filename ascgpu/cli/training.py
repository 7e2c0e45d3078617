"""A training job, alone or in a sweep. Launchers import it by this module's name."""

import re
import traceback
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ascgpu.cli.config import resolved
from ascgpu.cli.guard import explain
from ascgpu.core import files, kinds
from ascgpu.core.errors import UserError
from ascgpu.evaluation.results import ERROR, OPERATIONAL
from ascgpu.report import text
from ascgpu.runtime.console import say
from ascgpu.runtime.store import digest


def job_name(overrides: list[str]) -> str:
    """A folder name that stays the same when the sweep is repeated, reordered or extended."""
    own = sorted(o.lstrip("+") for o in overrides if o.partition("=")[0] not in OPERATIONAL)
    readable = [o for o in own if re.fullmatch(r"[\w.@]+=[\w.-]+", o, re.ASCII)]
    return "-".join(filter(None, [",".join(readable)[:120], digest(own)[:6]]))


def _train(cfg: DictConfig, out: Path, in_sweep: bool) -> None:
    config = resolved(cfg)
    kinds.import_plugins(config["plugins"])
    from ascgpu.evaluation.run import run

    results = run(config, out, in_sweep)
    if in_sweep:
        say(f"{out.name}: {text.headlines(results)[0]}")
    else:
        print(f"\n{text.overview(results)}\nResults are in {out}")


def job(cfg: DictConfig) -> None:
    out, hydra = Path(str(cfg.output_dir)).expanduser(), HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        return _train(cfg, out, False)
    out /= job_name(list(hydra.overrides.task))
    try:
        _train(cfg, out, True)
        (out / ERROR).unlink(missing_ok=True)
    except Exception as error:
        # Launchers run the other jobs to their end, and only then raise this.
        message = explain(error) or traceback.format_exc()
        say(f"{out.name} failed: {message}")
        with suppress(OSError):
            files.write(out / ERROR, message + "\n")
        raise UserError("Not every job succeeded. The same command runs what is missing.") from None
