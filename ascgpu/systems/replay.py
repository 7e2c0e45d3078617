"""A training step as a CUDA graph.

A small network's step is hundreds of kernels that each take longer to launch than to run. So it is
recorded once, and then replayed with a single launch.
"""

from collections.abc import Callable
from functools import cache
from itertools import count

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_PLAIN_STEPS = 3  # in which the optimisers and the libraries allocate what they keep

Step = Callable[[float], Tensor]  # from the factor on the learning rates to the loss


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. cuBLAS keeps memory for each stream that it meets."""
    return torch.cuda.Stream(device)


def _recorded(step: Step, optimisers: list[Optimizer], device: torch.device) -> Step:
    groups = [group for each in optimisers for group in each.param_groups if "capturable" in group]
    graph = torch.cuda.CUDAGraph()
    for group in groups:
        group["capturable"] = True
    with torch.cuda.graph(graph, stream=_side_stream(device), capture_error_mode="thread_local"):
        loss = step(1.0)
    for group in groups:  # or the plain steps after a checkpoint would warn
        group["capturable"] = False

    def replay(_: float) -> Tensor:
        graph.replay()
        return loss

    return replay


def replayed(step: Step, module: nn.Module, optimisers: list[Optimizer]) -> Step:
    """The same step, for optimisers whose update is in proportion to their learning rate.

    A graph has its rates built in, so it takes a whole step, of which a share is then taken back.
    """
    weights = [parameter.detach() for parameter in module.parameters()]
    before, device, numbers = [*map(torch.clone, weights)], weights[0].device, count()

    def scheduled_step(factor: float) -> Tensor:
        nonlocal step
        with torch.cuda.device(device):
            if next(numbers) == _PLAIN_STEPS:
                step = _recorded(step, optimisers, device)
            torch._foreach_copy_(before, weights)
            own, side = torch.cuda.current_stream(), _side_stream(device)
            side.wait_stream(own)
            with torch.cuda.stream(side):
                loss = step(1.0)
            own.wait_stream(side)
            torch._foreach_lerp_(weights, before, 1 - factor)
        return loss

    return scheduled_step
