"""A training step leaves the host out."""

import pytest

import ascgpu
from ascgpu.systems import Cnn, Mlp
from tests.helpers import tone

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("kind", [Cnn, Mlp])
def test_no_step_waits_or_copies(stand_in, recordings, monkeypatch, kind):
    counts, augment = [], kind.augment

    def counted(self, batch):
        assert batch.frames.is_cuda
        counts.append([stand_in.counts[n] for n in ("synchronisations", "uploads", "downloads")])
        return augment(self, batch)

    monkeypatch.setattr(kind, "augment", counted)
    system = kind(steps=4, batch=4, mixup=0.3, time_mask=0.2)
    ascgpu.cross_validate(ascgpu.read(recordings), system, folds=1, device="cuda")
    assert counts[0][1] > 0
    assert counts == [counts[0]] * 4


def test_a_checkpoint_restores_the_gpus_random_numbers(recordings, tmp_path, monkeypatch):
    calls, augment = [], Mlp.augment

    def run(name):
        data = ascgpu.read(recordings, folds=1)
        ascgpu.train_into(tmp_path / name, data, Mlp(steps=4), cache_dir=tmp_path, device="cuda")
        return ascgpu.load(tmp_path / name, "cpu").predict(tone(500), 16000)

    def killed_once(self, batch):
        calls.append(batch)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return augment(self, batch)

    expected = run("calm")
    monkeypatch.setattr("ascgpu.systems.checkpoint.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Mlp, "augment", killed_once)
    with pytest.raises(KeyboardInterrupt):
        run("killed")
    assert (run("killed"), len(calls)) == (expected, 5)
