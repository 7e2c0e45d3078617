"""Just enough of Ogg's pages to split a chained file into its links, and to see a cut."""

from collections.abc import Iterator

from ascgpu.audio.byte_range import ByteRange

_PAGE = b"OggS\0"
_FIRST_PAGE = _PAGE + b"\2" + bytes(8)  # flagged as a stream's beginning, at position 0
_HEADER_BYTES = 27  # the last of them counts the segments, whose sizes follow
_MOST_PAGE_BYTES = _HEADER_BYTES + 255 + 255 * 255


def _page_end(content: ByteRange, offset: int) -> int:
    head = content.read_at(offset, _HEADER_BYTES + 255).ljust(_HEADER_BYTES, b"\0")
    segments = head[_HEADER_BYTES - 1]
    return offset + _HEADER_BYTES + segments + sum(head[_HEADER_BYTES:][:segments])


def links(content: ByteRange) -> Iterator[ByteRange]:
    """Each is an Ogg file of its own."""
    start = sibling = 0
    for offset in content.find_all(_FIRST_PAGE):
        # Streams that play together, such as picture and sound, begin on adjacent pages.
        if offset != sibling:
            yield content.part(start, offset)
            start = offset
        sibling = _page_end(content, offset)
    yield content.part(start, content.size)


def is_vorbis_alone(link: ByteRange) -> bool:
    second_page = link.read_at(_page_end(link, 0), len(_FIRST_PAGE))
    return link.read_at(_HEADER_BYTES + 1, 7) == b"\1vorbis" and second_page != _FIRST_PAGE


def is_cut(link: ByteRange) -> bool:
    """Whether it stops inside a page. A missing end flag says little: live streams have none."""
    first = max(0, link.size - _MOST_PAGE_BYTES)
    index = link.read_at(first, _MOST_PAGE_BYTES).rfind(_PAGE)
    return index >= 0 and _page_end(link, first + index) > link.size
