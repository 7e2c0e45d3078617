"""The layers of CLAP's Swin transformer, with transformers' weights, on images of any height.

transformers' own take only the whole square. Their products are also slower than `inner`'s.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ascgpu.solvers.linear import inner


def _linear(layer: Any, x: Tensor) -> Tensor:
    products = inner(x.flatten(0, -2), layer.weight).unflatten(0, x.shape[:-1])
    return products if layer.bias is None else products.add_(layer.bias)


def _windows(x: Tensor, height: int, width: int) -> Tensor:
    """[B, H, W, C] gives [B, windows, height · width, C]."""
    grid = x.unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3)
    return grid.flatten(3, 4).flatten(1, 2)


def _attended(block: Any, x: Tensor) -> Tensor:
    """Attention within windows, which every other block shifts. [B, H, W, C] in and out."""
    attention, size = block.attention.self, block.window_size
    shift = block.shift_size if min(block.input_resolution) > size else 0
    batch, rows, columns, _ = x.shape
    height = min(size, rows)
    places = torch.arange(rows * columns, device=x.device).view(1, rows, columns, 1)
    places = _windows(places.roll((-shift, -shift), (1, 2)), height, size)[0, ..., 0]
    # Patches that the shift took round an edge do not see the others of their window.
    sides = 2 * (places // columns < shift) + (places % columns < shift)
    pairs = attention.relative_position_index[: height * size, : height * size]
    bias = attention.relative_position_bias_table[pairs].permute(2, 0, 1)
    bias = bias - 100.0 * (sides[:, None, :, None] != sides[:, None, None, :])

    windows = x.flatten(1, 2).index_select(1, places.flatten()).view(-1, height * size, x.shape[3])
    query, key, value = (
        _linear(layer, windows).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        for layer in (attention.query, attention.key, attention.value)
    )
    mixed = scaled_dot_product_attention(query, key, value, bias.repeat(batch, 1, 1, 1))
    mixed = _linear(block.attention.output.dense, mixed.transpose(1, 2).flatten(2))
    back = places.flatten().argsort()
    return mixed.view(batch, rows * columns, -1).index_select(1, back).view_as(x)


def last_patches(tower: Any, images: Tensor) -> Tensor:
    """Images [B, 1, height, width] give [B, rows, columns, values]."""
    x = tower.patch_embed.norm(tower.patch_embed.proj(images).permute(0, 2, 3, 1))
    for stage in tower.layers:
        for block in stage.blocks:
            x = x + _attended(block, block.layernorm_before(x))
            hidden = _linear(block.intermediate.dense, block.layernorm_after(x))
            x = x + _linear(block.output.dense, block.intermediate.intermediate_act_fn(hidden))
        if merging := stage.downsample:
            x = torch.cat([x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)], 3)
            x = _linear(merging.reduction, merging.norm(x))
    return tower.norm(x)
