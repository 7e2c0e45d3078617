"""The table of everything that a config or a model file may name, and their plain form.

A file names a kind; only this table, and explicit calls of `register`, say what code that is.
"""

import dataclasses
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from ascgpu.core.errors import BadSetting, UserError

# What a config may choose. These modules do not import torch.
SETTINGS = {
    "demo": "data.readers.layouts.Demo",
    "folder": "data.readers.layouts.Folder",
    "spans": "data.readers.layouts.Spans",
    "table": "data.readers.layouts.Table",
    "dcase": "data.readers.layouts.Dcase",
    "esc50": "data.readers.layouts.Esc50",
    "urbansound8k": "data.readers.layouts.UrbanSound8k",
    "lists": "data.readers.layouts.Lists",
    "mfcc": "features.mfcc.Mfcc",
    "mfcc_dcase2016": "features.mfcc.MfccDcase2016",
    "logmel": "features.logmel.LogMel",
    "nobtc": "features.nobtc.Nobtc",
    "scfc": "features.scfc.Scfc",
    "cqcc": "features.cqcc.Cqcc",
    "short_term": "features.short_term.ShortTerm",
    "pretrained": "features.pretrained.Pretrained",
    "field_logmel": "features.logmel.FieldLogMel",
    "call_spectrum": "features.call_spectrum.CallSpectrum",
    "waveform": "features.waveform.Waveform",
    "changes": "features.views.Changes",
    "pooled": "features.views.Pooled",
    "percentiles": "features.views.Percentiles",
    "covariance": "features.views.Covariance",
    "modulation": "features.views.Modulation",
    "patterns": "features.views.Patterns",
    "supervector": "systems.separate_views.Supervector",
    "fisher": "systems.separate_views.Fisher",
    "ivector": "systems.separate_views.IVector",
    "fixed_clusters": "systems.subclasses.Fixed",
    "manual_clusters": "systems.subclasses.Manual",
    "auto_clusters": "systems.subclasses.Auto",
    "gmm": "systems.gmm.Gmm",
    "svm": "systems.svm.Svm",
    "fusion": "systems.fusion.Fusion",
    "hierarchy": "systems.hierarchy.Hierarchy",
    "mlp": "systems.mlp.Mlp",
    "scene_cnn": "systems.cnn.Cnn",  # users' plugins have registered "cnn"
    "ensemble": "systems.ensemble.Ensemble",
    "detector": "systems.detector.Detector",
    "by_labels": "systems.by_labels.ByLabels",
}
BUILT_IN = SETTINGS | {
    "source": "audio.formats.Source",
    "duration": "features.tiles.Duration",
    "copies": "features.augmentation.Copies",
    "tiles": "features.tiles.Tiles",
    "former_pretrained": "features.pretrained.FormerPretrained",
    "direction": "features.pretrained.Direction",
    "fingerprint": "features.fingerprint.Fingerprint",
    "kernel_ridge": "solvers.ridge.KernelRidge",
    "mixtures": "solvers.gmm.Mixtures",
    "machines": "solvers.svm.Machines",
    "scaling": "systems.scaling.Scaling",
    "some_classes": "systems.base.SomeClasses",
    "only_class": "systems.base.OnlyClass",
    "tiled_model": "systems.tiled.TiledModel",
    "gmm_model": "systems.gmm.GmmModel",
    "svm_model": "systems.svm.SvmModel",
    "fusion_model": "systems.fusion.FusionModel",
    "hierarchy_model": "systems.hierarchy.HierarchyModel",
    "mlp_model": "systems.mlp.MlpModel",
    "trained_network": "systems.network.NetworkModel",
    "detector_model": "systems.detector.DetectorModel",
    "embedding": "systems.separate_views.Embedding",
    "ensemble_model": "systems.separate_views.SeparateViews",
    "blend_model": "systems.ensemble.BlendModel",
    "pretrained_blend": "systems.with_pretrained.PretrainedBlend",
    "names_model": "systems.names.NamesModel",
    "joined_views": "systems.joined_views.JoinedViews",
    "reduction": "systems.joined_views.Reduction",
    "joined_ridge": "solvers.joined.JoinedRidge",
    "joining": "solvers.joined.Joining",
    "recognition": "systems.open_set.Recognition",
    "no_rejection": "systems.open_set.NoRejection",
    "calibration": "systems.calibration.Calibration",
    "familiarity": "systems.open_set.Familiarity",
    "training_set": "evaluation.training_set.TrainingSet",
    "thresholds": "evaluation.thresholds.Thresholds",
    "detection": "report.record.Detection",
    "classifier": "classifier.Classifier",
}
_NAMES = {f"ascgpu.{place}": name for name, place in BUILT_IN.items()}
_registered: dict[str, type] = {}


def _place(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def register[Class: type](name: str) -> Callable[[Class], Class]:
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


def classes_in(value: Any) -> Iterator[type]:
    if dataclasses.is_dataclass(value):
        yield type(value)
        value = [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
    if isinstance(value, dict | tuple | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from classes_in(part)


def plugin_files(settings: Any) -> list[str] | None:
    """The users' source files behind these settings, on which cached work depends.

    None if a class has no file, as in a notebook: a change to it could then not be noticed.
    """
    modules = {base.__module__ for kind in classes_in(settings) for base in kind.__mro__}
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
    known = inspect.signature(kind, annotation_format=Format.FORWARDREF).parameters
    if unknown := sorted(fields.keys() - known.keys()):
        raise UserError(f"{name} has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    if missing := [n for n, p in known.items() if p.default is p.empty and n not in fields]:
        raise UserError(f"{name} needs the setting {missing[0]!r}.")
    try:
        return kind(**fields)
    except BadSetting as error:
        raise UserError(f"{path}{error}") from None
