"""AIFF, AU and CAF headers, whose faults FFmpeg neither reports nor always survives."""

from ascgpu.audio import chunks
from ascgpu.audio.byte_range import ByteRange

_SSND_FIELD_BYTES = 8  # an offset and a block size come before the samples


def _mend_aiff(content: ByteRange) -> tuple[ByteRange, float | None]:
    offset = 12
    while chunks.is_chunk_name(chunk := content.read_at(offset, 8)):
        size = int.from_bytes(chunk[4:])
        if chunk.startswith(b"SSND"):
            start, declared_size = offset + 8 + _SSND_FIELD_BYTES, max(0, size - _SSND_FIELD_BYTES)
            form_end = 8 + int.from_bytes(content.read_at(4, 4))
            true_size = chunks.end_of_audio(content, start, declared_size, form_end, "big") - start
            if true_size <= 0:
                break
            mended = content.with_size_field(4, content.size - 8, "big")
            mended = mended.with_size_field(offset + 4, true_size + _SSND_FIELD_BYTES, "big")
            return mended, None if chunks.is_placeholder(size) else declared_size / true_size
        offset = chunks.next_chunk(content, offset + 8, size)
    return content, None


def _mend_au(content: ByteRange) -> tuple[ByteRange, float | None]:
    """Nothing follows its samples, so the decoder is told that their size is unknown."""
    start, size = (int.from_bytes(content.read_at(offset, 4)) for offset in (4, 8))
    is_unstated = chunks.is_placeholder(size) or start >= content.size
    return content.patched(8, b"\xff" * 4), None if is_unstated else size / (content.size - start)


def _mend_caf(content: ByteRange) -> tuple[ByteRange, float | None]:
    """An unfinished file declares -1, which FFmpeg understands, so only a cut is left to find."""
    offset = 8
    while chunks.is_chunk_name(chunk := content.read_at(offset, 12)):
        start, size = offset + 12, int.from_bytes(chunk[4:], signed=True)
        if size < 0 or start >= content.size:
            break
        if chunk.startswith(b"data"):
            return content, max(1.0, size / (content.size - start))
        offset = start + size
    return content, None


def mend(content: ByteRange) -> tuple[ByteRange, float | None]:
    """The file as a decoder should see it, and its samples' declared size over their true size."""
    menders = {b"FORM": _mend_aiff, b".snd": _mend_au, b"caff": _mend_caf}
    mender = menders.get(content.read_at(0, 4))
    return mender(content) if mender else (content, None)
