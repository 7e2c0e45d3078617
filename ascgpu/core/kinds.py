"""The table of everything that a config or a model file may name, and their plain form.

A file names a kind; only this table, and explicit calls of `register`, say what code that is.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar

from ascgpu.core.errors import UserError

Class = TypeVar("Class", bound=type)

# What a config may choose. These modules do not import torch.
SETTINGS = {
    "demo": "data.layouts.Demo",
    "folder": "data.layouts.Folder",
    "spans": "data.layouts.Spans",
    "table": "data.layouts.Table",
    "dcase": "data.layouts.Dcase",
    "esc50": "data.layouts.Esc50",
    "urbansound8k": "data.layouts.UrbanSound8k",
    "lists": "data.layouts.Lists",
    "mfcc": "features.mfcc.Mfcc",
    "mfcc_dcase2016": "features.mfcc.MfccDcase2016",
    "logmel": "features.logmel.LogMel",
    "nobtc": "features.nobtc.Nobtc",
    "scfc": "features.scfc.Scfc",
    "cqcc": "features.cqcc.Cqcc",
    "short_term": "features.short_term.ShortTerm",
    "pretrained": "features.pretrained.Pretrained",
    "field_logmel": "features.augmentation.FieldLogMel",
    "changes": "features.views.Changes",
    "pooled": "features.base.Pooled",
    "percentiles": "features.views.Percentiles",
    "covariance": "features.views.Covariance",
    "modulation": "features.views.Modulation",
    "patterns": "features.views.Patterns",
    "supervector": "systems.background.Supervector",
    "fisher": "systems.background.Fisher",
    "ivector": "systems.background.IVector",
    "fixed_clusters": "systems.subclasses.Fixed",
    "manual_clusters": "systems.subclasses.Manual",
    "auto_clusters": "systems.subclasses.Auto",
    "gmm": "systems.gmm.Gmm",
    "svm": "systems.svm.Svm",
    "fusion": "systems.fusion.Fusion",
    "hierarchy": "systems.hierarchy.Hierarchy",
    "mlp": "systems.mlp.Mlp",
    "ensemble": "systems.ensemble.Ensemble",
}
BUILT_IN = SETTINGS | {
    "source": "audio.source.Source",
    "duration": "features.inputs.Duration",
    "copies": "features.augmentation.Copies",
    "tiles": "features.inputs.Tiles",
    "fingerprint": "features.views.Fingerprint",
    "kernel_ridge": "solvers.ridge.KernelRidge",
    "mixtures": "solvers.gmm.Mixtures",
    "machines": "solvers.svm.Machines",
    "scaling": "systems.models.scaling.Scaling",
    "some_classes": "systems.models.fitting.SomeClasses",
    "only_class": "systems.models.fitting.OnlyClass",
    "tiled_model": "systems.models.tiled.TiledModel",
    "gmm_model": "systems.models.gmm.GmmModel",
    "svm_model": "systems.models.svm.SvmModel",
    "fusion_model": "systems.models.fusion.FusionModel",
    "hierarchy_model": "systems.models.hierarchy.HierarchyModel",
    "mlp_model": "systems.models.mlp.MlpModel",
    "embedding": "systems.models.background.Embedding",
    "ensemble_model": "systems.models.separate_views.SeparateViews",
    "blend_model": "systems.models.ensemble.BlendModel",
    "joined_views": "systems.models.ensemble.JoinedViews",
    "reduction": "systems.models.ensemble.Reduction",
    "joined_ridge": "solvers.joined.JoinedRidge",
    "joining": "solvers.joined.Joining",
    "recognition": "systems.models.recognition.Recognition",
    "calibration": "systems.models.calibration.Calibration",
    "familiarity": "systems.models.familiarity.Familiarity",
    "training_set": "evaluation.overlap.TrainingSet",
    "classifier": "classifier.Classifier",
}
_NAMES = {f"ascgpu.{place}": name for name, place in BUILT_IN.items()}
_registered: dict[str, type] = {}


def _place(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def register(name: str) -> Callable[[Class], Class]:
    """Let configs and model files use a dataclass (a feature, system or model) as `kind: name`."""

    def add(kind: Class) -> Class:
        if name in BUILT_IN or _place(_registered.get(name, kind)) != _place(kind):
            raise UserError(f"The kind {name!r} is taken: register {kind.__name__} as another.")
        if not dataclasses.is_dataclass(kind):
            raise UserError(f"{kind.__name__} must be a dataclass: put @register above @dataclass.")
        _registered[name] = kind
        return kind

    return add


def import_plugins(modules: list[str]) -> None:
    """Import the modules that the user named, so that their `register` calls run."""
    for module in modules:
        try:
            import_module(module)
        except (ImportError, TypeError) as error:
            raise UserError(
                f"Cannot import the plugin {module!r} ({error}). Give a module's name, "
                "without .py, from the current folder or PYTHONPATH."
            ) from error


def plugin_modules() -> set[str]:
    return {kind.__module__ for kind in _registered.values()}


def _classes_in(value: Any) -> Iterator[type]:
    if dataclasses.is_dataclass(value):
        yield type(value)
        value = vars(value)
    if isinstance(value, dict | tuple | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _classes_in(part)


def plugin_files(settings: Any) -> list[str] | None:
    """The users' source files behind these settings, on which cached work depends.

    None if a class has no file, as in a notebook: a change to it could then not be noticed.
    """
    modules = {base.__module__ for kind in _classes_in(settings) for base in kind.__mro__}
    users = [name for name in modules if name.partition(".")[0] not in ("ascgpu", "builtins")]
    paths = [getattr(sys.modules.get(name), "__file__", None) or "" for name in users]
    return sorted(paths) if all(path.endswith(".py") for path in paths) else None


def find(name: str) -> type:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].rpartition(".")
        return getattr(import_module(f"ascgpu.{module}"), attribute)
    if name not in _registered:
        raise UserError(
            f"Unknown kind {name!r}. If a plugin of yours registers it, name that module: "
            "plugins=[module] to train, --plugin module to predict."
        )
    return _registered[name]


def name_of(kind: type) -> str | None:
    registered = (name for name, known in _registered.items() if known is kind)
    return next(registered, None) or _NAMES.get(_place(kind))


def make(kind: type, fields: dict[str, Any], name: str, path: str = "") -> Any:
    """`kind(**fields)`, with mistakes explained. `path` is where a config has these settings."""
    from ascgpu.core.settings import BadSetting

    known = inspect.signature(kind).parameters
    if unknown := sorted(fields.keys() - known.keys()):
        raise UserError(f"{name} has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    if missing := [n for n, p in known.items() if p.default is p.empty and n not in fields]:
        raise UserError(f"{name} needs the setting {missing[0]!r}.")
    try:
        return kind(**fields)
    except BadSetting as error:
        raise UserError(f"{path}{error}") from None


def build(tree: Any, leaf: Callable[[dict[str, Any]], Any] | None = None, path: str = "") -> Any:
    """Turn the plain form back into objects. Lists become tuples.

    `leaf` gives the object for a dictionary that `describe`'s leaf wrote, and None for any other.
    """
    if isinstance(tree, list):
        return tuple(build(item, leaf, path) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if leaf and (special := leaf(tree)) is not None:
        return special
    fields = {key: build(value, leaf, f"{path}{key}.") for key, value in tree.items()}
    if not isinstance(tree.get("kind"), str):
        return fields
    return make(find(fields.pop("kind")), fields, tree["kind"], path)


def describe(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """The plain form of an object, fit for JSON.

    `leaf` describes what has no plain form, such as a tensor, so that `build` can restore it.
    Without `leaf` the result only identifies the object, as a key or in a report.
    """
    if dataclasses.is_dataclass(value):
        kind = type(value)
        if leaf and not name_of(kind):
            raise UserError(f'To be saved, {kind.__name__} needs @ascgpu.register("a_name").')
        saved = [field.name for field in dataclasses.fields(value) if field.compare]
        fields = {name: describe(getattr(value, name), leaf) for name in saved}
        return {"kind": name_of(kind) or kind.__qualname__, **fields}
    if isinstance(value, list | tuple):
        return [describe(item, leaf) for item in value]
    if isinstance(value, dict):
        return {key: describe(item, leaf) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if leaf:
        return leaf(value)
    from ascgpu.core.tensors import identity

    return identity(value)
