"""Starting Hydra: finding conf/, protecting paths from its grammar, and explaining its errors."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from ascgpu.cli.config import defaults, register_defaults, resolved
from ascgpu.core.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_OUTER_COMMA = re.compile(r",(?![^(\[{]*[)\]}])")  # one that is in no brackets


def is_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})


def _is_text(key: str, name: str, value: str) -> bool:
    """A setting's type says so. A plugin's, whose type is not known yet, is if Hydra rejects it."""
    if name in defaults()["texts"] or key == "hydra.sweep.dir":
        return True
    if key.startswith("+") and value[0] not in "[{":
        try:
            OverridesParser.create().parse_override(f"{key}={value}")
        except HydraException:
            return True
    return False


def _as_text(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] in "'\"" and value[-1] in "'\""
    return (
        value if is_quoted or value == "null" else QuotedString(value, Quote.single).with_quotes()
    )


def _as_texts(value: str) -> str:
    """A list in brackets, unless it is empty or has quotes of its own."""
    if not (match := re.fullmatch(r"\[([^'\"]+)\]", value)):
        return value
    return f"[{','.join(_as_text(entry.strip()) for entry in match[1].split(','))}]"


def quoted(argument: str, sweep: bool = False) -> str:
    """Hydra rejects `rec (1)` and reads 2024_05 as a number, unless they are in quotes."""
    if argument.startswith("+system.views."):  # with one sign, Hydra refuses a known setting
        argument = f"+{argument}"
    key, _, value = argument.partition("=")
    name = key.lstrip("+").rpartition(".")[2]
    if not value or key.startswith("-") or (sweep and value.startswith("choice(")):
        return argument
    if name in defaults()["lists_of_texts"]:
        protect = _as_texts
    elif _is_text(key, name, value):
        protect = _as_text
    else:
        return argument
    # In a sweep, commas part the values: but not in its own folders, a regex or an existing path.
    is_one = "." not in key or key.startswith("hydra.") or "(?" in value or value[0] in "'\""
    is_one = is_one or not sweep or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    return f"{key}=" + ",".join(map(protect, [value] if is_one else _OUTER_COMMA.split(value)))


def _advice(error: Exception, arguments: list[str]) -> str:
    message = str(error).strip()
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the setting {error.override}. Write key=value, and put text in quotes "
            """inside quotes, as in 'system.groups={a:["my class"]}'."""
        )
    if isinstance(error, MissingConfigException) and error.options:
        return f"There is no {error.missing_cfg_file}. Choose from: {', '.join(error.options)}."
    if isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
        keys = [argument.partition("=")[0] for argument in arguments]
        absent = str(cause.full_key)  # the key as far as its first part that is missing
        key = next((key for key in keys if f"{key}.".startswith(f"{absent}.")), absent)
        if key == "data.path":
            return "data.path needs a layout too, such as data=folder, data=table or data=dcase."
        if key.startswith("clusters."):
            return (
                f"{key} needs a cluster rule that has it: +clusters=fixed has k, "
                "+clusters=manual has counts, +clusters=auto_ch and auto_db have k_min and k_max."
            )
        return (
            f"The chosen data, features and system have no setting {key}. "
            "Choose others, such as system=gmm, or add --help to list the settings of these."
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


def _own_configs_first(arguments: list[str]) -> list[str]:
    """Hydra looks in `--config-dir` last, where a new config of ours would hide a user's."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    given, others = parser.parse_known_args(arguments)
    if not (given.config_dir and given.config_dir.is_dir()):
        return arguments
    return [*others, f"--config-path={given.config_dir.resolve()}", f"--config-dir={CONF}"]


def start(
    name: str, job: Callable[[DictConfig], Any], arguments: list[str], extra: list[str]
) -> None:
    """Run `job` on conf/`name`.yaml with these arguments and extra settings, once or as a sweep."""
    register_defaults()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints a traceback itself, and exits
    # One of Hydra 1.3's help texts is no string, which argparse's check of them refuses.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    # argparse stops collecting settings at an option, so the settings must stand together.
    settings = [a for a in arguments if not a.startswith("-") and ("=" in a or a.startswith("~"))]
    arguments = [*extra, *settings, *(a for a in arguments if a not in settings)]
    sys.argv[1:] = _own_configs_first([quoted(a, is_sweep(arguments)) for a in arguments])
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
