"""The stand-in refuses what a GPU refuses, or the other tests here would prove nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytestmark = pytest.mark.cuda

MISTAKES = {
    "with a host tensor": lambda x: x + torch.ones(3),
    "with another GPU's": lambda x: x + x.to("cuda:1"),
    "to NumPy": lambda x: x.numpy(),
    "as an index on the host": lambda x: torch.ones(3)[x.long()],
    "a product of integers": lambda x: x.long()[None] @ x.long()[:, None],
    "a generator on the host": lambda x: x.uniform_(generator=torch.Generator()),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_in_any_thread(stand_in, name):
    x = torch.ones(3, device="cuda")
    with pytest.raises((RuntimeError, TypeError), match=r"device|cuda") as here:
        MISTAKES[name](x)
    with ThreadPoolExecutor(1) as pool:
        assert repr(pool.submit(MISTAKES[name], x).exception()) == repr(here.value)
