"""A small ReLU network with dropout, trained by Adam.

All parameters lie in one flat tensor, so that Adam's step is a few calls.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

Layers = Sequence[tuple[Tensor, Tensor]]  # weights [inputs, outputs] and biases [outputs]


def logits(layers: Layers, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
    """[N, inputs] gives [N, outputs]. `masks` are each hidden layer's dropout, [N, units]."""
    for depth, (weights, biases) in enumerate(layers[:-1]):
        x = torch.addmm(biases, x, weights).relu_()
        x = x * masks[depth] if len(masks) else x
    return torch.addmm(layers[-1][1], x, layers[-1][0])


def _views(flat: Tensor, sizes: Sequence[int]) -> Layers:
    parts = flat.split([(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)])
    matrices = [part.view(-1, outputs) for part, outputs in zip(parts, sizes[1:], strict=True)]
    return [(matrix[:-1], matrix[-1]) for matrix in matrices]


class Trainer:
    def __init__(self, sizes: Sequence[int], rate: float, dropout: float, random: torch.Generator):
        self.rate, self.dropout, self.random, self.steps = rate, dropout, random, 0
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        self._flat, self._gradient, self._mean, self._square = torch.zeros(
            4, count, device=random.device
        )
        self.layers, self.gradients = _views(self._flat, sizes), _views(self._gradient, sizes)
        for weights, _ in self.layers:
            bound = math.sqrt(6 / sum(weights.shape))
            weights.uniform_(-bound, bound, generator=random)
        # The same memory, as autograd's inputs.
        self._leaves = [part.detach().requires_grad_() for layer in self.layers for part in layer]

    @torch.enable_grad()
    def backpropagate(self, x: Tensor, truth: Tensor, masks: Sequence[Tensor]) -> None:
        """Fill `gradients` with those of the summed cross-entropy, for labels or one-hot rows."""
        layers = list(zip(self._leaves[::2], self._leaves[1::2], strict=True))
        loss = cross_entropy(logits(layers, x, masks), truth, reduction="sum")
        gradients = torch.autograd.grad(loss, self._leaves)
        torch.cat([part.flatten() for part in gradients], out=self._gradient)

    def _adam_step(self) -> None:
        self.steps += 1
        # The trifle keeps a dead unit's averages from decaying into denormals, which are slow.
        self._mean.lerp_(self._gradient.add_(1e-13), 0.1)
        self._square.lerp_(self._gradient.square_(), 0.001)
        size = self.rate * math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        self._flat.addcmul_(self._mean, (self._square + 1e-12).rsqrt_(), value=-size)

    def train(self, x: Tensor, labels: Tensor, batch: int) -> None:
        """One Adam step for each `batch` rows of [N, inputs]; a remainder is evened out."""
        # Drawing every mask afresh would take longer than the step: each batch takes a random
        # window of one small table.
        table = x.new_empty(8 * batch, self.layers[0][0].shape[1]).uniform_(generator=self.random)
        table = (table >= self.dropout) / (1 - self.dropout)
        shape = -(-len(x) // batch), len(self.layers) - 1
        offsets = torch.randint(7 * batch, shape, generator=self.random, device=x.device).tolist()
        batches = x.tensor_split(len(offsets)), labels.tensor_split(len(offsets))
        for rows, truth, windows in zip(*batches, offsets, strict=True):
            self.backpropagate(rows, truth, [table[at : at + len(rows)] for at in windows])
            self._adam_step()
