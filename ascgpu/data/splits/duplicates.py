"""Finding the clips that are duplicates of one sound, by their fingerprints."""

import numpy as np

from ascgpu.data.links import components, pairs_of

WAVES = 6  # slow movements kept for each pair of bands; faster ones do not survive a delay
BANDS = 22  # the lowest of 40; codecs and resamplers change the top ones
TIMBRE_BANDS = 20
# The cosine from which two movements are one, by their frames: brief clips are sooner alike by
# chance. Less will do if the spectra agree too, as a delay of half a frame costs steady noise 0.25.
_LENGTHS, _LIKENESS, _LIKENESS_IN_ONE_SPECTRUM = (8, 12, 45), (0.99, 0.92, 0.8), (0.99, 0.8, 0.68)
_ONE_SPECTRUM = 0.15  # nats by which the low bands may differ, apart from the gain
_SORTINGS, _REACH = 96, 4
# The columns of a fingerprint.
_MOVEMENT = slice(0, WAVES * (BANDS - 1))
_TIMBRE = slice(_MOVEMENT.stop, _MOVEMENT.stop + TIMBRE_BANDS * 3 // 2)
_FRAMES, _CHECKSUM = _TIMBRE.stop, _TIMBRE.stop + 1
WIDTH = _CHECKSUM + 1


def spectral_slopes(prints: np.ndarray) -> np.ndarray:
    """[N, values] between the bands of each clip's mean spectrum: a recording's, at any gain."""
    return np.diff(prints[:, _TIMBRE][:, :TIMBRE_BANDS])


def _are_duplicates(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[pairs] bool, from the fingerprints [pairs, WIDTH] of each side."""
    frames = np.minimum(one[:, _FRAMES], other[:, _FRAMES])
    one_spectrum = (one - other)[:, _TIMBRE][:, : TIMBRE_BANDS // 2].std(1) < _ONE_SPECTRUM
    needed = np.where(
        one_spectrum,
        np.interp(frames, _LENGTHS, _LIKENESS_IN_ONE_SPECTRUM),
        np.interp(frames, _LENGTHS, _LIKENESS),
    )
    return np.vecdot(one[:, _MOVEMENT], other[:, _MOVEMENT]) >= needed


def _near_pairs(prints: np.ndarray) -> np.ndarray:
    """[pairs, 2] rows whose movements are one.

    Rows are sorted by the signs of some columns, again and again, and compared only with the next
    few. Duplicates agree in nearly all signs, so they meet in some sorting.
    """
    signs = np.zeros((128, len(prints)), np.uint8)
    signs[_MOVEMENT] = prints[:, _MOVEMENT].T > 0
    words = np.packbits(signs.T, axis=1).copy().view(np.uint64).T  # [2, N]
    rng, roots = np.random.default_rng(0), np.arange(len(prints))
    for _ in range(_SORTINGS):
        keys = np.zeros(len(prints), np.uint32)
        for column in rng.permutation(_MOVEMENT.stop)[:24]:
            keys += keys + signs[column]
        order = keys.argsort()
        front, back = words[0][order], words[1][order]
        candidates = []
        for gap in range(1, _REACH + 1):
            differing = sum(np.bitwise_count(word[gap:] ^ word[:-gap]) for word in (front, back))
            close = np.flatnonzero(differing < 0.3 * _MOVEMENT.stop)
            candidates.append(np.stack([order[close], order[close + gap]]))
        pairs = np.concatenate(candidates, 1)
        pairs = pairs[:, roots[pairs[0]] != roots[pairs[1]]]
        if (same := _are_duplicates(*prints[pairs])).any():
            roots = components(len(prints), pairs_of(roots), pairs.T[same])
    return pairs_of(roots)


def originals(prints: np.ndarray) -> np.ndarray:
    """[N]: the first row that has the same sound as each row, which may be the row itself."""
    # Equal sounds have equal fingerprints, but for the rounding of another device or batch.
    order = np.lexsort((prints[:, _TIMBRE.start], prints[:, _CHECKSUM]))
    pairs = np.concatenate([np.stack([order[:-gap], order[gap:]], 1) for gap in (1, 2)])
    for columns in _TIMBRE.start, slice(_TIMBRE.start, None):
        one, other = prints[:, columns][pairs.T].reshape(2, len(pairs), -1 if len(pairs) else 0)
        pairs = pairs[np.isclose(one, other, rtol=2e-5, atol=1e-5).all(1)]
    equal = components(len(prints), pairs)
    moving = np.flatnonzero((equal == np.arange(len(prints))) & (prints[:, _FRAMES] > 0))
    return components(len(prints), pairs, moving[_near_pairs(prints[moving])])


def duplicates_among(prints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N] bool: which of `prints` is a duplicate of one of `others`."""
    return originals(np.concatenate([others, prints]))[len(others) :] < len(others)
