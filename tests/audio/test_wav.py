import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile
from tests.audio.files import (
    RATE,
    as_soundfile_reads,
    by_ffmpeg,
    by_soundfile,
    chunk,
    floats,
    hum,
    id3_tag,
    pcm,
    rest_of,
    wav,
)

BODY = pcm(hum(3))
TRAILERS = {
    "nothing": b"",
    "LIST": chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"truncated by hand")),
    "GUANO and iXML": chunk(b"guan", b"GUANO|Version: 1.0\n") + chunk(b"iXML", b"<x/>" * 300),
    "bext": chunk(b"bext", bytes(602)),
    "unpadded": chunk(b"zzzz", b"x" * 701, padded=False) + chunk(b"id3 ", id3_tag()),
    "unknown and ID3v1": chunk(b"abcd", b"x" * 999) + b"TAG" + bytes(125),
    "ID3v2": id3_tag(100_000),
    "APE": b"APETAGEX" + b"x" * 900,
}


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("channels", [1, 3])
def test_plain_samples_are_exactly_libsndfiles(hear, container, subtype, channels):
    samples = np.random.default_rng(0).uniform(-1.01, 1.01, (30_001, channels))
    heard = hear(content := by_soundfile(samples, container, subtype))
    assert_array_equal(heard.samples, as_soundfile_reads(content), strict=True)
    assert heard[1:] == (RATE, True, None)


@pytest.mark.parametrize(
    "subtype,endian",
    [(name, "FILE") for name in ("PCM_U8", "DOUBLE", "ULAW", "ALAW", "GSM610", "G721_32")]
    + [(name, "FILE") for name in ("IMA_ADPCM", "MS_ADPCM", "NMS_ADPCM_32")]
    + [(name, "BIG") for name in ("PCM_16", "PCM_24", "FLOAT")],
)
@pytest.mark.parametrize("is_finished", [True, False])
def test_other_encodings_are_decoded(hear, subtype, endian, is_finished):
    content = by_soundfile(hum(), "WAV", subtype, endian=endian)
    expected, size_field = as_soundfile_reads(content), content.index(b"data") + 4
    if not is_finished:
        content = content[:size_field] + bytes(4) + content[size_field + 4 :]
        if endian == "BIG" or subtype in ("G721_32", "NMS_ADPCM_32"):  # libsndfile trusts the size
            with pytest.raises(BadFile, match="cannot be decoded"):
                hear(content)
            return
    heard = hear(content)
    assert not heard.is_plain
    assert heard.seconds == pytest.approx(3, abs=0.07)
    np.testing.assert_allclose(heard.samples[: 3 * RATE], expected[: 3 * RATE], atol=0.01)
    assert (heard.disagreement is None) == is_finished


@pytest.mark.parametrize("trailer", TRAILERS.values(), ids=TRAILERS)
@pytest.mark.parametrize(
    "declared,disagreement",
    [
        (None, None),
        (len(BODY), None),
        (0, "declares 0.0 s but holds 3.0 s"),
        (2 * RATE, "declares 1.0 s but holds 3.0 s"),
        (len(BODY) + 44, None),
        (2 * len(BODY), "declares 6.0 s but holds 3.0 s"),
        (0x7FFFF000, None),
        (0xFFFFFFFF, None),
    ],
)
def test_all_samples_and_no_metadata_are_read(hear, trailer, declared, disagreement):
    heard = hear(wav(BODY, declared, after=trailer))
    assert_array_equal(heard.samples, floats(BODY))
    assert heard[2:] == (True, disagreement)


@pytest.mark.parametrize(
    "surplus", [bytes(99_999), b"\r\n" * 9, TRAILERS["bext"][:-9], id3_tag() + bytes(9)], ids=len
)
def test_padding_and_broken_tags_after_a_finished_file_are_not_audio(hear, surplus):
    assert_array_equal(hear(wav(BODY) + surplus).samples, floats(BODY))


def test_samples_that_look_like_a_chunk_do_not_end_a_stale_file(hear):
    body = BODY[:2000] + chunk(b"loud", bytes(8)) + BODY
    assert_array_equal(hear(wav(body, 2000)).samples, floats(body))


