import shutil

import pytest

from ascgpu.features import loading
from tests.helpers import SMALL_DEMO, command, outcome, save, tone


@pytest.fixture
def decoded(monkeypatch, train, tmp_path):
    """The files that have been decoded, with a cache of this test's own."""
    paths, read = [], loading.read
    monkeypatch.setattr(
        loading, "read", lambda path, *rest: paths.append(path) or read(path, *rest)
    )
    train.cache = tmp_path / "cache"
    return paths


def test_only_what_changed_is_computed_again(train, tones, decoded, monkeypatch, tmp_path):
    first = train.on_folder(tones)
    assert len(decoded) == 10
    assert first["accuracy"] == 100  # low/0.wav and high/0.wav are not confused
    moved = shutil.move(tones, tmp_path / "moved")
    assert outcome(train.on_folder(moved)) == outcome(first)
    assert len(decoded) == 10
    save(moved / "low/0.wav", tone(310, 77))
    train.on_folder(moved)
    assert decoded[10:] == [moved / "low/0.wav"]
    train.on_folder(moved, "features.bands=30")
    assert len(decoded) == 21
    monkeypatch.setattr(loading, "_CODE", (*loading._CODE, "core/errors.py"))
    train.on_folder(moved)
    assert len(decoded) == 31


def test_damaged_entries_are_computed_again(train, tones, decoded):
    first = train.on_folder(tones, "+clusters=fixed")
    for number, entry in enumerate(p for p in train.cache.rglob("*") if p.is_file()):
        content = entry.read_bytes()
        entry.write_bytes([b"", content[:50], content[:-1] + bytes([content[-1] ^ 1])][number % 3])
    assert outcome(train.on_folder(tones, "+clusters=fixed")) == outcome(first)
    assert len(decoded) == 20


def test_a_file_is_decoded_once_for_all_its_features(train, decoded):
    train(*SMALL_DEMO, "system=fusion", "final=false")
    assert len(decoded) == len(set(decoded)) == 54


def test_the_cache_can_be_measured_and_cleared(train, tones, decoded):
    train.on_folder(tones)
    (train.cache / "mine.txt").write_text("not the cache's")
    assert command("cache", "--cache-dir", train.cache).ok().out.startswith("0.1 MB")
    command("cache", "clear", "--cache-dir", train.cache).ok()
    assert [path.name for path in train.cache.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    "system",
    [("+clusters=auto_db", "clusters.scaled=false"), ("system=svm",), ("system=ensemble",)],
)
def test_streaming_from_disk_gives_the_same_results(train, tmp_path, system):
    held = train(*SMALL_DEMO, *system, "final=false")
    train.cache = tmp_path / "cache"
    assert outcome(train(*SMALL_DEMO, *system, "final=false", "memory_gb=0.00001")) == outcome(held)
    assert list((train.cache / "ascgpu-spill").iterdir()) == []


def test_a_large_job_says_what_disk_it_needs_and_stops_without_it(
    train, tones, decoded, monkeypatch
):
    monkeypatch.setattr(loading, "_LARGE_JOB", 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    train.folder_run(tones).fails("Disk needed", "Free some space")
    assert len(decoded) == 1
