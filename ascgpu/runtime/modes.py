"""Torch's modes, set aside for the length of a public call and then put back.

A program may have changed the default dtype or device, lowered the precision of products, or be
within autocast or inference mode. None of that may change a result. `no_grad` is left alone: what
needs gradients turns them on.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any, cast

import torch


class _Precision:
    """The modes that all threads share. The first call in sets them, and the last out restores."""

    def __init__(self) -> None:
        self._lock, self._calls, self._undo = threading.Lock(), 0, ExitStack()

    def _set(self) -> None:
        self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        backends: Any = torch.backends
        # The first is what the others inherit: once it is cleared, they show their own values.
        for backend in backends, backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv:
            self._undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "none" if backend is backends else "ieee"
        # Torch's older switch for the same, which must agree with them.
        self._undo.callback(
            torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
        )
        torch.set_float32_matmul_precision("highest")

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._set()
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._undo.close()


_precision = _Precision()


@cache
def _free_a_large_block() -> None:
    """glibc hands freed blocks back to the system, and faults them in again, until it has seen a
    larger one freed. Freeing one first halves the time of every loop over batches."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@contextmanager
def default_modes() -> Iterator[None]:
    """Full float32, new tensors on the CPU, and neither autocast nor inference mode."""
    _free_a_large_block()
    with _precision, ExitStack() as stack:
        if torch.is_inference_mode_enabled():  # its tensors could not be cached for later calls
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def in_default_modes[Function: Callable[..., Any]](function: Function) -> Function:
    """For a public call. A generator gives the caller's modes back each time that it yields."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with default_modes():
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
        steps, end = function(*args, **kwargs), object()
        try:
            while True:
                with default_modes():
                    item = next(steps, end)
                if item is end:
                    return
                yield item
        finally:
            steps.close()

    wrapper = generate if inspect.isgeneratorfunction(function) else call
    return cast(Function, wraps(function)(wrapper))
