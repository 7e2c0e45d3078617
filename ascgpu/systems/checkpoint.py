"""A network's training state, from which a killed run carries on."""

import io
import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ascgpu.core.plain import describe
from ascgpu.runtime.store import digest
from ascgpu.systems.base import System, Task

CHECKPOINT_SECONDS = 20.0


class Checkpoint:
    """All that training changes, kept with the run's unfinished work. Without that, nothing is."""

    def __init__(
        self,
        system: System,
        task: Task,
        module: nn.Module,
        optimisers: list[Optimizer],
        losses: Tensor,
    ) -> None:
        self._work, self._losses, self._saved_at = task.unfinished, losses, time.monotonic()
        self._parts: list[nn.Module | Optimizer] = [module, *optimisers]
        self._generators = [torch.default_generator]
        if task.device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[task.device.index])
        # A fold may train several networks, as a fusion does. No two start from one random state.
        self._name = digest(
            describe(system), task.clips.places.tolist(), torch.get_rng_state().tolist()
        )

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS

    def save(self, step: int) -> None:
        if self._work:
            parts = [part.state_dict() for part in self._parts]
            random = [generator.get_state() for generator in self._generators]
            torch.save([self._losses[:step].cpu(), parts, random], content := io.BytesIO())
            entry = {"state": np.frombuffer(content.getbuffer(), np.uint8)}
            self._work.put(self._name, entry, is_checkpoint=True)
        self._saved_at = time.monotonic()

    def restore(self) -> int:
        """The number of steps that are done."""
        if not (entry := self._work and self._work.get(self._name, is_checkpoint=True)):
            return 0
        content = io.BytesIO(entry["state"].tobytes())
        losses, parts, random = torch.load(content, "cpu", weights_only=True)
        for part, state in zip(self._parts, parts, strict=True):
            part.load_state_dict(state)
        for generator, state in zip(self._generators, random, strict=True):
            generator.set_state(state)
        self._losses[: len(losses)].copy_(losses)
        return len(losses)
