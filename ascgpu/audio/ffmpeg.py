"""The first audio stream of any container, through PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby

import av
from av.container import InputContainer
from av.stream import Discard

from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.stream import BLOCK_FRAMES, TOLERATED_SECONDS, Block, Stream, undecodable
from ascgpu.core.errors import BadFile

_STATING_LENGTH = "mov,ogg,aiff,caf,nistsphere,wv,ape,tta"
_OTHER_CONTAINERS = (
    "matroska,avi,asf,flv,mpeg,mpegts,mp3,aac,loas,ac3,eac3,amr,gsm,wav,w64,au,flac,voc,ircam"
)
_OPTIONS = {
    # Playlists and scripts name further files and addresses. Neither list admits them.
    "format_whitelist": f"{_STATING_LENGTH},{_OTHER_CONTAINERS}",
    "protocol_whitelist": "none",
}
_WAV_OPTIONS = _OPTIONS | {"ignore_length": "1"}  # we have already determined its true end
_MP3_LENGTH = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\t\x0b\r\x0f]|VBRI.{10})(.{4})", re.S)
_TAG_OR_PADDING = b"ID3", b"TAG", b"APETAGEX", b"LYRICS", bytes(4)
_CLOCK_TIME = re.compile(r"(\d+):(\d+):(\d+\.?\d*)")


def _declared_seconds(
    container: InputContainer, audio: av.AudioStream, content: ByteRange
) -> float | None:
    """Where a file states no length FFmpeg estimates one, and does not say that it did."""
    kind = container.format.name.partition(",")[0]
    if kind == "mp3":
        rate = audio.codec_context.sample_rate
        if not (length := _MP3_LENGTH.search(content.read_at(0, 64))) or not rate:
            return None
        return int.from_bytes(length[1]) * (1152 if rate >= 32000 else 576) / rate or None
    if kind == "matroska":
        if clock := _CLOCK_TIME.match(audio.metadata.get("DURATION", "")):
            return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3]) or None
        # Only an estimate gives a Matroska stream a duration of its own.
        is_stated = container.duration and not audio.duration
        return (container.duration or 0) / av.time_base if is_stated else None
    if kind in _STATING_LENGTH.split(",") and audio.duration and audio.time_base:
        return float(audio.duration * audio.time_base)
    return None


def _frames(
    container: InputContainer, audio: av.AudioStream, stream: Stream
) -> Iterator[av.AudioFrame]:
    """A few bad packets are usual: the last of a cut file, or a tag between joined files."""
    packets, lost_seconds = container.demux(audio), 0.0
    while True:
        try:
            packet = next(packets)
        except StopIteration:
            return
        except av.FFmpegError:  # some containers report a cut in this way
            stream.is_broken = True
            return
        try:
            yield from audio.decode(packet)
        except av.FFmpegError:
            if bytes(packet).startswith(_TAG_OR_PADDING):
                continue
            stream.is_broken = True
            lost_seconds += float((packet.duration or 0) * (audio.time_base or 0))
            if lost_seconds > TOLERATED_SECONDS:
                raise


def _gathered(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Frames of one layout, joined into long ones, since each conversion has a fixed cost."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # the queue would refuse a gap in the time stamps
        queue.write(frame)
        if queue.samples >= BLOCK_FRAMES and (joined := queue.read()):
            yield joined
    if joined := queue.read():
        yield joined


def _blocks(frames: Iterator[av.AudioFrame]) -> Iterator[Block]:
    def layout(frame: av.AudioFrame) -> tuple[int, str, str]:
        return frame.rate, frame.layout.name, frame.format.name

    for (rate, *_), similar_frames in groupby(frames, layout):
        converter = av.AudioResampler("flt")  # to interleaved floats: the rate stays
        for frame in chain(_gathered(similar_frames), [None]):
            for floats in converter.resample(frame):
                yield Block(floats.to_ndarray().reshape(floats.samples, -1), rate)


@contextmanager
def _explaining_failures(content: ByteRange) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        content.raise_failure()
        raise undecodable(error.strerror or "FFmpeg refused it") from error
    content.raise_failure()


def _choose_audio(container: InputContainer) -> av.AudioStream:
    if not container.streams.audio:
        raise BadFile("has no audio stream")
    audio = next((track for track in container.streams.audio if track.codec_context), None)
    if audio is None:
        raise undecodable("FFmpeg has no decoder for its audio")
    for track in container.streams:
        if track is not audio:
            track.discard = Discard.all
    audio.codec_context.thread_count = 1  # a pool of threads would cost more than a clip does
    return audio


@contextmanager
def open_stream(content: ByteRange) -> Iterator[Stream]:
    def blocks() -> Iterator[Block]:
        with _explaining_failures(content):
            yield from _blocks(_frames(container, audio, stream))

    options = _WAV_OPTIONS if content.read_at(8, 4) == b"WAVE" else _OPTIONS
    with (
        _explaining_failures(content),
        av.open(content, "r", container_options=options) as container,
    ):
        audio = _choose_audio(container)
        stream = Stream(blocks(), _declared_seconds(container, audio, content))
        yield stream
