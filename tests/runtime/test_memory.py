import gc
import weakref

import numpy as np
import pytest
import torch

from ascgpu.runtime import memory

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(memory, "_RECYCLED", 1)
    monkeypatch.setattr(memory, "_SMALL", 0)


@pytest.mark.parametrize("host_gb", [3, 1e-6])  # in memory, and in a file
def test_a_block_is_lent_again_only_when_no_view_of_it_is_left(host_gb, tmp_path):
    with memory.limited_to(memory.Budget(host_gb, spill_dir=tmp_path)):
        first = memory.allocate((1000, 6), CPU)
        address, corner = first.data_ptr(), first[-1].numpy()[2:]
        first.fill_(7)
        del first
        second = memory.allocate((1000, 6), CPU)
        assert second.data_ptr() != address
        del corner
        third = memory.allocate((1300, 6), CPU)  # a final fit is larger
        assert third.data_ptr() == address and third[0, 0] == 7


@pytest.mark.parametrize("seed", range(5))
def test_arrays_never_overlap_and_idle_blocks_do_not_pile_up(seed):
    rng, blocks, alive, made = (
        np.random.default_rng(seed),
        memory._Blocks(memory._in_memory),
        {},
        [],
    )
    most_needed = 0
    for turn in range(250):
        array = alive[rng.integers(4)] = blocks.lend(int(10 ** rng.uniform(1, 4)))
        array[:] = turn
        made.append(weakref.ref(array.base))
        assert all(len(np.unique(other)) == 1 for other in alive.values())
        assert len({other[0] for other in alive.values()}) == len(alive)
        most_needed = max(most_needed, 10_000 * 2 + sum(len(a.base) for a in alive.values()))
        assert sum({id(ref()): len(ref()) for ref in made if ref() is not None}.values()) <= (
            most_needed
        )


def test_nothing_is_kept_after_a_run(monkeypatch):
    made, lend = [], memory._Blocks.lend

    def watched(blocks, size):
        made.append(weakref.ref((array := lend(blocks, size)).base))
        return array

    monkeypatch.setattr(memory._Blocks, "lend", watched)
    with memory.limited_to(memory.Budget()):
        memory.allocate((100,), CPU)
        assert made[0]() is not None
    gc.collect()
    assert made[0]() is None
