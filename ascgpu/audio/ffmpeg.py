"""The first audio stream of any container, through PyAV, with silence where audio was lost.

A gap is measured by the time stamps where a container stores them. MP3, ADTS and their like have
none (FFmpeg makes them up by counting), so there it is measured by the bytes that were lost.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from ascgpu.audio import wav
from ascgpu.audio.blocks import Block, Findings, LastPage, silence, undecodable
from ascgpu.audio.byte_range import ByteRange
from ascgpu.core.errors import BadFile

_STATING_LENGTH = "mov", "ogg", "aiff", "au", "caf", "nistsphere", "wv", "ape", "tta"
_SKIPPING_QUIETLY = "matroska", "asf", "flv", "mpeg", "mpegts"  # over damage, with no error
_STAMPED = "mov", "ogg", "flac", "wv", "ape", "tta", *_SKIPPING_QUIETLY
_OTHERS = "avi", "mp3", "aac", "loas", "ac3", "eac3", "amr", "gsm", "wav", "voc", "ircam"
_OPTIONS = {
    # Playlists and scripts name further files and addresses. Neither list admits them.
    "format_whitelist": ",".join({*_STATING_LENGTH, *_STAMPED, *_OTHERS}),
    "protocol_whitelist": "none",
}
_MOST_HEADER_BYTES = 2000  # before the first frame of an MP3: its Xing frame, or half of another
_MOST_FRAMING_BYTES = 256  # between two packets of a container that holds nothing else
_MOST_SETUP_BYTES = 8  # some phones store a codec's settings as if they were a packet
_JITTER_SECONDS = 0.03  # of time stamps
_JITTER_BESIDE_VIDEO = 0.1
_LATEST_START = 1.0  # seconds by which the sound of a whole video may follow its picture
_LEAST_BYTES_A_SECOND = 500  # keeps a damaged number from asking for hours of silence
_CONVINCING_PACKETS = 3  # in a row after damage, where noise may pass for a packet
_NEARBY_PACKETS = 50  # on each side of a gap, whose sizes stand for those that were lost
_GATHERED_FRAMES = 1 << 14  # the queue is copied whenever it grows, so more would be slower


@dataclass(slots=True)
class _Decoded:
    """A packet that gave no error."""

    packet: av.Packet
    frames: list[av.AudioFrame]
    seconds: float
    lost_bytes: int  # just before it


class _Gap(NamedTuple):
    seconds: float


class _Mp3Header(NamedTuple):
    packets: int
    size: int  # of the file, in bytes


def _kind(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


@contextmanager
def _opened(content: ByteRange) -> Iterator[av.AudioStream]:
    format, options = None, _OPTIONS
    if wav.is_wav(content.read_at(0, 12)):  # it has already been cut to its true end
        format, options = "wav", _OPTIONS | {"ignore_length": "1"}
    view = content.part(0, content.size)  # with a position of its own
    try:
        container = av.open(view, "r", format, container_options=options)
        if _kind(container) == "aac":  # its parser would hide where bytes were passed over
            container.close()
            view.seek(0)
            container = av.open(view, "r", container_options=options | {"fflags": "noparse"})
        with container:
            yield _choose_audio(container)
    except av.FFmpegError as error:
        view.raise_failure()
        raise undecodable(error.strerror or "FFmpeg refused it") from error
    view.raise_failure()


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
    if audio.codec_context.name == "flac":
        audio.codec_context.options = {"err_detect": "crccheck+explode"}
    return audio


def _mp3_header(content: ByteRange) -> _Mp3Header | None:
    """Where an MP3 states no length FFmpeg estimates one, and does not say that it did."""
    head = content.read_at(0, 64)
    for name, packets_at, size_at in (b"Xing", 8, 12), (b"Info", 8, 12), (b"VBRI", 14, 10):
        if (at := head.find(name)) >= 0:
            packets, size = (int.from_bytes(head[at + n :][:4]) for n in (packets_at, size_at))
            is_joined = content.size > 1.1 * size  # it then speaks only for the first part
            return _Mp3Header(packets, size) if packets and not is_joined else None
    return None


def _declared_seconds(audio: av.AudioStream, content: ByteRange) -> float | None:
    container, rate = _container(audio), audio.codec_context.sample_rate
    kind = _kind(container)
    if kind == "mp3" and rate and (header := _mp3_header(content)):
        return header.packets * (1152 if rate >= 32000 else 576) / rate
    if kind == "caf" and rate and audio.codec_context.name.startswith("pcm"):
        return audio.frames / rate or None  # its duration comes from the file's size
    if kind == "matroska":
        try:
            hours, minutes, seconds = map(float, audio.metadata.get("DURATION", "").split(":"))
        except ValueError:
            # Only an estimate gives a Matroska stream a duration of its own.
            is_stated = container.duration and not audio.duration
            return (container.duration or 0) / av.time_base if is_stated else None
        return 3600 * hours + 60 * minutes + seconds or None
    return _seconds(audio, audio.duration) or None if kind in _STATING_LENGTH else None


def _container(audio: av.AudioStream) -> InputContainer:
    assert isinstance(audio.container, InputContainer)
    return audio.container


def _seconds(audio: av.AudioStream, ticks: int | None) -> float:
    return float((ticks or 0) * (audio.time_base or 0))


def _packets(audio: av.AudioStream, findings: Findings) -> Iterator[av.Packet]:
    try:
        yield from _container(audio).demux(audio)
    except av.FFmpegError:  # some containers report a cut in this way
        findings.is_cut = True


def _end_of_tags(content: ByteRange, offset: int) -> int:
    """Tags lie at the end of a file, and so also between files that were joined."""
    while True:
        head = content.read_at(offset, 16)
        if size := wav.id3v2_size(head):
            offset += size
        elif head.startswith(b"TAG"):
            offset += 128
        elif head.startswith(b"APETAGEX"):
            offset += 32 + int.from_bytes(head[12:], "little")
        else:
            return content.size if head.startswith(b"LYRICS") else offset


def _is_preamble(leading: bytes) -> bool:
    """Whether the bytes before the first packet are harmless. Padding ends just at a frame."""
    rest = leading.lstrip(b"\0")
    is_padded = not rest or rest[0] == 0xFF
    return len(rest if is_padded else leading) <= _MOST_HEADER_BYTES


def _has_stale_size(content: ByteRange, position: int) -> bool:
    """FFmpeg reads AIFF and CAF as far as they declare. A chunk must follow, or it is audio."""
    if content.size - position <= _MOST_HEADER_BYTES:
        return False
    following = content.read_at(position, 6).removeprefix(b"\0")
    return not (wav.is_chunk_name(following) and following[4] == 0)


def _decoded(audio: av.AudioStream, content: ByteRange, findings: Findings) -> Iterator[_Decoded]:
    kind, decode = _kind(_container(audio)), audio.codec_context.decode
    is_bare = kind in ("mp3", "aac")  # nothing but tags belongs between its packets
    position = end_of_tags = lost_bytes = 0
    doubted: list[_Decoded] = []
    for packet in _packets(audio, findings):
        start, size, lost_here = packet.pos, packet.size, 0
        if start is None:
            start = position
        is_skipping = is_bare and start > position
        if is_skipping and (position or not _is_preamble(content.read_at(0, start))):
            end_of_tags = max(end_of_tags, _end_of_tags(content, position))
            lost_here = max(0, start - max(position, end_of_tags))
        position = start + size
        if start < end_of_tags:  # a picture in a tag may look like packets, and swallow true ones
            if position - end_of_tags > _MOST_HEADER_BYTES:
                lost_bytes += position - end_of_tags
            continue
        frames: list[av.AudioFrame] | None
        try:
            frames = decode(packet)
            if kind == "mp3" and size and not memoryview(packet)[0]:  # its decoder skips zeros
                frames = None
        except av.FFmpegError:
            frames = None
        if not frames and is_bare and (end := _end_of_tags(content, start)) > start:
            end_of_tags = end
        elif frames is None:
            lost_here += size
        if lost_here:
            lost_bytes += lost_here + sum(item.packet.size for item in doubted)
            doubted = []
        if frames is None or not (size or frames):
            continue
        if lost_bytes and not (size or doubted):  # only what the decoder still held follows
            findings.is_cut, lost_bytes = True, 0
        seconds = 0.0
        for frame in frames:
            seconds += frame.samples / frame.rate
        if not lost_bytes:
            yield _Decoded(packet, frames, seconds, 0)
            continue
        doubted.append(_Decoded(packet, frames, seconds, 0 if doubted else lost_bytes))
        if len(doubted) == _CONVINCING_PACKETS:
            yield from doubted
            doubted, lost_bytes = [], 0
    yield from doubted
    if lost_bytes and not doubted:
        is_padding = is_bare and not any(content.read_at(position - lost_bytes, lost_bytes))
        findings.is_cut |= not is_padding
    if kind in ("aiff", "caf") and _has_stale_size(content, position):
        findings.declared_seconds, findings.is_cut = None, True


def _gaps_by_bytes(content: ByteRange, findings: Findings) -> Iterator[float]:
    """The seconds of each gap in turn. They depend on the whole file, which is decoded for it."""
    with _opened(content) as audio:
        header = _mp3_header(content) if _kind(_container(audio)) == "mp3" else None
        ending = Findings()
        rows = [(d.packet.size, d.seconds, d.lost_bytes) for d in _decoded(audio, content, ending)]
    sizes, seconds, lost_bytes = np.array(rows).T
    places = np.flatnonzero(lost_bytes)
    nearby = [sizes[max(0, at - _NEARBY_PACKETS) : at + _NEARBY_PACKETS] for at in places]
    packets = lost_bytes[places] / [max(1, some.mean()) for some in nearby]
    # At a constant bit rate, sizes differ by a byte of padding, and whole packets were lost.
    is_known = all(np.ptp(some) <= 2 for some in nearby)
    is_known &= bool(np.abs(packets - packets.round()).max() < 0.1)
    is_complete = header and content.size >= header.size and not ending.is_cut
    if header and is_complete and not is_known and 0 <= header.packets - len(rows) <= content.size:
        packets *= (header.packets - len(rows)) / packets.sum()
        is_known = len(places) == 1
    findings.is_loss_known &= is_known and bool(places[0])  # at the start, headers were lost too
    yield from np.diff(packets.cumsum().round(), prepend=0) * np.median(seconds)


def _timed_by_bytes(
    decoded: Iterator[_Decoded], content: ByteRange, findings: Findings
) -> Iterator[av.AudioFrame | _Gap]:
    gaps = _gaps_by_bytes(content, findings)  # it only starts at the first damage
    for item in decoded:
        if item.lost_bytes:
            yield _Gap(next(gaps, 0.0))
        yield from item.frames


def _timed_by_stamps(
    decoded: Iterator[_Decoded],
    audio: av.AudioStream,
    content: ByteRange,
    findings: Findings,
    last_ogg_page: LastPage | None,
) -> Iterator[av.AudioFrame | _Gap]:
    """Stamps also jump in whole files, as at a pause. So a gap needs a sign of damage too."""
    container = _container(audio)
    kind, is_alone = _kind(container), len(container.streams) == 1
    is_suspect = kind == "flac" or last_ogg_page is not None  # they come here only when faulty
    jitter = 0.001 if kind == "flac" else _JITTER_SECONDS if is_alone else _JITTER_BESIDE_VIDEO
    time = 0.0 if is_suspect or kind == "matroska" else _seconds(audio, audio.start_time)
    position, least_jump = _MOST_HEADER_BYTES, jitter if is_alone else _LATEST_START
    for item in decoded:
        packet, frames, seconds = item.packet, item.frames, item.seconds
        if not (frames or item.lost_bytes):  # as the first packet of Vorbis
            continue
        # Near damage FFmpeg joins FLAC's frames into one packet, with the stamp of another.
        stamp = frames[0].time if frames and (kind != "flac" or len(frames) == 1) else None
        start = packet.pos or position
        if last_ogg_page and start >= last_ogg_page.offset and is_alone:
            # FFmpeg stamps the last page by counting on. Its own end says where it belongs.
            rest = [item, *decoded]
            frames = [frame for later in rest for frame in later.frames]
            stamp = _seconds(audio, last_ogg_page.granule) - sum(d.seconds for d in rest)
        jump = 0.0 if stamp is None else stamp - time
        has_skipped = kind in _SKIPPING_QUIETLY and start - position > _MOST_FRAMING_BYTES
        has_failed = item.lost_bytes > _MOST_SETUP_BYTES
        if has_failed or (jump > least_jump and (is_suspect or has_skipped)):
            findings.is_loss_known &= jump > 0 or is_suspect  # a later stamp will then show it
            yield _Gap(max(0, jump))
        elif findings.is_damaged and jump < -_JITTER_BESIDE_VIDEO:  # a stamp itself was damaged
            findings.is_loss_known = False
        time, position, least_jump = time + jump + seconds, start + packet.size, jitter
        yield from frames
    if findings.is_damaged and not findings.lost_seconds:
        findings.is_loss_known = False
    if kind == "matroska" and is_alone:  # from damage in its last cluster, it skips to the end
        if findings.declared_seconds:
            findings.is_cut |= time < findings.declared_seconds - _JITTER_BESIDE_VIDEO
        else:
            findings.is_cut |= content.size - position > _MOST_FRAMING_BYTES


def _gathered(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Frames of one layout, joined into long ones, since each conversion has a fixed cost."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # the queue would refuse a gap in the time stamps
        queue.write(frame)
        if queue.samples >= _GATHERED_FRAMES and (joined := queue.read()):
            yield joined
    if joined := queue.read():
        yield joined


def _blocks(frames: Iterator[av.AudioFrame]) -> Iterator[Block]:
    """From frames of one layout."""
    converter = av.AudioResampler("flt")  # to interleaved floats: the rate stays
    for frame in _gathered(frames):
        if frame.format.name == "fltp" and frame.layout.nb_channels <= 2:  # as most codecs give
            planes = [np.frombuffer(memoryview(p), np.float32, frame.samples) for p in frame.planes]
            yield Block(np.stack(planes, axis=1), frame.rate)
        else:
            for floats in converter.resample(frame):
                yield Block(floats.to_ndarray().reshape(floats.samples, -1), frame.rate)


def _layout(item: av.AudioFrame | _Gap) -> tuple[int, av.AudioLayout, str] | None:
    return None if isinstance(item, _Gap) else (item.rate, item.layout, item.format.name)


def decode(
    content: ByteRange, findings: Findings, last_ogg_page: LastPage | None
) -> Iterator[Block]:
    """`last_ogg_page` is given only for an Ogg file that has lost pages."""
    with _opened(content) as audio:
        if findings.declared_seconds is None:
            findings.declared_seconds = _declared_seconds(audio, content)
        decoded = _decoded(audio, content, findings)
        if _kind(_container(audio)) in _STAMPED:
            items = _timed_by_stamps(decoded, audio, content, findings, last_ogg_page)
        else:
            items = _timed_by_bytes(decoded, content, findings)
        gap_seconds = 0.0
        for layout, similar in groupby(items, _layout):
            if layout is None:
                gap_seconds = sum(gap.seconds for gap in cast(Iterator[_Gap], similar))
                findings.is_damaged = True
                if findings.lost_seconds + gap_seconds > content.size / _LEAST_BYTES_A_SECOND:
                    gap_seconds, findings.is_loss_known = 0.0, False
                findings.lost_seconds += gap_seconds
                continue
            for samples, rate in _blocks(cast(Iterator[av.AudioFrame], similar)):
                yield from silence(round(gap_seconds * rate), samples.shape[1], rate)
                gap_seconds = 0.0
                yield Block(samples, rate)
