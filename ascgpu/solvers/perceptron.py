"""A small ReLU network with dropout, trained by Adam.

The gradients are written out: at this size, autograd and `torch.optim` cost more than the sums.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ascgpu.solvers.linear import inner

Layers = Sequence[tuple[Tensor, Tensor]]  # weights [inputs, outputs] and biases [outputs]


def logits(layers: Layers, x: Tensor) -> Tensor:
    for weights, biases in layers[:-1]:
        x = torch.addmm(biases, x, weights).relu_()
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
        self._transposed = [weights.T for weights, _ in self.layers]
        for weights, _ in self.layers:
            bound = math.sqrt(6 / sum(weights.shape))
            weights.uniform_(-bound, bound, generator=random)

    def backpropagate(self, x: Tensor, truth: Tensor, masks: Sequence[Tensor]) -> None:
        """Fill `gradients` with those of the summed cross-entropy, given each layer's dropout."""
        activations, gates = [x], []
        for weights, (_, biases), mask in zip(self._transposed, self.layers, masks, strict=False):
            hidden = inner(activations[-1], weights).add_(biases).relu_()
            gates.append(hidden.sign().mul_(mask))
            activations.append(hidden.mul_(mask))
        errors = logits(self.layers[-1:], activations[-1]).softmax(1).sub_(truth)
        for depth in reversed(range(len(self.layers))):
            self.gradients[depth][0].copy_(inner(errors.T, activations[depth].T).T)
            torch.sum(errors, 0, out=self.gradients[depth][1])
            if depth:
                errors = (errors @ self._transposed[depth]).mul_(gates[depth - 1])

    def train(self, x: Tensor, labels: Tensor, batch: int) -> None:
        """One Adam step for each `batch` rows of [N, inputs]."""
        truth = torch.nn.functional.one_hot(labels, len(self.layers[-1][1])).float()
        # Drawing every mask afresh would take longer than the step: each batch takes a random
        # window of one small table.
        table = x.new_empty(8 * batch, self.layers[0][0].shape[1]).uniform_(generator=self.random)
        table = (table >= self.dropout) / (1 - self.dropout)
        shape = -(-len(x) // batch), len(self.layers) - 1
        offsets = torch.randint(7 * batch, shape, generator=self.random, device=x.device).tolist()
        for rows, wanted, own in zip(x.split(batch), truth.split(batch), offsets, strict=True):
            count = rows.shape[0]
            self.backpropagate(rows, wanted, [table[at : at + count] for at in own])
            self.steps += 1
            self._mean.lerp_(self._gradient, 0.1)
            self._square.lerp_(self._gradient.square_(), 0.001)
            size = self.rate * math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
            self._flat.addcmul_(self._mean, (self._square + 1e-12).rsqrt_(), value=-size)
