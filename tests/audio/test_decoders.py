import contextlib
import io
from functools import cache

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from ascgpu.audio import decoders, recording
from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile
from tests.audio.files import (
    RATE,
    as_soundfile_reads,
    assert_hum,
    by_ffmpeg,
    by_soundfile,
    hum,
    id3_tag,
    read,
    rest_of,
)

SECONDS = 6  # more than one of the decoders' blocks
SOUND = hum(SECONDS)
MAKERS = {
    "wav": lambda: by_soundfile(SOUND, "WAV", "PCM_24"),
    "w64": lambda: by_soundfile(SOUND, "W64"),
    "gsm": lambda: by_soundfile(SOUND, "WAV", "GSM610"),
    "aiff": lambda: by_soundfile(SOUND, "AIFF"),
    "caf": lambda: by_soundfile(SOUND, "CAF"),
    "au": lambda: by_soundfile(SOUND, "AU"),
    "flac": lambda: by_soundfile(SOUND, "FLAC"),
    "vorbis": lambda: by_soundfile(hum(SECONDS, 32000), "OGG", rate=32000),
    "opus": lambda: by_ffmpeg(SOUND, "ogg", "libopus"),
    "mp3": lambda: by_ffmpeg(SOUND, "mp3", "libmp3lame"),
    "webm": lambda: by_ffmpeg(SOUND, "webm", "libopus"),
    "mkv video": lambda: by_ffmpeg(SOUND, "matroska", "flac", video_seconds=9),
    "piped flac": lambda: by_ffmpeg(SOUND, "flac", "flac", piped=True),
    "aac": lambda: by_ffmpeg(SOUND, "adts", "aac"),
    "m4a": lambda: by_ffmpeg(SOUND, "ipod", "aac"),
    "mov video": lambda: by_ffmpeg(SOUND, "mov", "alac", video_seconds=9),
    "mp3 in wav": lambda: by_ffmpeg(SOUND, "wav", "libmp3lame"),
    "piped mp3": lambda: by_ffmpeg(SOUND, "mp3", "libmp3lame", piped=True),
    "piped webm": lambda: by_ffmpeg(SOUND, "webm", "libopus", piped=True),
    "piped aiff": lambda: by_ffmpeg(SOUND, "aiff", "pcm_s16be", piped=True),
    "flac in ogg": lambda: by_ffmpeg(SOUND, "ogg", "flac"),
}
# An MP4's index comes last, and nothing shows a cut in these piped files.
UNNAMED_WHEN_CUT = "m4a", "mov video", "piped mp3", "piped webm", "piped aiff"
NAMED_WHEN_CUT = [kind for kind in MAKERS if kind not in UNNAMED_WHEN_CUT]


@cache
def content_of(kind):
    return MAKERS[kind]()


@pytest.mark.parametrize("kind", MAKERS)
def test_a_file_is_read_to_its_end_whole_or_in_pieces(hear, save, kind):
    heard = hear(content_of(kind))
    assert heard.seconds == pytest.approx(SECONDS, abs=0.11)  # some encoders pad
    assert_hum(heard.samples, heard.rate)
    assert heard.disagreement is None
    with Recording(save(content_of(kind))) as opened:
        assert opened.skip(70_001) == 70_001
        assert_array_equal(rest_of(opened, 999), heard.samples[70_001:])
        assert opened.skip(1) == 0


