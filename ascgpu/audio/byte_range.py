"""A stretch of an open file or of bytes in memory, which parsers and decoders see as a file."""

import os
from collections.abc import Iterator
from io import FileIO


class ByteRange:
    """It has no name, so a decoder can judge it only by its content."""

    def __init__(self, source: FileIO | bytes, start: int, stop: int, new_head: bytes = b""):
        self._source, self._start, self._new_head = source, start, new_head
        self._position = 0
        self.size = stop - start
        self.failure: OSError | None = None

    def part(self, start: int, stop: int) -> "ByteRange":
        return ByteRange(self._source, self._start + start, self._start + min(stop, self.size))

    def with_head(self, new_head: bytes) -> "ByteRange":
        """The same range, with its first bytes replaced."""
        return ByteRange(self._source, self._start, self._start + self.size, new_head)

    def read_at(self, offset: int, count: int) -> bytes:
        """`count` bytes, or fewer at the end of the range."""
        first, count = self._start + offset, min(count, self.size - offset)
        if count <= 0:
            return b""
        if isinstance(self._source, bytes):
            content = self._source[first : first + count]
        else:
            self._source.seek(first)
            content = self._source.read(count)
            while len(content) < count and (rest := self._source.read(count - len(content))):
                content += rest
        if offset < len(self._new_head):
            replaced = self._new_head[offset : offset + count]
            return replaced + content[len(replaced) :]
        return content

    def pieces(self, size: int) -> Iterator[bytes]:
        return (self.read_at(offset, size) for offset in range(0, self.size, size))

    # The decoders call the rest from C, where an exception would only be printed.

    def read(self, count: int) -> bytes:
        """A failure looks like the end of the file, and is kept in `failure`."""
        try:
            content = self.read_at(self._position, count)
        except OSError as error:
            self.failure, content = error, b""
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence, 0)
        self._position = max(0, origin + offset)
        return self._position

    def tell(self) -> int:
        return self._position
