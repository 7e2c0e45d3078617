"""Making audio files in memory, and reading them back."""

import io
import struct
from typing import NamedTuple

import av
import numpy as np
import soundfile

from ascgpu.audio.formats import to_floats
from ascgpu.audio.recording import Recording

RATE = 16000


def hum(seconds=3.0, rate=RATE, channels=1, hertz=300):
    """float32 [frames, channels]: a tone with an RMS of 0.07, and a little noise."""
    time = np.arange(round(seconds * rate))[:, None] / rate
    noise = np.random.default_rng(0).normal(0, 0.005, (len(time), channels))
    return (0.1 * np.sin(2 * np.pi * hertz * time) + noise).astype(np.float32)


def assert_hum(samples, rate, hertz=300):
    spectrum = np.abs(np.fft.rfft(samples[:, 0]))
    assert abs(spectrum.argmax() * rate / len(samples) - hertz) < 3
    assert abs(samples[:, 0].std() - 0.07) < 0.01


def pcm(samples):
    return (samples * 32768).round().astype("<i2").tobytes()


def floats(pcm_bytes):
    return np.frombuffer(pcm_bytes, "<i2")[:, None] / np.float32(32768)


def chunk(name, body, declared=None, padded=True):
    size = len(body) if declared is None else declared
    return name + struct.pack("<I", size) + body + bytes(padded and len(body) % 2)


def wav(body, declared=None, before=b"", after=b"", bits=16, frame_bytes=2):
    """Mono. A `declared` size is wrong in the outer chunk too, as a recorder leaves it."""
    fields = struct.pack("<HHIIHH", 1, 1, RATE, RATE * frame_bytes, frame_bytes, bits)
    head = b"WAVE" + chunk(b"fmt ", fields) + before
    outer_size = None if declared is None else min(len(head) + 8 + declared, 0xFFFFFFFF)
    return chunk(b"RIFF", head + chunk(b"data", body, declared) + after, outer_size, padded=False)


def id3_tag(size=1000):
    return b"ID3\3\0\0" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0)) + b"x" * size


def by_soundfile(samples, container, subtype=None, rate=RATE, endian=None):
    target = io.BytesIO()
    soundfile.write(target, samples, rate, subtype, endian, container)
    return target.getvalue()


def as_soundfile_reads(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


class Pipe:
    """A writer cannot go back in it to finish a header."""

    def __init__(self, target):
        self.write = target.write


def by_ffmpeg(
    samples, container, codec, rate=RATE, piped=False, video_seconds=0, quality=None, title=""
):
    """Without a codec there is no audio stream."""
    target = io.BytesIO()
    with av.open(Pipe(target) if piped else target, "w", container) as output:
        if title:
            output.metadata["title"] = title
        if video_seconds:
            video = output.add_stream("mpeg4", 1, width=32, height=32)
        if codec:
            layout = "mono" if samples.shape[1] == 1 else "stereo"
            audio = output.add_stream(codec, rate, layout=layout)
            if quality is not None:
                audio.codec_context.qscale = True
                audio.codec_context.options = {"global_quality": str(quality * 118)}
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.rate, frame.pts = rate, 0
            output.mux([*audio.encode(frame), *audio.encode(None)])
        for _ in range(video_seconds):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        if video_seconds:
            output.mux(video.encode(None))
    return target.getvalue()


class Heard(NamedTuple):
    samples: np.ndarray  # [frames, channels]
    rate: int
    is_plain: bool
    disagreement: str | None

    @property
    def seconds(self):
        return len(self.samples) / self.rate


def rest_of(recording, piece_frames=1 << 18):
    pieces = []
    while not pieces or len(pieces[-1]) == piece_frames:
        raw = np.empty((piece_frames, recording.format.frame_bytes), np.uint8)
        pieces.append(to_floats(raw[: recording.read_into(raw)], recording.format))
    return np.concatenate(pieces)


def read(path, piece_frames=1 << 18):
    with Recording(path) as recording:
        samples = rest_of(recording, piece_frames)
        return Heard(samples, recording.format.rate, recording.is_plain, recording.disagreement())
