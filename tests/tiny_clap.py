"""A CLAP of random weights, with a window of one second."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

WORDS = ["<s>", "<pad>", "<unk>", "low", "high", "middle", "sound", "of"]


def clap(fused=False):
    audio = {"spec_size": 64, "num_mel_bins": 16, "window_size": 4, "enable_fusion": fused}
    audio |= {"depths": [2, 2], "num_attention_heads": [1, 2], "patch_embeds_hidden_size": 8}
    text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text |= {"vocab_size": len(WORDS), "intermediate_size": 16, "max_position_embeddings": 80}
    config = transformers.ClapConfig(
        text_config=text, audio_config=audio | {"hidden_size": 16}, projection_dim=12
    )
    truncation = "fusion" if fused else "rand_trunc"
    processor = transformers.ClapFeatureExtractor(16, max_length_s=1, truncation=truncation)
    return transformers.ClapModel(config), processor


def saved(build, folder):
    """The folder, with the random model and the processor that it now holds."""
    torch.manual_seed(0)
    model, processor = build()
    for weights in model.parameters():  # or what starts at zero would go unchecked
        weights.data += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model.eval(), processor


def saved_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def clap_inputs(processor, samples):
    """By transformers alone: a clip that is repeated, and not marked as longer."""
    rate = processor.sampling_rate
    inputs = processor(samples, sampling_rate=rate, padding="repeat", return_tensors="pt")
    inputs["is_longer"][:] = False
    return inputs
