"""From a checkpoint's files to transformers' networks, without running any code of theirs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ascgpu.core.errors import UserError, listing
from ascgpu.features.checkpoints import CONFIG, Checkpoint
from ascgpu.features.encoders import Encoder

# Settings by which a config chooses code, such as an attention kernel from the hub.
_CHOOSES_CODE = re.compile("implementation|quantization|auto_map|kernels")
_TRAINING_ONLY = {"masked_spec_embed"}  # which many wav2vec 2.0 checkpoints lack


@contextmanager
def reading(checkpoint: Checkpoint) -> Iterator[None]:
    """transformers is silent, and a fault in the files is told in one line."""
    from transformers.utils import logging

    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_hidden_bar)
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError, MemoryError:
        raise
    except Exception as error:  # bad files raise many kinds, from three libraries
        cause = re.split(r"\n|\. ", str(error).strip())[0]
        raise UserError(f"Cannot load {checkpoint.name} ({cause}). Fetch it again.") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hidden_bar(make_bar: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return make_bar(*arguments, **options | {"disable": True})


def _tensors(checkpoint: Checkpoint, pattern: str) -> dict[str, Tensor]:
    """Copies, so that a file that is overwritten later cannot change the network."""
    tensors: dict[str, Tensor] = {}
    for path in checkpoint.weights:
        if path.suffix == ".safetensors":
            stored = safetensors.torch.load_file(path)
        else:
            stored = torch.load(path, "cpu", weights_only=True)
        matches = filter(None, map(re.compile(pattern).fullmatch, stored))
        tensors |= {match[1]: stored[match[0]].clone() for match in matches}
    return tensors


def network_of(checkpoint: Checkpoint, class_name: str, tensor_names: str) -> Any:
    """As in `Encoder`. Of a model with two towers, the one that this class stands for."""
    network_class, settings = _in_transformers(class_name), checkpoint.settings(CONFIG)
    settings = settings.get(network_class.config_class.base_config_key, settings)
    settings = {name: value for name, value in settings.items() if not _CHOOSES_CODE.search(name)}
    network, report = network_class.from_pretrained(
        None,
        config=network_class.config_class(**settings),
        state_dict=_tensors(checkpoint, tensor_names),
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # to be named below
    )
    unfit = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if unfit := unfit - _TRAINING_ONLY:
        raise ValueError(f"tensors missing or of another shape: {listing(sorted(unfit), 2)}")
    return network.eval().requires_grad_(False)


def _in_transformers(name: str) -> Any:
    return resolve_name(f"transformers.{name}")


@lru_cache(4)
def load(checkpoint: Checkpoint, kind: type[Encoder], device: torch.device) -> Encoder:
    with reading(checkpoint):
        processor = _in_transformers(kind.processor_class)(**checkpoint.processor_settings)
        network = network_of(checkpoint, kind.network_class, kind.tensor_names)
    return kind(network.to(device), processor)
