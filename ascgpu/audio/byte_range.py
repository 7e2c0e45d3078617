"""A stretch of an open file or of bytes in memory, which parsers and decoders see as a file."""

import os
from collections.abc import Iterator
from io import FileIO

_SEARCHED_AT_ONCE = 1 << 20


class ByteRange:
    """It has no name, so a decoder can judge it only by its content."""

    def __init__(self, source: FileIO | bytes, start: int, stop: int) -> None:
        self._source, self._start, self.size = source, start, stop - start
        self._position = 0
        self._failure: OSError | None = None

    def part(self, start: int, stop: int) -> ByteRange:
        start, stop = min(start, self.size), min(stop, self.size)
        return ByteRange(self._source, self._start + start, self._start + stop)

    def read_at(self, offset: int, count: int) -> bytes:
        """`count` bytes, or fewer at the end of the range."""
        first, count = self._start + offset, min(count, self.size - offset)
        if count <= 0:
            return b""
        if isinstance(self._source, bytes):
            return self._source[first : first + count]
        self._source.seek(first)
        content = self._source.read(count)
        while len(content) < count and (rest := self._source.read(count - len(content))):
            content += rest
        return content

    def pieces(self, size: int) -> Iterator[bytes]:
        return (self.read_at(offset, size) for offset in range(0, self.size, size))

    def find_all(self, pattern: bytes) -> Iterator[int]:
        for offset in range(0, self.size, _SEARCHED_AT_ONCE):
            piece = self.read_at(offset, _SEARCHED_AT_ONCE + len(pattern) - 1)
            index = -1
            while (index := piece.find(pattern, index + 1)) >= 0:
                yield offset + index

    def raise_failure(self) -> None:
        """Raise the error that `read` had to keep from a decoder, if there was one."""
        if self._failure:
            raise self._failure

    # The decoders call the rest from C, where an exception would only be printed.

    def read(self, count: int) -> bytes:
        """A failure looks like the end of the file, until `raise_failure` is called."""
        try:
            content = self.read_at(self._position, count)
        except OSError as error:
            self._failure, content = error, b""
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence, 0)
        if 0 <= origin + offset < 1 << 62:  # a file stays put too, where a header's size is absurd
            self._position = origin + offset
        return self._position

    def tell(self) -> int:
        return self._position
