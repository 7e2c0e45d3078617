"""From scikit-learn's arguments to the solvers'."""

from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ascgpu.audio.arrays import on_host
from ascgpu.runtime.devices import choose
from ascgpu.runtime.modes import default_modes

FLOATS = [np.float64, np.float32]  # anything else becomes the first
type RandomState = int | np.random.RandomState | None


def takes_tensors[Method: Callable[..., Any]](method: Method) -> Method:
    """For a public method: it gets tensors as arrays, and runs in torch's default modes."""

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with default_modes():
            return method(*map(on_host, args), **{k: on_host(v) for k, v in kwargs.items()})

    return cast(Method, call)


def require_counts(**values: Any) -> None:
    for name, value in values.items():
        check_scalar(value, name, Integral, min_val=1)


def require_positive(or_zero: bool = False, **values: Any) -> None:
    for name, value in values.items():
        check_scalar(value, name, Real)
        if not (0 <= value < np.inf) or (value == 0 and not or_zero):
            raise ValueError(f"{name} == {value}, must be {'>=' if or_zero else '>'} 0 and finite.")


def require_choice(name: str, value: Any, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not offered: use {' or '.join(map(repr, choices))}.")


def require_samples(X: np.ndarray, name: str, count: int) -> None:
    if len(X) < count:
        raise ValueError(f"n_samples={len(X)} should be >= {name}={count}.")


def device_of(name: str | torch.device) -> torch.device:
    return choose(str(name))[0]


def seed_of(random_state: RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def given(name: str, values: ArrayLike, *shape: int) -> np.ndarray:
    """A starting value that the user set, as float64 of this shape."""
    array = check_array(
        on_host(values), dtype=np.float64, ensure_2d=False, input_name=name, copy=True
    )
    if array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {array.shape}.")
    return array


def as_tensor(X: np.ndarray) -> Tensor:
    """X itself where torch can share it, and otherwise a copy."""
    return torch.from_numpy(np.require(X, requirements=["C", "W"]))


def centred(X: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """[N, D] as the solvers' float32, and the origin [D] that it is relative to.

    Float64 data is centred first, so that a large offset does not use up the digits.
    """
    if X.dtype == np.float32:
        return as_tensor(X), np.zeros(X.shape[1])
    origin = np.median(X[:: -(-len(X) // 256)], 0)
    return torch.sub(as_tensor(X), torch.from_numpy(origin), out=torch.empty(X.shape)), origin


def new_points(estimator: BaseEstimator, X: ArrayLike) -> Tensor:
    """[N, D] for a fitted estimator, on the host and in its own precision."""
    check_is_fitted(estimator)
    return as_tensor(validate_data(estimator, X, dtype=FLOATS, reset=False))
