"""Tensors and `torch.nn.Module`s within a plain form, without pickle.

A module is stored as its class's name and its attributes. The name is looked up among `torch.nn`
and the plugin modules that are already imported, so a file can never make code be imported.
"""

import dataclasses
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.core.kinds import (
    find,
    make,
    name_of,
)

# Of the attributes that every module has, these hold its content. The others hold hooks.
_MODULE_CONTENT = "training", "_parameters", "_buffers", "_modules"


def _module_classes() -> dict[str, type]:
    namespaces = [nn, nn.modules.linear, *map(sys.modules.get, sorted(kinds.plugin_modules()))]
    return {
        member.__qualname__: member
        for namespace in filter(None, namespaces)
        for member in vars(namespace).values()
        if isinstance(member, type) and issubclass(member, nn.Module)
    }


def checksum(text: str, tensors: dict[str, Tensor], with_layout: bool = True) -> str:
    """Of a text and of tensors on the host: their bytes, and their names, types and shapes."""
    state = xxhash.xxh3_128(text.encode())
    for name, tensor in sorted(tensors.items()):
        if with_layout:
            state.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        state.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


class Packer:
    """A leaf for `describe`, which collects the tensors that it meets."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[str, Tensor]] = {}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Copies on the host."""
        return {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in self._seen.values()
        }

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Tensor):
            name, _ = self._seen.setdefault(id(value), (str(len(self._seen)), value))
            return {"tensor": name} | ({"parameter": True} if type(value) is nn.Parameter else {})
        if isinstance(value, nn.Module):
            return self._module(value)
        if getattr(nn.functional, name := getattr(value, "__name__", ""), None) is value:
            return {"torch_function": name}
        raise UserError(
            f"Cannot save a {type(value).__name__}: use tensors, torch modules, numbers and text."
        )

    def _class_name(self, module: nn.Module) -> str:
        name = type(module).__qualname__
        if _module_classes().get(name) is not type(module):
            raise UserError(
                f"Cannot save the module {name}: define or import it at the top level of the file "
                "that registers your model."
            )
        return name

    def _module(self, module: nn.Module) -> dict[str, Any]:
        if module._forward_hooks or module._forward_pre_hooks:
            raise UserError(f"Cannot save the hooks of a {type(module).__name__}: remove them.")
        left_out = vars(nn.Module()).keys() - _MODULE_CONTENT
        state = {key: part for key, part in module.__getstate__().items() if key not in left_out}
        return {"torch_module": self._class_name(module), "state": describe(state, self)}


class _Identifier(Packer):
    def _class_name(self, module: nn.Module) -> str:
        return type(module).__qualname__


def identity(value: Any) -> str:
    """A short text that changes whenever this value's content does."""
    try:
        text = json.dumps(describe(value, packer := _Identifier()))
    except UserError:
        return repr(value)
    return f"{type(value).__name__} {checksum(text, packer.tensors)}"


class Unpacker:
    """A leaf for `build`, which restores what a `Packer` wrote."""

    def __init__(self, tensors: dict[str, Tensor], device: torch.device) -> None:
        self._tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
        self._modules: dict[str, nn.Module] = {}  # a module that was saved twice is one again

    def __call__(self, tree: dict[str, Any]) -> Any:
        if isinstance(name := tree.get("tensor"), str):
            if tree.get("parameter") and type(self._tensors[name]) is not nn.Parameter:
                self._tensors[name] = nn.Parameter(self._tensors[name], requires_grad=False)
            return self._tensors[name]
        if isinstance(name := tree.get("torch_function"), str):
            function = getattr(nn.functional, name, None)
            if getattr(function, "__name__", None) != name or name.startswith("_"):
                raise UserError(f"The model uses {name}, which torch.nn.functional does not have.")
            return function
        if isinstance(tree.get("torch_module"), str):
            key = json.dumps(tree)
            if key not in self._modules:
                self._modules[key] = self._module(tree["torch_module"], tree["state"])
            return self._modules[key]
        return None

    def _module(self, name: str, state: dict[str, Any]) -> nn.Module:
        if not (kind := _module_classes().get(name)):
            raise UserError(f"The model holds a {name}. Import the plugin that defines it first.")
        module: nn.Module = object.__new__(kind)
        module.__setstate__(vars(nn.Module()) | build(state, self))
        return module


def moved(value: Any, device: torch.device) -> Any:
    """A copy of something that can be saved, with its tensors on `device`."""
    tree = describe(value, packer := Packer())
    return build(tree, Unpacker(packer.tensors, device))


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

    return identity(value)