@pytest.mark.parametrize("kind", NAMED_WHEN_CUT)
def test_half_a_file_is_used_and_named(hear, kind):
    content = content_of(kind)
    whole, half = hear(content), hear(content[: len(content) // 2])
    assert 1 < half.seconds < 3.3
    assert_array_equal(half.samples[:RATE], whole.samples[:RATE])
    assert f"holds {half.seconds:.1f} s" in half.disagreement


@pytest.mark.parametrize("kind", ["flac", "vorbis", "mp3", "piped flac", "piped mp3", "aac"])
def test_id3_tags_change_nothing(hear, kind):
    tagged = hear(id3_tag(50_000) + content_of(kind) + b"TAG" + bytes(125))
    assert_array_equal(tagged.samples, hear(content_of(kind)).samples)
    assert tagged.disagreement is None


@pytest.mark.parametrize(
    "container,codec", [("mp3", "libmp3lame"), ("ipod", "aac"), ("webm", "libopus")]
)
def test_a_tag_need_not_be_utf8(hear, container, codec):
    content = by_ffmpeg(SOUND, container, codec, title="caf?? noise")
    assert b"caf??" in content
    heard = hear(content.replace(b"caf??", b"caf\xe9\xff"))
    assert_array_equal(heard.samples, hear(content).samples)


@pytest.mark.parametrize("container,subtype", [("FLAC", "PCM_24"), ("OGG", "VORBIS")])
@pytest.mark.parametrize("is_large", [False, True])
def test_flac_and_vorbis_have_soundfiles_values(hear, monkeypatch, container, subtype, is_large):
    if is_large:
        monkeypatch.setattr(recording, "MOST_BYTES_IN_MEMORY", 0)
        monkeypatch.setattr(decoders, "_MOST_COPIED_BYTES", 0)
    content = by_soundfile(hum(5, channels=2), container, subtype)
    assert_array_equal(hear(content).samples, as_soundfile_reads(content))


def test_a_flac_file_is_read_past_a_stale_length(hear):
    content = content_of("flac")
    heard = hear(content[:22] + RATE.to_bytes(4) + content[26:])
    assert_array_equal(heard.samples, as_soundfile_reads(content))
    assert heard.disagreement == "declares 1.0 s but holds 6.0 s"


def never_closed(container):
    """The file while it is being written, and afterwards."""
    target = io.BytesIO()
    with soundfile.SoundFile(target, "w", RATE, 1, "PCM_16", format=container) as file:
        file.write(SOUND)
        unfinished = target.getvalue()
    return unfinished, target.getvalue()


@pytest.mark.parametrize("container", ["WAV", "RF64", "W64", "CAF"])
def test_a_file_that_was_never_closed_is_read(hear, container):
    unfinished, finished = never_closed(container)
    assert_array_equal(hear(unfinished).samples, as_soundfile_reads(finished))


@pytest.mark.parametrize("container", ["AIFF", "AU"])
def test_an_unfinished_file_that_the_libraries_cannot_read_is_refused(hear, container):
    with pytest.raises(BadFile, match="cannot be decoded"):
        hear(never_closed(container)[0])


def test_an_aiff_with_a_stale_length_is_named_but_not_one_with_a_long_tag(hear):
    content = content_of("aiff")
    stale = by_soundfile(SOUND[:RATE], "AIFF")
    assert hear(stale + content[len(stale) :]).disagreement.endswith("holds 1.0 s")
    assert hear(content + b"ID3 " + (5010).to_bytes(4) + id3_tag(5000)).disagreement is None


def test_an_mp3s_length_is_not_estimated_from_its_loud_start(hear):
    samples = hum(8)
    samples[:RATE] += np.random.default_rng(0).normal(0, 0.2, (RATE, 1))
    samples[2 * RATE :] = 0
    heard = hear(by_ffmpeg(samples, "mp3", "libmp3lame", piped=True, quality=4))
    assert heard.seconds == pytest.approx(8, abs=0.11)
    assert heard.disagreement is None


ENCODERS = {
    "vorbis": lambda samples, rate: by_soundfile(samples, "OGG", rate=rate),
    "opus": lambda samples, rate: by_ffmpeg(samples, "ogg", "libopus", rate),
    "flac": lambda samples, rate: by_soundfile(samples, "FLAC", rate=rate),
    "aac": lambda samples, rate: by_ffmpeg(samples, "adts", "aac", rate),
    "mp3": lambda samples, rate: by_ffmpeg(samples, "mp3", "libmp3lame", rate, piped=True),
}


@pytest.mark.parametrize("first,second", [(name, name) for name in ENCODERS] + [("vorbis", "opus")])
@pytest.mark.parametrize("channels,rate", [((1, 1), RATE), ((1, 2), 24000), ((2, 1), 8000)])
def test_chained_parts_take_the_first_ones_format(hear, first, second, channels, rate):
    content = ENCODERS[first](hum(1, RATE, channels[0]), RATE)
    heard = hear(content + ENCODERS[second](hum(2, rate, channels[1], hertz=500), rate))
    assert heard.samples.shape[1] == channels[0]
    assert heard.seconds == pytest.approx(3, abs=0.35 if first in ("aac", "mp3") else 0.001)
    assert_hum(heard.samples[: heard.rate], heard.rate)
    assert_hum(heard.samples[-3 * heard.rate // 2 :, -1:], heard.rate, hertz=500)
    assert heard.disagreement is None


@pytest.mark.parametrize("kind", ["vorbis", "opus"])
def test_an_ogg_needs_no_end_flag(hear, kind):
    content = content_of(kind)
    whole, heard = hear(content), hear(content[: content.rindex(b"OggS")])
    assert heard.seconds > SECONDS - 1.5
    assert_array_equal(heard.samples, whole.samples[: len(heard.samples)])
    assert heard.disagreement is None


def test_a_chain_may_break_off_in_the_headers_of_a_link(hear):
    heard = hear(content_of("vorbis") + content_of("vorbis")[:200])
    assert heard.disagreement == "is cut off or damaged, and holds 6.0 s"


@pytest.mark.parametrize("channels", [2, 8, 19])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_ffmpeg_keeps_every_channel_and_value(hear, channels, subtype):
    content = by_soundfile(hum(0.5, channels=channels), "AIFF", subtype)
    assert_array_equal(hear(content).samples, as_soundfile_reads(content))


def test_a_video_may_lack_sound(hear):
    with pytest.raises(BadFile, match="has no audio stream"):
        hear(by_ffmpeg(None, "mp4", None, video_seconds=2))


@pytest.mark.parametrize(
    "name,text",
    [
        ("a.ffconcat", "ffconcat version 1.0\nfile other.mp3\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{other}\n#EXT-X-ENDLIST\n"),
    ],
    ids=["concat", "hls"],
)
def test_a_playlist_opens_no_other_file(save, monkeypatch, name, text):
    other = save(content_of("mp3"), "other.mp3")
    monkeypatch.chdir(other.parent)
    with pytest.raises(BadFile, match="cannot be decoded"):
        read(save(text.format(other=other).encode(), name))


@pytest.mark.parametrize("kind", MAKERS)
def test_damage_gives_audio_or_a_bad_file_and_nothing_else(hear, kind):
    random = np.random.default_rng(0)
    for size in 30, 100, 3000, 3000, 9000:
        content = np.frombuffer(content_of(kind), np.uint8)[:size].copy()
        content[random.integers(0, min(size, 200), 3)] = random.integers(0, 256, 3)
        with contextlib.suppress(BadFile):
            assert len(hear(content.tobytes()).samples)
