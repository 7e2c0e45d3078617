"""CLAP's text tower, which puts a description where its audio tower puts such a sound."""

import shlex
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ascgpu.core.errors import UserError
from ascgpu.features.checkpoints import TOKENIZER, Checkpoint
from ascgpu.features.loading import network_of, reading
from ascgpu.features.pretrained import Choice, chosen
from ascgpu.runtime.modes import in_default_modes

PROMPTS = "{}", "This is a sound of {}.", "the sound of {}", "a field recording of {}"
_MOST_TOKENS = 77  # as in its training


def knows_text(checkpoint: Checkpoint) -> bool:
    return checkpoint.architecture == "clap" and (checkpoint.folder / TOKENIZER).is_file()


def _require_text(checkpoint: Checkpoint) -> None:
    name = checkpoint.name
    if checkpoint.architecture != "clap":
        raise UserError(f"Text needs a whole CLAP model, and {name} is none. Use pretrained=True.")
    if not knows_text(checkpoint):
        fetch = shlex.join(["hf", "download", name, TOKENIZER, f"--revision={checkpoint.revision}"])
        advice = f"Run: {fetch}" if checkpoint.revision else "Save the model's processor there."
        raise UserError(f"Text needs a {TOKENIZER}, which {name} lacks. {advice}")


@lru_cache(1)
def _tower(checkpoint: Checkpoint) -> tuple[Any, Any]:
    from transformers import PreTrainedTokenizerFast

    with reading(checkpoint):
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(checkpoint.folder / TOKENIZER))
        network = network_of(checkpoint, "ClapTextModelWithProjection", r"(text_.*)")
        tokenizer.pad_token_id = network.config.pad_token_id
    return tokenizer, network


@lru_cache(4096)
@torch.no_grad()
def _vector(text: str, checkpoint: Checkpoint) -> Tensor:
    tokenizer, network = _tower(checkpoint)
    prompts = [prompt.format(text.replace("_", " ")) for prompt in PROMPTS]
    tokens = tokenizer(
        prompts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
    )
    return normalize(network(tokens.input_ids, tokens.attention_mask).text_embeds).mean(0)


@in_default_modes
def text_vectors(texts: Sequence[str], checkpoint: Choice = True) -> Tensor:
    """Unit vectors [texts, values] on the CPU, each the mean over the prompts.

    `checkpoint` is what `pretrained=` takes. An underscore counts as a space.
    """
    _require_text(files := chosen(checkpoint).checkpoint)
    return normalize(torch.stack([_vector(text, files) for text in texts]))
