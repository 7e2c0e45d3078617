import pytest
import torch

from ascgpu.systems import muon


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_muon_equals_torchs_but_for_its_rounding(monkeypatch, in_bfloat16):
    monkeypatch.setattr(muon, "has_bfloat16", lambda _: in_bfloat16)
    random = torch.Generator().manual_seed(0)
    shapes = (8, 24), (24, 8), (8, 24), (1, 5), (3, 40)
    starts = [torch.randn(shape, generator=random) for shape in shapes]
    ours, theirs = ([start.clone() for start in starts] for _ in range(2))
    optimisers = muon.Muon(ours, 0.1, 0.2), torch.optim.Muon(theirs, 0.1, 0.2, 0.9, ns_steps=4)
    for _ in range(5):
        for scale, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            own.grad = 10**scale * torch.randn(own.shape, generator=random)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for start, own, other in zip(starts, ours, theirs, strict=True):
        assert (own - other).norm() < 0.03 * (other - start).norm()
