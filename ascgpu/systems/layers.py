"""What the built-in networks share: a convolution, and the optimisers that suit it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.optim import Optimizer

Pair = tuple[int, int]  # along time, and along bands


class Convolution(nn.Module):
    """With batch norm and ReLU. Muon takes only matrices, so the kernels are kept as one."""

    def __init__(
        self, inputs: int, outputs: int, size: Pair = (1, 1), stride: Pair = (1, 1), gap: int = 1
    ) -> None:
        """`gap` is the dilation along time."""
        super().__init__()
        self.shape, self.stride, self.dilation = (outputs, *size, inputs), stride, (gap, 1)
        self.padding = (size[0] - 1) // 2 * gap, (size[1] - 1) // 2
        bound = (size[0] * size[1] * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(self.shape).flatten(1).uniform_(-bound, bound))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.weight.view(self.shape).permute(0, 3, 1, 2)  # channels last, like x
        return self.norm(conv2d(x, kernels, None, self.stride, self.padding, self.dilation)).relu_()


def bands_to_channels(x: Tensor) -> Tensor:
    """[crops, channels, time, bands] gives [crops, bands · channels, time, 1], without a copy."""
    return x.permute(0, 2, 3, 1).flatten(2).unsqueeze(2).permute(0, 3, 1, 2)


def muon_and_adamw(
    module: nn.Module, muon_rate: float, adamw_rate: float, decay: float
) -> list[Optimizer]:
    """Muon trains each `Convolution`'s kernels, and AdamW the rest."""
    matrices = [layer.weight for layer in module.modules() if isinstance(layer, Convolution)]
    others = [p for p in module.parameters() if not any(p is matrix for matrix in matrices)]
    return [
        torch.optim.Muon(matrices, muon_rate, decay, momentum=0.9, ns_steps=4),
        torch.optim.AdamW(others, adamw_rate, (0.9, 0.99), 1e-8, decay, fused=True),
    ]
