"""Starting Hydra: finding conf/, protecting paths from its grammar, and explaining its errors."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ascgpu.cli.config import NEEDS_GMM, register_defaults, resolved
from ascgpu.core.errors import UserError
from ascgpu.core.settings import defaults
from ascgpu.systems.gmm import Gmm

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_TEXT = re.compile(
    r"(input|output_dir|cache_dir|hydra\.sweep\.dir|data\.(?:path|root|test|pattern|\w+_column))=(.+)",
    re.S,
)
_SWEEPABLE = "data.path", "data.test"


def is_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})


def quoted(argument: str, sweep: bool = False) -> str:
    """Hydra rejects `rec (1)` and reads 2024_05 as a number, unless they are in quotes."""
    if argument.startswith("+system.views."):  # with one sign, Hydra refuses a known setting
        return f"+{argument}"
    match = _TEXT.fullmatch(argument)
    if not match or match[2] == "null" or (match[2][0] in "'\"" and match[2][-1] in "'\""):
        return argument
    key, value = match.groups()
    several = sweep and key in _SWEEPABLE and not Path(value).expanduser().exists()
    parts = value.split(",") if several else [value]
    return f"{key}=" + ",".join(QuotedString(part, Quote.single).with_quotes() for part in parts)


def _advice(error: Exception, arguments: list[str]) -> str:
    message = str(error).strip()
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the setting {error.override}. Write key=value, and put text in quotes "
            """inside quotes, as in 'system.groups={a:["my class"]}'."""
        )
    if isinstance(error, MissingConfigException) and error.options:
        return f"There is no {error.missing_cfg_file}. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '(.+?)'", message):
        if unknown[1] in ("clusters", "experiment"):
            return f"{unknown[1]}= needs a plus sign in front: +{unknown[1]}=..."
        if unknown[1] == "data.path":
            return "data.path needs a layout too, such as data=folder, data=table or data=dcase."
        if unknown[1].startswith("clusters."):
            return (
                f"{unknown[1]} needs a cluster rule that has it: +clusters=fixed has k, "
                "+clusters=manual has counts, +clusters=auto_ch and auto_db have k_min and k_max."
            )
        chosen = any(re.match(r"\+?(system|clusters|experiment)=", given) for given in arguments)
        if not chosen and unknown[1].removeprefix("system.").partition(".")[0] in defaults(Gmm):
            return f"{unknown[1]} is a setting of the GMM. {NEEDS_GMM}."
        return (
            f"The chosen data, features and system have no setting {unknown[1]}. "
            "Add --help to the same choices to list their settings."
        )
    if message.startswith("Ambiguous value"):
        return f"{message.splitlines()[0]}: add -m to sweep over values, or brackets for a list."
    return message.split("\nConfig search path")[0].split("\n    full_key")[0].strip()


def settings_of(cfg: DictConfig) -> dict[str, Any]:
    """Those of the job that Hydra is running."""
    running = HydraConfig.get()
    return resolved(cfg, list(running.overrides.task), set(running.runtime.choices))


def composed(name: str, arguments: list[str]) -> dict[str, Any]:
    """The settings that these arguments give on conf/`name`.yaml, without running anything."""
    register_defaults()
    overrides = [*map(quoted, arguments)]
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            cfg = hydra.compose(name, overrides)
        return resolved(cfg, overrides, {"clusters", "experiment"})
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_advice(error, arguments)) from error


def start(
    name: str, job: Callable[[DictConfig], Any], arguments: list[str], extra: list[str]
) -> None:
    """Run `job` on conf/`name`.yaml with these arguments and extra settings, once or as a sweep."""
    register_defaults()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints a traceback itself, and exits
    # argparse stops collecting settings at an option, so the settings must stand together.
    settings = [a for a in arguments if not a.startswith("-") and ("=" in a or a.startswith("~"))]
    arguments = [*extra, *settings, *(a for a in arguments if a not in settings)]
    sys.argv[1:] = [quoted(argument, is_sweep(arguments)) for argument in arguments]
    failures: list[Exception] = []

    def alone(cfg: DictConfig) -> None:
        try:
            job(cfg)
        except Exception as error:  # raised through Hydra, it would gain a line of every argument
            failures.append(error)

    try:
        hydra.main(str(CONF), name, version_base="1.3")(job if is_sweep(arguments) else alone)()
        for failure in failures:
            raise failure
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_advice(error, arguments)) from error
