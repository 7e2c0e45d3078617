"""The detector on real field recordings, scored by experiments/calls.py's own measures."""

import pytest

import ascgpu
from experiments import calls
from tests.helpers import command

pytestmark = pytest.mark.real


def trained_and_tested(train, real, tmp_path, animal, **task):
    labelled, test = (
        calls.task_folder(real / "field" / animal / part, tmp_path / part, **task)
        for part in ("train", "test")
    )
    printed = train("data=spans", f"data.path={labelled}")["survey"]["overall"]
    counts = calls.tested(ascgpu.load(train.out, "cpu", cache_dir=tmp_path / "cache"), test)
    command("evaluate", train.out, test, "--output", tmp_path / "evaluation").ok()
    overall = ascgpu.Results.load(tmp_path / "evaluation").survey.overall
    # The package joins overlapping spans of a class, and the experiment does not.
    assert [overall.segment_f1, overall.event_f1] == pytest.approx(calls.f1_of(counts), abs=2)
    return printed, overall


def test_one_bird_species(train, real, tmp_path):
    printed, found = trained_and_tested(train, real, tmp_path, "birds", kept=("Petpet",))
    assert (found.segment_f1 > 70, found.event_f1 > 60) == (True, True)
    assert 1 / 1.5 < found.time_ratio < 1.5
    assert printed["event_f1"] == pytest.approx(found.event_f1, abs=20)


@pytest.mark.parametrize("speed", [1, 8])
def test_finch_syllables_at_any_speed(train, real, tmp_path, speed):
    _, found = trained_and_tested(train, real, tmp_path, "finch", speed=speed)
    assert (found.segment_f1 > 98, found.event_f1 > 89) == (True, True)
    assert found.time_ratio == pytest.approx(1, abs=0.1)
