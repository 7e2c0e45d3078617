"""The table of everything that a config or a model file may name, and their plain form.

A file names a kind; only this table, and explicit calls of `register`, say what code that is.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from ascgpu.core.errors import UserError
from ascgpu.core.settings import check

Class = TypeVar("Class", bound=type)

BUILT_IN = {
    "source": "data.source.Source",
    "mfcc": "features.mfcc.Mfcc",
    "mfcc_dcase2016": "features.mfcc.MfccDcase2016",
    "logmel": "features.logmel.LogMel",
    "nobtc": "features.nobtc.Nobtc",
    "scfc": "features.scfc.Scfc",
    "cqcc": "features.cqcc.Cqcc",
    "short_term": "features.short_term.ShortTerm",
    "pooled": "features.base.Pooled",
    "percentiles": "features.views.Percentiles",
    "covariance": "features.views.Covariance",
    "modulation": "features.views.Modulation",
    "patterns": "features.views.Patterns",
    "kernel_ridge": "solvers.ridge.KernelRidge",
    "mixtures": "solvers.gmm.Mixtures",
    "machines": "solvers.svm.Machines",
    "scaling": "systems.scaling.Scaling",
    "some_classes": "systems.base.SomeClasses",
    "only_class": "systems.base.OnlyClass",
    "fixed_clusters": "systems.subclasses.Fixed",
    "manual_clusters": "systems.subclasses.Manual",
    "auto_clusters": "systems.subclasses.Auto",
    "gmm": "systems.gmm.Gmm",
    "gmm_model": "systems.gmm.GmmModel",
    "svm": "systems.svm.Svm",
    "svm_model": "systems.svm.SvmModel",
    "fusion": "systems.fusion.Fusion",
    "fusion_model": "systems.fusion.FusionModel",
    "hierarchy": "systems.hierarchy.Hierarchy",
    "hierarchy_model": "systems.hierarchy.HierarchyModel",
    "mlp": "systems.mlp.Mlp",
    "mlp_model": "systems.mlp.MlpModel",
    "supervector": "systems.background.Supervector",
    "fisher": "systems.background.Fisher",
    "ivector": "systems.background.IVector",
    "embedding": "systems.background.Embedding",
    "ensemble": "systems.ensemble.Ensemble",
    "ensemble_model": "systems.ensemble.EnsembleModel",
    "calibration": "systems.calibration.Calibration",
    "familiarity": "systems.familiarity.Familiarity",
    "classifier": "classifier.Classifier",
}
_NAMES = {f"ascgpu.{place}": name for name, place in BUILT_IN.items()}
_registered: dict[str, type] = {}


class Checked:
    """A dataclass whose fields are settings, held to the same rules as on the command line."""

    def __post_init__(self) -> None:
        if _place(type(self)) in _NAMES:  # others' fields may mean other things
            for name, value in vars(self).items():
                check(name, value)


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


def plugin_files() -> list[str]:
    """The source of all that has been registered, on which cached work depends."""
    modules = {sys.modules[kind.__module__] for kind in _registered.values()}
    return sorted(filter(None, (getattr(module, "__file__", None) for module in modules)))


def _find(name: str) -> type:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].rpartition(".")
        return getattr(import_module(f"ascgpu.{module}"), attribute)
    if name not in _registered:
        raise UserError(
            f"Unknown kind {name!r}. If a plugin of yours registers it, name that module: "
            "plugins=[module] to train, --plugin module to predict."
        )
    return _registered[name]


def _name(kind: type) -> str:
    for name, known in _registered.items():
        if known is kind:
            return name
    if _place(kind) not in _NAMES:
        raise UserError(f'{kind.__name__} needs @ascgpu.register("a_name") above it.')
    return _NAMES[_place(kind)]


def build(tree: Any, tensors: dict[str, Any] | None = None) -> Any:
    """Turn the plain form back into objects. Lists become tuples."""
    if isinstance(tree, list):
        return tuple(build(item, tensors) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if tensors is not None and isinstance(tree.get("tensor"), str):
        return tensors[tree["tensor"]]
    fields = {key: build(value, tensors) for key, value in tree.items()}
    if not isinstance(tree.get("kind"), str):
        return fields
    kind = _find(fields.pop("kind"))
    known = inspect.signature(kind).parameters
    if unknown := sorted(fields.keys() - known.keys()):
        raise UserError(
            f"{tree['kind']} has no setting {unknown[0]!r}. It has: {', '.join(known)}."
        )
    if missing := [n for n, p in known.items() if p.default is p.empty and n not in fields]:
        raise UserError(f"{tree['kind']} needs the setting {missing[0]!r}.")
    return kind(**fields)


def describe(value: Any, tensors: dict[str, Any] | None = None) -> Any:
    """The plain form of an object, fit for JSON. Its tensors are put into `tensors`."""
    if dataclasses.is_dataclass(value):
        saved = [field.name for field in dataclasses.fields(value) if field.compare]
        fields = {name: describe(getattr(value, name), tensors) for name in saved}
        return {"kind": _name(type(value)), **fields}
    if isinstance(value, list | tuple):
        return [describe(item, tensors) for item in value]
    if isinstance(value, dict):
        return {key: describe(item, tensors) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if tensors is None or not hasattr(value, "is_cuda"):
        raise UserError(f"Cannot save a {type(value).__name__}: use tensors, numbers and text.")
    tensors[str(len(tensors))] = value
    return {"tensor": str(len(tensors) - 1)}
