"""Hydra's configs: their defaults come from Python, and a setting that does nothing is an error."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import DictConfig, OmegaConf

from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.core.settings import checked

# Written by `make defaults`, so that `--help` need not import the classes, and torch with them.
DEFAULTS = Path(__file__).with_name("defaults.json")
_AUDIO_ONLY = "features.window", "features.hop", "features.bands", "features.floor"


@cache
def defaults() -> dict[str, Any]:
    return json.loads(DEFAULTS.read_bytes())


class _Shared(ConfigNode):
    """Hydra copies its whole store for each look-up, which would take seconds for `--help`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Hydra never changes one: it loads a copy of the node within


@cache
def register_defaults() -> None:
    """As the group `defaults`, from which the files in conf/ start."""
    store = ConfigStore.instance()
    for name, node in defaults()["nodes"].items():
        store.store(name, node, "defaults")
    store.repo["defaults"] = {
        n: _Shared(**vars(node)) for n, node in store.repo["defaults"].items()
    }


def _may_add(cfg: DictConfig, key: str, groups: set[str]) -> bool:
    """A config group, an entry of a mapping that users fill, or a plugin's own setting."""
    if "@" in key or key in groups:
        return True
    parent = OmegaConf.select(cfg, key.rpartition(".")[0], default=None)
    plugin = (
        isinstance(parent, DictConfig) and "kind" in parent and parent.kind not in kinds.BUILT_IN
    )
    return plugin or bool({"branches", "views", "groups"} & {*key.split(".")})


def _of_kind(tree: Any, kind: str) -> Iterator[dict[str, Any]]:
    """The nodes of this kind, at any depth."""
    if isinstance(tree, dict):
        for part in tree.values():
            yield from _of_kind(part, kind)
        if tree.get("kind") == kind:
            yield tree


def _join_pretrained(config: dict[str, Any]) -> bool:
    """Give `features=pretrained` to each ensemble as one more view. Whether any took it."""
    chosen = [*_of_kind(config.get("features"), "pretrained")]
    takers = ("ensemble", "by_labels") if chosen else ()
    ensembles = [node for kind in takers for node in _of_kind(config.get("system"), kind)]
    for ensemble in ensembles:
        ensemble["pretrained"] = dict(chosen[0])
    return bool(ensembles)


def _download_if_asked(config: dict[str, Any]) -> None:
    for node in _of_kind(config, "pretrained"):
        if checked("features.download", node.pop("download", False), bool):
            from ascgpu.core.plain import build

            build(node, path="features.").downloaded()


def _require_used(cfg: DictConfig, overrides: list[str], groups: set[str], joined: bool) -> None:
    system = str(OmegaConf.to_container(cfg.system)) if "system" in cfg else "${features}"
    keys = [override.partition("=")[0].lstrip("+~") for override in overrides]
    name = OmegaConf.select(cfg, "system.kind", default="").replace("by_labels", "ensemble")
    if "clusters" in cfg and "oc.select:clusters" not in system:
        raise UserError(f"system={name} ignores clusters: they are for system=gmm.")
    for override, key in zip(overrides, keys, strict=True):
        about_features = key.partition(".")[0] == "features"
        if override.startswith("+") and not _may_add(cfg, key, groups) and override[1] != "+":
            raise UserError(f"{key} would be ignored: the chosen configs have no such setting.")
        if about_features and "${features}" not in system and not joined:
            raise UserError(
                f"system={name} ignores {key}: it names its own features. "
                "Choose a system that takes them, such as system=gmm."
            )
        is_unused = {
            "logmel": key in _AUDIO_ONLY,
            "features": about_features and override != "features=mfcc",
        }
        if is_unused.get(cfg.data.input):
            raise UserError(f"{key} is ignored with data.input={cfg.data.input}. Leave it out.")


def resolved(cfg: DictConfig, overrides: list[str], groups: set[str]) -> dict[str, Any]:
    """A job's settings as plain values. `groups` are the config groups that it has."""
    for key in ("data.path", "input", "output_dir", "clusters.counts"):
        parent, _, name = key.rpartition(".")
        node = OmegaConf.select(cfg, parent) if parent else cfg
        if isinstance(node, DictConfig) and name in node and node[name] in (None, []):
            example = """'clusters.counts=[["park",3]]'""" if name == "counts" else f"{key}=PATH"
            raise UserError(f"{key} is needed, as in {example}.")
    config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
    if all(isinstance(config.get(key, {}), dict) for key in ("data", "system")):
        _require_used(cfg, overrides, groups, _join_pretrained(config))
    _download_if_asked(config)
    return config
