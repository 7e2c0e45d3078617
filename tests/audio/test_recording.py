import contextlib
import errno
import os
import subprocess
import sys
import tracemalloc
from io import FileIO
from pathlib import Path

import numpy as np
import pytest
import xxhash
from numpy.testing import assert_array_equal

import ascgpu
from ascgpu.audio import decoders, recording
from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile
from tests.audio.files import (
    RATE,
    as_soundfile_reads,
    by_soundfile,
    hum,
    pcm,
    read,
    rest_of,
    wav,
)

CAUSES = {
    "no bytes": (b"", r"is empty \(0 bytes\)"),
    "no samples": (wav(b""), "is empty: it has a header"),
    "no 8-bit samples": (wav(b"", bits=8, frame_bytes=1), "is empty: it has a header"),
    "half a header": (wav(b"")[:30], "cannot be decoded"),
    "text": (b"not audio", "cannot be decoded"),
    "an M4A's start": (b"\0\0\0\x20ftypM4A " + bytes(99), "cannot be decoded"),
    "an array": (b"\x93NUMPY\1\0" + bytes(99), "data.input=logmel"),
}


@pytest.mark.parametrize("content,cause", CAUSES.values(), ids=CAUSES)
def test_a_bad_file_is_refused_with_its_cause(hear, content, cause):
    with pytest.raises(BadFile, match=cause):
        hear(content)


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    causes = {"gone.wav": "is missing", ".": "cannot be opened", "pipe.wav": "is empty"}
    for name, cause in causes.items():
        with pytest.raises(BadFile, match=cause):
            Recording(tmp_path / name)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "AIFF"])
@pytest.mark.parametrize("name", ["caf\udce9.wav", "12:30.wav", "concat:a|b", "pipe:0", "%d.png"])
def test_a_name_means_nothing(save, tmp_path, monkeypatch, container, name):
    save(content := by_soundfile(hum(0.1), container), name)
    monkeypatch.chdir(tmp_path)
    assert_array_equal(read(Path(name)).samples, as_soundfile_reads(content))


@pytest.mark.parametrize("container", ["FLAC", "AIFF"])
def test_the_digest_describes_the_bytes_that_are_decoded(save, container):
    with Recording(save(content := by_soundfile(hum(1), container))) as opened:
        assert opened.content_digest() == xxhash.xxh3_128_digest(content)
        save(by_soundfile(hum(2, hertz=900), container))
        assert_array_equal(rest_of(opened), as_soundfile_reads(content))


def test_a_plain_file_knows_its_length_and_has_no_digest(save):
    with Recording(save(wav(pcm(hum(1)), 0))) as opened:
        assert (opened.expected_frames, opened.content_digest()) == (RATE, None)


def test_a_file_that_shrinks_while_it_is_read_is_refused(save):
    with Recording(save(wav(pcm(hum(1))))) as opened:
        save(wav(pcm(hum(0.5))))
        with pytest.raises(BadFile, match="truncated"):
            rest_of(opened)


def test_plain_files_and_digests_need_no_decoder(save):
    script = (
        "import sys, numpy; from ascgpu.audio.recording import Recording;"
        "assert Recording(sys.argv[1]).read_into(numpy.empty((9, 2), 'u1')) == 9;"
        "assert Recording(sys.argv[2]).content_digest();"
        "assert not {'av', 'soundfile', 'torch'} & set(sys.modules)"
    )
    paths = save(wav(pcm(hum(1)))), save(by_soundfile(hum(1), "FLAC"), "a.flac")
    root = Path(ascgpu.__file__).parents[1]
    subprocess.run([sys.executable, "-c", script, *paths], cwd=root, check=True)


@pytest.fixture
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(decoders, "_MOST_COPIED_BYTES", 0)


@pytest.mark.parametrize("container", ["FLAC", "AIFF"])
def test_a_large_file_is_never_held_in_memory(save, every_file_is_large, container):
    noise = np.random.default_rng(0).integers(-30000, 30000, 4_000_000, np.int16)
    with Recording(save(by_soundfile(noise, container))) as opened:
        assert opened.content_digest() is None
        tracemalloc.start()
        try:
            assert opened.skip(1 << 40) == len(noise)
            assert tracemalloc.get_traced_memory()[1] < noise.nbytes / 2
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("container", ["FLAC", "AIFF"])
def test_a_disk_error_is_not_taken_for_the_end(save, every_file_is_large, monkeypatch, container):
    class Failing(FileIO):
        is_failing = False

        def read(self, count):
            if self.is_failing:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(count)

    monkeypatch.setattr(recording, "FileIO", Failing)
    with Recording(save(by_soundfile(hum(30), container))) as opened:
        opened.skip(1)
        Failing.is_failing = True
        with pytest.raises(BadFile, match="cannot be read: Input/output error"):
            rest_of(opened)


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "AIFF"])
@pytest.mark.parametrize("size", [30, None])
def test_no_descriptor_stays_open(save, container, size):
    path = save(by_soundfile(hum(1), container)[:size])
    before = set(Path("/proc/self/fd").iterdir())
    with contextlib.suppress(BadFile), Recording(path) as opened:
        opened.skip(1)
    assert set(Path("/proc/self/fd").iterdir()) <= before