@pytest.mark.parametrize("padded", [True, False])
def test_long_and_odd_chunks_may_precede_the_samples(hear, padded):
    before = chunk(b"JUNK", bytes(5001)) + chunk(b"note", b"odd", padded=padded)
    assert_array_equal(hear(wav(BODY, before=before)).samples, floats(BODY))


@pytest.mark.parametrize("shift", [0, 8])
def test_24_bits_may_lie_at_either_end_of_32(hear, shift):
    integers = np.random.default_rng(0).integers(-(1 << 23), 1 << 23, (999, 1), np.int32)
    heard = hear(wav((integers << shift).tobytes(), bits=24, frame_bytes=4))
    assert_array_equal(heard.samples, integers / 2**23)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("container", ["wav", "w64"])
@pytest.mark.parametrize("codec", ["pcm_f32le", "pcm_f64le"])
@pytest.mark.parametrize("copied_bytes", [0, 1 << 24])  # libsndfile reads a copy, or calls Python
def test_ffmpegs_extensible_floats_are_floats(
    hear, monkeypatch, codec, container, piped, copied_bytes
):
    monkeypatch.setattr("ascgpu.audio.decoders._MOST_COPIED_BYTES", copied_bytes)
    heard = hear(by_ffmpeg(hum(), container, codec, piped=piped))
    assert_array_equal(heard.samples, hum())
    assert heard.disagreement is None


def test_joined_files_are_all_read(hear):
    second = by_soundfile(hum(1), "WAV", "PCM_24")
    heard = hear(wav(BODY, after=TRAILERS["LIST"]) + second)
    assert_array_equal(heard.samples, np.concatenate([floats(BODY), as_soundfile_reads(second)]))
    assert heard.disagreement is None


def test_a_file_may_outgrow_its_32_bit_size(save):
    path = save(wav(BODY))
    with path.open("r+b") as file:  # sparse, so it takes no room
        file.seek(44 + len(BODY))
        file.write(BODY)
        file.seek(44 + (1 << 32))
        file.write(BODY)
    with Recording(path) as recording:
        assert recording.skip(1 << 31) == 1 << 31
        assert_array_equal(rest_of(recording), floats(BODY))


def counting_sector(sectors):
    return struct.pack("<32h", *(1 if sectors >> bit & 1 else -1 for bit in range(32))) + bytes(448)


COMMENT = b"Recorded at 00:00:00 by AudioMoth 24E1. Amplitude threshold was 5%.\0"


@pytest.mark.parametrize(
    "name,before",
    [("20240101_000000T.WAV", b""), ("a.wav", chunk(b"LIST", b"INFO" + chunk(b"ICMT", COMMENT)))],
    ids=["by name", "by comment"],
)
def test_an_audiomoths_quiet_stretches_get_their_true_length(hear, name, before):
    first, second = BODY[: 4096 - 44 - len(before)], BODY[:1024]
    stored = first + counting_sector(700) + second + counting_sector(3) + BODY
    heard = hear(wav(stored, before=before), name)
    expected = first + bytes(700 * 512) + second + bytes(3 * 512) + BODY
    assert_array_equal(heard.samples, floats(expected))
    assert heard.disagreement is None


def test_the_limit_on_an_audiomoths_gaps_is_on_the_whole_file(save):
    stored = BODY[: 512 - 44] + 100 * counting_sector(1 << 22) + BODY[:1024]
    path = save(wav(stored), "20240101_000000T.WAV")
    with pytest.raises(BadFile, match="add up to 1864 hours"), Recording(path) as recording:
        recording.skip(1)


def test_a_stale_big_endian_file_is_named(hear):
    stale, whole = (by_soundfile(hum(seconds), "WAV", endian="BIG") for seconds in (1, 3))
    assert hear(stale + whole[len(stale) :]).disagreement.endswith("holds 1.0 s")


def test_an_ordinary_time_stamp_does_not_mark_a_triggered_file(hear):
    assert hear(wav(BODY), "20240101T120000.wav").is_plain
