"""Packages whose modules are imported on first use, so that settings load without torch."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def submodules_on_demand(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for the package."""

    def submodule(name: str) -> ModuleType:
        if name.startswith("_") or not find_spec(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return submodule
