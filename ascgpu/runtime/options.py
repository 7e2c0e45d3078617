"""The settings that say where and how work runs, but not what it computes."""

from dataclasses import dataclass
from os import PathLike
from typing import Annotated, TypedDict

from ascgpu.core.settings import NOT_EMPTY, Positive, Settings, Text, described, whole

DeviceName = Annotated[
    str, described("auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
]


@dataclass(frozen=True, kw_only=True)
class Runtime(Settings):
    device: DeviceName = "auto"
    cache_dir: Text | None = None  # None: the user's cache folder
    cache_gb: Positive = 20.0  # beyond it, what was used longest ago is dropped
    memory_gb: Positive = 3.0  # for features; beyond it they stream from disk
    gpu_memory_gb: Positive | None = None  # None: what is free
    # Within CUDA_VISIBLE_DEVICES. None: all.
    gpus: Annotated[tuple[Annotated[int, whole(0, 1023)], ...], NOT_EMPTY] | None = None


class RuntimeOptions(TypedDict, total=False):
    """`Runtime`, as the keyword arguments of the library's functions."""

    device: str
    cache_dir: str | PathLike[str] | None
    cache_gb: float
    memory_gb: float
    gpu_memory_gb: float | None
    gpus: list[int] | None
