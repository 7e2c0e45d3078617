"""Damage keeps its length of time, so that what follows stays where its labels say."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ascgpu.audio.recording import Recording
from tests.audio.files import by_ffmpeg, by_soundfile, hum, id3_tag

RATE, SECONDS, BURST_START, BURST_SECONDS = 48000, 8, 7.6, 0.2
SOUND = hum(SECONDS, RATE)
SOUND[round(BURST_START * RATE) :][: round(BURST_SECONDS * RATE)] += 5 * hum(
    BURST_SECONDS, RATE, hertz=1000
)


def encoded(container, codec, **options):
    return lambda: by_ffmpeg(SOUND, container, codec, RATE, **options)


MAKERS = {
    "cbr mp3": encoded("mp3", "libmp3lame"),
    "cbr mp3 without xing": encoded("mp3", "libmp3lame", piped=True),
    "vbr mp3": encoded("mp3", "libmp3lame", quality=2),
    "vbr mp3 without xing": encoded("mp3", "libmp3lame", quality=2, piped=True),
    "adts": encoded("adts", "aac"),
    "m4a": encoded("ipod", "aac"),
    "vorbis": lambda: by_soundfile(SOUND, "OGG", rate=RATE),
    "opus": encoded("ogg", "libopus"),
    "flac": lambda: by_soundfile(SOUND, "FLAC", rate=RATE),
    "piped flac": encoded("flac", "flac", piped=True),
    "webm": encoded("webm", "libopus"),
    "piped webm": encoded("webm", "libopus", piped=True),
}
GUESSED = "vbr mp3 without xing", "adts"


@cache
def content_of(kind):
    return MAKERS[kind]()


def damaged(content, *shares, filling=bytes(4096)):
    content = bytearray(content)
    for share in shares:
        start = int(share * len(content))
        content[start : start + len(filling)] = filling
    return bytes(content)


def time_of_burst(heard):
    samples, width = heard.samples[:, 0].clip(-1, 1), round(BURST_SECONDS * RATE)
    sums = np.cumsum(samples * np.exp(2j * np.pi * 1000 / RATE * np.arange(len(samples))))
    return np.abs(sums[width:] - sums[:-width]).argmax() / RATE


@pytest.mark.parametrize("kind", MAKERS)
def test_a_burst_after_damage_stays_at_its_time(hear, kind):
    content = content_of(kind)
    whole = hear(content)
    assert whole.disagreement is None
    assert (expected := time_of_burst(whole)) == pytest.approx(BURST_START, abs=0.03)
    for filling in bytes(4096), np.random.default_rng(0).bytes(4096):
        heard = hear(damaged(content, 0.4, filling=filling))
        tolerance = 0.05 if kind in GUESSED else 0.002
        assert time_of_burst(heard) == pytest.approx(expected, abs=tolerance)
        np.testing.assert_allclose(heard.samples[:RATE], whole.samples[:RATE], atol=1e-5)
        assert np.count_nonzero(heard.samples[RATE:] == 0) > 0.05 * RATE
        assert heard.disagreement.startswith("is damaged")
        assert ("later times may be early" in heard.disagreement) == (kind in GUESSED)


@pytest.mark.parametrize("kind", ["cbr mp3 without xing", "vbr mp3", "m4a", "vorbis", "flac"])
def test_each_of_several_gaps_keeps_its_time(hear, kind):
    whole, heard = hear(content_of(kind)), hear(damaged(content_of(kind), 0.25, 0.6))
    assert time_of_burst(heard) == pytest.approx(time_of_burst(whole), abs=0.002)
    # A Xing header gives only the sum of the gaps.
    assert ("may be early" in heard.disagreement) == (kind == "vbr mp3")


@pytest.mark.parametrize("page", [2, -3], ids=["first", "late"])
def test_any_page_of_an_ogg_may_be_lost(hear, page):
    pages = content_of("opus").split(b"OggS")[1:]
    pages[page] = pages[page][:100] + b"xx" + pages[page][102:]
    heard = hear(b"".join(b"OggS" + page for page in pages))
    assert time_of_burst(heard) == pytest.approx(BURST_START, abs=0.02)
    assert heard.seconds == pytest.approx(SECONDS, abs=0.02)
    assert heard.disagreement.startswith("is damaged: 1.0")


def test_damage_just_before_the_last_page_of_an_ogg_keeps_its_time(hear):
    content = content_of("vorbis")
    spoiled = content.rindex(b"OggS") - 100
    whole, heard = hear(content), hear(content[:spoiled] + b"xx" + content[spoiled + 2 :])
    assert heard.seconds == pytest.approx(whole.seconds, abs=0.025)


@pytest.mark.parametrize("kind", ["webm", "piped webm"])
def test_a_webm_that_ends_at_damage_is_named(hear, kind):
    content = content_of(kind)
    last_cluster = content.rindex(b"\x1f\x43\xb6\x75")
    heard = hear(damaged(content, (last_cluster + 200) / len(content), filling=bytes(1000)))
    assert f"holds {heard.seconds:.1f} s" in heard.disagreement


def test_damage_is_named_before_the_end_is_reached(save):
    with Recording(save(damaged(content_of("cbr mp3"), 0.2))) as recording:
        recording.skip(RATE // 2)
        assert recording.disagreement() is None
        recording.skip(3 * RATE)
        assert recording.disagreement().startswith("is damaged")


@pytest.mark.parametrize("kind", ["cbr mp3", "vbr mp3 without xing", "adts"])
def test_padding_and_tags_between_joined_files_are_no_damage(hear, kind):
    content = content_of(kind)
    whole = hear(content)
    picture = id3_tag(30_000)[:10] + np.random.default_rng(0).bytes(30_000)
    last_tag = b"TAG" + bytes(125) if "mp3" in kind else b""
    joined = hear(content + last_tag + picture + content)
    assert joined.seconds == pytest.approx(2 * whole.seconds, abs=0.1)
    assert joined.disagreement is None
    padded = hear(content + bytes(5000))
    assert_array_equal(padded.samples[: 7 * RATE], whole.samples[: 7 * RATE])
    assert padded.disagreement is None


def test_zeros_before_an_mp3_are_no_damage(hear):
    content = content_of("cbr mp3 without xing")
    bare = content[content.index(b"\xff\xfb") :]
    heard = hear(id3_tag() + bytes(5000) + bare)
    assert_array_equal(heard.samples, hear(bare).samples)
    assert heard.disagreement is None
