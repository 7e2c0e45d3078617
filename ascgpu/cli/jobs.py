"""The settings of the two commands that Hydra configures, as types.

Run as a program, this writes their defaults to the file from which `--help` reads them.
"""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import ascgpu
from ascgpu.cli.config import DEFAULTS
from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.core.plain import build, describe
from ascgpu.core.settings import INSTANCE, Seed, Settings, Text, checked, defaults, described
from ascgpu.data.corpus import InputSettings
from ascgpu.data.readers.layouts import Layout
from ascgpu.evaluation.results import Results
from ascgpu.features.base import AnyFeature
from ascgpu.runtime.options import DeviceName, Runtime
from ascgpu.runtime.store import Store
from ascgpu.systems.base import AnySystem


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    output_dir: Text
    overwrite: bool = False
    plugins: tuple[Text, ...] = ()  # modules that register your own features and systems


@dataclass(frozen=True, kw_only=True)
class TrainJob(Job, Runtime):
    data: Annotated[Layout, INSTANCE, described("a layout, such as folder")]
    system: AnySystem
    seed: Seed = 0
    final: bool = True  # after cross-validation, train on everything and save the model

    def run(self, folder: Path, shares_gpus: bool = False) -> Results:
        data = self.data.read(Store.at(self.cache_dir))
        names = "seed", "final", "overwrite", *(field.name for field in fields(Runtime))
        options = {name: getattr(self, name) for name in names}
        return ascgpu.train_into(folder, data, self.system, shares_gpus=shares_gpus, **options)


@dataclass(frozen=True, kw_only=True)
class ExtractJob(Job):
    input: Text  # a file or a folder
    features: AnyFeature
    data: Annotated[InputSettings, INSTANCE]
    device: DeviceName = Runtime.device


_GROUPS = {"data": "data", "features": "features", "system": "system", "inner": "system"}


def _require_configs(tree: dict[str, Any], path: str) -> None:
    """`system.inner=svm` sets a text where a config should have been chosen."""
    for key, value in tree.items():
        if isinstance(value, dict) and key != "groups":
            if value.get("kind", "gmm") in kinds.BUILT_IN:  # a plugin's settings are its own
                _require_configs(value, f"{path}{key}.")
        elif isinstance(value, str) and key in (*_GROUPS, "clusters"):
            group = _GROUPS.get(key, key) + (f"@{path}{key}" if path else "")
            raise UserError(f"{path}{key}={value} names no config. Write {group}={value}.")


def job_of[AnyJob: Job](kind: type[AnyJob], config: dict[str, Any]) -> AnyJob:
    """From a composed config. It imports the plugins, and checks every setting."""
    _require_configs(config, "")
    kinds.import_plugins(checked("plugins", config["plugins"], tuple[Text, ...]))
    # The choices that a system refers to come first, so that a mistake is named as it was typed.
    order = sorted(config, key=lambda key: key not in ("features", "clusters"))
    values = {key: build(config[key], path=f"{key}.") for key in order}
    if kind is TrainJob:
        values = {key: part for key, part in values.items() if key not in ("features", "clusters")}
    else:
        values["data"] = kinds.make(InputSettings, values["data"], "data", "data.")
    return kinds.make(kind, values, "The command")


def _node(kind: type) -> dict[str, Any]:
    """Every setting of a class with its default, or with null if it has none."""
    usual = defaults(kind)
    return {f.name: describe(usual.get(f.name)) for f in fields(kind) if f.name not in _GROUPS}


def described_defaults() -> str:
    """As JSON: each config's node, and the names of the settings that are text or lists of it."""
    classes = {name: kinds.find(name) for name in kinds.SETTINGS}
    nodes = {name: {"kind": name, **_node(kind)} for name, kind in classes.items()}
    nodes["train"] = _node(TrainJob)
    nodes["extract"] = _node(ExtractJob) | {"data": _node(InputSettings)}
    hints = [
        pair
        for kind in (TrainJob, ExtractJob, *classes.values())
        for pair in get_type_hints(kind, include_extras=True).items()
    ]
    texts = sorted({name for name, hint in hints if hint in (str, Text, Text | None)})
    lists = sorted({name for name, hint in hints if hint == tuple[Text, ...]})
    return json.dumps({"nodes": nodes, "texts": texts, "lists_of_texts": lists}, indent=1) + "\n"


if __name__ == "__main__":
    DEFAULTS.write_text(described_defaults(), encoding="utf-8")
