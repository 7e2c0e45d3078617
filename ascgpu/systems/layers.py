"""What the built-in networks share: a convolution, and the optimisers that suit it."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils import fuse_conv_bn_weights
from torch.optim import Optimizer

from ascgpu.systems.muon import Muon

Pair = tuple[int, int]


class Convolution(nn.Module):
    """With batch norm and ReLU. Muon takes only matrices, so the kernels are kept as one."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Pair = (1, 1),
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
        is_padded: bool = True,
    ) -> None:
        super().__init__()
        self.shape, self.stride, self.dilation = (outputs, *size, inputs), stride, dilation
        reach = (size[0] - 1) // 2 * dilation[0], (size[1] - 1) // 2 * dilation[1]
        self.padding = reach if is_padded else (0, 0)
        bound = (size[0] * size[1] * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(self.shape).flatten(1).uniform_(-bound, bound))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.weight.view(self.shape).permute(0, 3, 1, 2)  # channels last, like x
        return self.norm(conv2d(x, kernels, None, self.stride, self.padding, self.dilation)).relu_()

    def folded(self) -> nn.Module:
        """For scoring: with the norm's statistics in the kernels, which spares a pass."""
        kernels, norm = self.weight.view(self.shape).permute(0, 3, 1, 2), self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        outputs, height, width, inputs = self.shape
        steps = self.stride, self.padding, self.dilation
        layer = nn.Conv2d(inputs, outputs, (height, width), *steps, device="meta")
        layer.weight, layer.bias = fuse_conv_bn_weights(
            kernels, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        return nn.Sequential(layer, nn.ReLU(inplace=True))


def for_scoring(module: nn.Module) -> nn.Module:
    """A copy in which each `Convolution` is folded."""
    copy = deepcopy(module)
    for parent in [*copy.modules()]:
        for name, child in parent.named_children():
            if isinstance(child, Convolution):
                setattr(parent, name, child.folded())
    return copy


def muon_and_adamw(
    module: nn.Module, muon_rate: float, adamw_rate: float, decay: float
) -> list[Optimizer]:
    """Muon trains each `Convolution`'s kernels, and AdamW the rest."""
    matrices = [layer.weight for layer in module.modules() if isinstance(layer, Convolution)]
    others = [p for p in module.parameters() if not any(p is matrix for matrix in matrices)]
    return [
        Muon(matrices, muon_rate, decay),
        torch.optim.AdamW(others, adamw_rate, (0.9, 0.99), 1e-8, decay, fused=True),
    ]
