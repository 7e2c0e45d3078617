"""What each setting may be, by name. Free of torch, so that mistakes are answered at once."""

import math
import re
from collections.abc import Callable
from typing import Any

from ascgpu.core.errors import UserError

CHANNELS = ("mono", "left", "right", "mid", "side")

Rule = tuple[str, Callable[[Any], bool]]  # what is expected, and its test


def _whole(least: int, most: int) -> Rule:
    return f"a whole number from {least} to {most}", lambda v: type(v) is int and least <= v <= most


def _number(least: float, most: float = math.inf) -> Rule:
    expected = f"a number of at least {least}" + (f" and at most {most}" if most < math.inf else "")
    return expected, lambda v: type(v) in (int, float) and least <= v <= most and math.isfinite(v)


def _one_of(*choices: str) -> Rule:
    return "one of " + ", ".join(choices), lambda v: v in choices


def _optional(rule: Rule) -> Rule:
    return f"null or {rule[0]}", lambda v: v is None or rule[1](v)


def _list_of(rule: Rule, least: int = 1) -> Rule:
    return (
        f"a list in brackets, each entry {rule[0]}",
        lambda v: isinstance(v, list | tuple) and len(v) >= least and all(map(rule[1], v)),
    )


def _is_count(entry: Any) -> bool:
    return (
        isinstance(entry, list | tuple)
        and len(entry) in (2, 3)
        and isinstance(entry[0], str)
        and all(map(_COUNT[1], entry[1:]))
    )


def _is_grouping(value: Any) -> bool:
    if isinstance(value, dict):
        return len(value) > 1 and all(map(_list_of(_TEXT)[1], value.values()))
    return value is None or isinstance(value, str)


_COUNT = _whole(1, 4096)
_FLAG: Rule = "true or false", lambda v: type(v) is bool
_TEXT: Rule = (
    "text (in quotes, if it looks like a number)",
    lambda v: isinstance(v, str) and v != "",
)
_POSITIVE: Rule = "a number above 0", lambda v: _number(0)[1](v) and v > 0

RULES: dict[str, Rule] = {
    **dict.fromkeys(["components", "k", "restarts", "coefficients", "units", "layers"], _COUNT),
    **dict.fromkeys(["bands", "blocks", "locations", "clips"], _whole(1, 512)),
    **dict.fromkeys(["iterations", "epochs", "patience", "batch"], _whole(1, 1_000_000)),
    **dict.fromkeys(["k_min", "k_max", "inner_folds"], _whole(2, 256)),
    **dict.fromkeys(["final", "overwrite", "scaled", "optimistic", "skip_error_spans"], _FLAG),
    **dict.fromkeys(["regularisation", "floor", "ridge", "learning_rate"], _POSITIVE),
    **dict.fromkeys(["output_dir", "cache_dir", "path", "root", "test"], _optional(_TEXT)),
    **dict.fromkeys(["pattern", "path_column", "label_column"], _optional(_TEXT)),
    **dict.fromkeys(["group_column", "fold_column"], _optional(_TEXT)),
    **dict.fromkeys(["costs", "gammas"], _list_of(_POSITIVE)),
    "folds": _optional(_whole(2, 256)),
    "frame_rate": _whole(1, 100_000),
    "memory_gb": _POSITIVE,
    **dict.fromkeys(["squared", "slopes", "ternary", "centred", "lda"], _FLAG),
    **dict.fromkeys(["frame_step", "band_step", "zones"], _whole(1, 64)),
    **dict.fromkeys(["shrinkage", "gamma", "relevance"], _POSITIVE),
    "dimensions": _COUNT,
    "margin": _number(0),
    "use": _list_of(_TEXT),
    "seed": _whole(0, 2**32 - 1),
    "device": (
        "auto, cpu, cuda or cuda:N",
        lambda v: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v))),
    ),
    "gpus": _optional(_list_of(_whole(0, 1023))),
    "gpu_memory_gb": _optional(_POSITIVE),
    "plugins": _list_of(_TEXT, 0),
    "input": _one_of("audio", "logmel", "features"),
    "on_error": _one_of("stop", "skip"),
    "rate": _optional(_whole(2000, 768_000)),
    "group_level": _optional(_whole(0, 64)),
    "clip_seconds": _optional(_number(0.1)),
    "seconds": _number(0.1, 600),
    "window": _number(0.004, 0.05),
    "hop": _number(0.001, 1),
    **dict.fromkeys(["preemphasis", "warm_up"], _number(0, 1)),
    "channel": _one_of(*CHANNELS),
    "channels": _list_of(_one_of(*CHANNELS)),
    "scale": _one_of("slaney", "htk"),
    "weighting": _one_of("energy", "magnitude"),
    "tolerance": _number(0),
    "dropout": _number(0, 0.95),
    "context": _whole(0, 50),
    "unit": _one_of("frame", "clip"),
    "decision": _one_of("best", "mixture"),
    "index": _one_of("ch", "db"),
    "counts": _list_of(('["class", count] or ["class", count, components]', _is_count)),
    "groups": ('null, tut, tau, demo, or two or more like {a:["x","y"],b:["z"]}', _is_grouping),
}


def check(name: str, value: Any, prefix: str = "") -> None:
    """Raise if a setting that has a rule breaks it."""
    if name in RULES and not RULES[name][1](value):
        raise UserError(f"{prefix}{name} must be {RULES[name][0]}; got {value!r}.")
