"""Settings are dataclass fields whose types carry their limits. pydantic checks them.

Nothing here imports torch, so a mistake on the command line is answered at once.
"""

import dataclasses
import os
from annotationlib import Format, get_annotations
from collections.abc import Mapping
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import core_schema

from ascgpu.core.errors import BadSetting


def whole(least: int, most: int) -> Any:
    return Field(ge=least, le=most, description=f"a whole number from {least} to {most}")


def number(least: float, most: float | None = None) -> Any:
    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    return Field(ge=least, le=most, description=f"a number {bounds}")


def described(text: str, **limits: Any) -> Any:
    """`text` completes "must be ..." in the message for a wrong value."""
    return Field(description=text, **limits)


# For a field that holds other settings, which have checked themselves.
INSTANCE = GetPydanticSchema(lambda kind, _: core_schema.is_instance_schema(kind))


NOT_EMPTY = Field(min_length=1)


Count = Annotated[int, whole(1, 4096)]


Iterations = Annotated[int, whole(1, 1_000_000)]


FoldCount = Annotated[int, whole(2, 256)]


Positive = Annotated[float, described("a number above 0", gt=0)]


Share = Annotated[float, number(0, 1)]


Text = Annotated[str, described("text (in quotes, if it looks like a number)", min_length=1)]


Seed = Annotated[int, whole(0, 2**32 - 1)]


def _expectation(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        texts = (getattr(limit, "description", None) for limit in arguments[1:])
        return next(filter(None, texts), None) or _expectation(arguments[0])
    if origin is Union:
        return " or ".join(map(_expectation, arguments))
    if origin is Literal:
        return "one of " + ", ".join(arguments)
    if origin is tuple:
        return f"a list in brackets, each entry {_expectation(arguments[0])}"
    return {bool: "true or false", NoneType: "null", str: "text"}.get(hint, f"a {hint}")


def _plain(value: Any) -> Any:
    """NumPy's numbers, paths and any list, as the hashable values that a config would give."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if isinstance(value, Mapping):
        return {_plain(key): _plain(entry) for key, entry in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    # In a tuple, because pydantic takes no config for a bare dataclass.
    config = ConfigDict(strict=True, allow_inf_nan=False)
    return TypeAdapter(tuple[hint], config=config)


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`."""
    try:
        return _adapter(hint).validate_python((_plain(value),))[0]
    except ValidationError as error:
        if isinstance(value, Mapping):  # which may be long: show the entry that is wrong
            value = {key: value[key] for key in error.errors()[0]["loc"] if key in value} or value
        raise BadSetting(f"{name} must be {_expectation(hint)}; got {value!r}.") from None


@cache
def _hints(kind: type) -> dict[str, Any]:
    """The types to check, by field. Of a plugin's own fields, those that state limits."""
    try:
        hints = get_type_hints(kind, include_extras=True)
    except NameError:  # a plugin's annotation names something that it has not imported
        return _hints(kind.__mro__[1])

    def is_ours(name: str) -> bool:
        declarer = next(
            k for k in kind.__mro__ if name in get_annotations(k, format=Format.FORWARDREF)
        )
        return declarer.__module__.startswith("ascgpu.")

    names = [field.name for field in dataclasses.fields(kind)]
    return {n: hints[n] for n in names if is_ours(n) or get_origin(hints[n]) is Annotated}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Frozen settings that are checked when they are made."""

    def __post_init__(self) -> None:
        kind: type = type(self)
        for name, hint in _hints(kind).items():
            object.__setattr__(self, name, checked(name, getattr(self, name), hint))


def defaults(kind: type) -> dict[str, Any]:
    """Each field that has a default, with it."""
    missing = dataclasses.MISSING
    return {
        field.name: field.default if field.default_factory is missing else field.default_factory()
        for field in dataclasses.fields(kind)
        if field.default is not missing or field.default_factory is not missing
    }


def short_repr(settings: Any) -> str:
    """The call that makes these settings, without the arguments that are at their default."""
    usual = defaults(type(settings))
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    arguments = [
        f"{name}={short_repr(value) if isinstance(value, Settings) else repr(value)}"
        for name, value in values.items()
        if name not in usual or repr(value) != repr(usual[name])
    ]
    return f"{type(settings).__name__}({', '.join(arguments)})"
