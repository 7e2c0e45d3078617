"""Checking a composed config before torch is imported."""

from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ascgpu.core.errors import UserError
from ascgpu.core.kinds import BUILT_IN
from ascgpu.core.settings import check

_AUDIO_ONLY = "data.rate", "features.window", "features.hop", "features.bands", "features.floor"


def _check_values(tree: dict[str, Any], prefix: str) -> None:
    if isinstance(tree.get("kind"), str) and tree["kind"] not in BUILT_IN:
        return  # a plugin's settings are its own
    for key, value in tree.items():
        check("path" if (prefix, key) == ("", "input") else key, value, prefix)
        if key in ("branches", "views") and isinstance(value, dict):
            for name, branch in value.items():
                _check_values(branch if isinstance(branch, dict) else {}, f"{prefix}{key}.{name}.")
        elif isinstance(value, dict) and key != "groups":
            _check_values(value, f"{prefix}{key}.")
        elif key in ("data", "features", "system", "inner", "clusters") and value is not None:
            group = ("system" if key == "inner" else key) + (f"@{prefix}{key}" if prefix else "")
            raise UserError(f"{prefix}{key}={value} names no config. Write {group}={value}.")


def _may_add(cfg: DictConfig, key: str) -> bool:
    """A config group, an entry of a mapping that users fill, or a plugin's own setting."""
    if "@" in key or key in HydraConfig.get().runtime.choices:
        return True
    parent = OmegaConf.select(cfg, key.rpartition(".")[0], default=None)
    plugin = isinstance(parent, DictConfig) and "kind" in parent and parent.kind not in BUILT_IN
    return plugin or bool({"branches", "views", "groups"} & {*key.split(".")})


def _check_used(cfg: DictConfig, overrides: list[str]) -> None:
    """A setting that would change nothing is a mistake."""
    system = str(OmegaConf.to_container(cfg.system)) if "system" in cfg else "${features}"
    if "clusters" in cfg and "oc.select:clusters" not in system:
        raise UserError(f"system={cfg.system.kind} ignores clusters: they are for system=gmm.")
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        about_features = key.partition(".")[0] == "features"
        if override.startswith("+") and not override.startswith("++") and not _may_add(cfg, key):
            raise UserError(f"{key} would be ignored: the chosen configs have no such setting.")
        if about_features and "${features}" not in system:
            raise UserError(f"system={cfg.system.kind} ignores {key}: it names its own features.")
        if ".branches." in key and key.endswith(".channel"):
            raise UserError(f"{key} is ignored: a fusion's channels are in system.channels.")
        unused = {
            "audio": key == "data.frame_rate",
            "logmel": key in _AUDIO_ONLY,
            "features": key in _AUDIO_ONLY or (about_features and override != "features=mfcc"),
        }
        if unused[cfg.data.input]:
            raise UserError(f"{key} is ignored with data.input={cfg.data.input}. Leave it out.")


def resolved(cfg: DictConfig) -> dict[str, Any]:
    """The job's settings as plain values."""
    for key in ("data.path", "input", "output_dir", "clusters.counts"):
        parent, _, name = key.rpartition(".")
        node = OmegaConf.select(cfg, parent) if parent else cfg
        if isinstance(node, DictConfig) and name in node and node[name] is None:
            example = """'clusters.counts=[["park",3]]'""" if name == "counts" else f"{key}=PATH"
            raise UserError(f"{key} is needed, as in {example}.")
    config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
    _check_values(config, "")
    _check_used(cfg, list(HydraConfig.get().overrides.task))
    return config
