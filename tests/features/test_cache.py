import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import ascgpu
from ascgpu.audio import recording
from ascgpu.features import Mfcc
from ascgpu.pipeline import batches as pipeline
from ascgpu.pipeline import cache, loading
from ascgpu.pipeline.reading import Buffer
from tests.helpers import SMALL_DEMO, command, outcome, save, tone, tone_folder


@pytest.fixture
def decoded(monkeypatch, train, tmp_path):
    """The files whose samples have gone to the features, with a cache of this test's own."""
    paths, store = [], Buffer.store

    def noted(buffer, *stored):
        paths.append(buffer.clips[-1].path)
        store(buffer, *stored)

    monkeypatch.setattr(Buffer, "store", noted)
    train.cache = tmp_path / "cache"
    return paths


def packs(train):
    return sorted(train.cache.rglob("*.pack"))


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_adding_ten_clips_computes_ten_and_files_hold_many(train, tones, decoded, suffix):
    train.on_folder(tones)
    before = len(packs(train))
    assert before == len({pack.parent for pack in packs(train)})  # one for each input
    added = [save(tones / f"low/new{clip}.{suffix}", tone(300, 20 + clip)) for clip in range(10)]
    warm = train.on_folder(tones)
    assert (decoded[10:], len(packs(train))) == (added, 2 * before)
    assert outcome(train.on_folder(tones)) == outcome(warm)
    assert len(decoded) == 20
    shutil.rmtree(train.cache)
    assert outcome(train.on_folder(tones)) == outcome(warm)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_file_that_is_rewritten_during_a_run_cannot_poison_the_cache(
    train, tmp_path, decoded, monkeypatch, suffix
):
    def write(pitch):
        return save(root / f"low/changing.{suffix}", tone(pitch, 77))

    root, look_up = tone_folder(tmp_path / "data"), cache.FeatureCache.look_up
    write(300)
    expected = outcome(train.on_folder(root))
    shutil.rmtree(train.cache)

    def rewritten_after_hashing(features, key):
        keys.append(key)
        if len(keys) == 11:  # the last file
            write(848)
        return look_up(features, key)

    keys = []
    with monkeypatch.context() as patch:
        patch.setattr(cache.FeatureCache, "look_up", rewritten_after_hashing)
        train.on_folder(root)
    write(300)
    assert outcome(train.on_folder(root)) == expected


def test_a_read_only_cache_is_used_as_far_as_it_goes(train, tones, decoded, monkeypatch):
    train.on_folder(tones, "+clusters=fixed")
    new, open_file = save(tones / "low/new.wav", tone(300, 20)), Path.open

    def refusing(path, mode="r", *rest, **options):  # permissions do not hold for root
        if "w" in mode and path.is_relative_to(train.cache):
            raise OSError(30, os.strerror(30))
        return open_file(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", refusing)
    assert train.on_folder(tones, "+clusters=fixed")["accuracy"] == 100
    assert decoded[10:] == [new]
    assert train.finished.err.count("Nothing more is cached") == 1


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
    monkeypatch.setattr(Mfcc, "version", Mfcc.version + 1)
    train.on_folder(moved)
    assert len(decoded) == 31


def test_damaged_entries_are_computed_again(train, tones, decoded):
    first = train.on_folder(tones, "+clusters=fixed")
    for number, entry in enumerate(p for p in train.cache.rglob("*") if p.is_file()):
        content = entry.read_bytes()
        entry.write_bytes([b"", content[:50], content[:-1] + bytes([content[-1] ^ 1])][number % 3])
    assert outcome(train.on_folder(tones, "+clusters=fixed")) == outcome(first)
    assert 10 < len(decoded) <= 20


def test_a_file_is_decoded_once_for_all_its_features(train, decoded):
    train(*SMALL_DEMO, "system=fusion", "final=false")
    assert len(decoded) == len(set(decoded)) == 54


def test_what_was_used_longest_ago_goes_when_the_cache_is_full(train, tmp_path, decoded):
    sets = [
        tone_folder(tmp_path / name, seconds=s)
        for name, s in zip("abc", (0.5, 0.51, 0.52), strict=True)
    ]
    train.on_folder(sets[0])
    limit = 2.5 * sum(pack.stat().st_size for pack in packs(train))
    for number, expected in (1, 20), (0, 20), (2, 30), (0, 30), (1, 40):
        train.on_folder(sets[number], f"cache_gb={limit / 1e9}")
        assert len(decoded) == expected
        assert sum(pack.stat().st_size for pack in packs(train)) <= limit


@pytest.mark.parametrize("settings", [{}, {"clip_seconds": 0.25}])
def test_a_warm_cache_starts_a_decoder_only_for_a_file_that_changed(
    tmp_path, monkeypatch, settings
):
    paths = [save(tmp_path / f"{n}.ogg", tone(300 + 900 * (n % 2), n)) for n in range(8)]
    started, decoder = set(), recording.Decoder
    monkeypatch.setattr(recording, "Decoder", lambda *a: started.add(a[1]) or decoder(*a))

    def clips_scored():
        started.clear()
        data = ascgpu.read(paths, [0, 1] * 4, **settings)
        return ascgpu.cross_validate(data, "svm", cache_dir=tmp_path / "cache").clips

    assert (clips_scored(), started) == (16 if settings else 8, {*map(str, paths)})
    assert (clips_scored(), started) == (16 if settings else 8, set())
    save(paths[0], tone(300, seconds=1))
    assert (clips_scored(), started) == (18 if settings else 8, {str(paths[0])})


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
    train, tones, decoded, monkeypatch, threads
):
    monkeypatch.setattr(loading, "_LARGE_JOB", 1000)
    monkeypatch.setattr(pipeline, "Reading", partial(pipeline.Reading, batch_bytes=1000))
    monkeypatch.setattr(pipeline, "_HELD_CLIPS_A_THREAD", 2)
    threads(1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    train.folder_run(tones).fails("Disk needed", "Free some space")
    assert len(decoded) <= 3  # the first batch, and those that were read ahead
