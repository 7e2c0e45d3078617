"""The settings of the two commands that Hydra configures, as types."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.core.settings import INSTANCE, Seed, Settings, Text, checked, described
from ascgpu.data.layouts import Layout
from ascgpu.data.settings import InputSettings
from ascgpu.features.base import AnyFeature
from ascgpu.runtime.options import DeviceName, Runtime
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


@dataclass(frozen=True, kw_only=True)
class ExtractJob(Job):
    input: Text  # a file or a folder
    features: AnyFeature
    data: Annotated[InputSettings, INSTANCE]
    device: DeviceName = Runtime.device


AnyJob = TypeVar("AnyJob", bound=Job)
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


def job_of(kind: type[AnyJob], config: dict[str, Any]) -> AnyJob:
    """From a composed config. It imports the plugins, and checks every setting."""
    _require_configs(config, "")
    kinds.import_plugins(checked("plugins", config["plugins"], tuple[Text, ...]))
    # The choices that a system refers to come first, so that a mistake is named as it was typed.
    order = sorted(config, key=lambda key: key not in ("features", "clusters"))
    fields = {key: kinds.build(config[key], path=f"{key}.") for key in order}
    if kind is TrainJob:
        fields = {key: part for key, part in fields.items() if key not in ("features", "clusters")}
    else:
        fields["data"] = kinds.make(InputSettings, fields["data"], "data", "data.")
    return kinds.make(kind, fields, "The command")
