"""Taking any number of frames from samples that come in blocks of their own sizes."""

from collections.abc import Iterator

import numpy as np


class BlockReader:
    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._rest = blocks, np.empty((0, 0), np.float32)

    def take(self, frames: int) -> Iterator[np.ndarray]:
        """The next `frames` frames, or all that are left, as pieces of float32 [n, channels]."""
        while frames > 0:
            if not len(self._rest):
                if (block := next(self._blocks, None)) is None:
                    return
                self._rest = block
            piece, self._rest = self._rest[:frames], self._rest[frames:]
            frames -= len(piece)
            yield piece
