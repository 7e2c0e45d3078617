"""Fingerprints of clips, and finding the clips that are copies of one sound.

Different recordings of a steady sound have one spectrum, so the spectrum cannot show a copy. What
does is how the balance between neighbouring bands happens to move in time. That is the same at any
gain and through any fixed filter, and its slow part survives codecs and their delays.
"""

from functools import cache

import numpy as np

from ascgpu.data.links import components, pairs_of

_WAVES = 6  # slow movements kept for each pair of bands; faster ones do not survive a delay
_BANDS = 22  # the lowest of 40; codecs and resamplers change the top ones
_MOST_FRAMES = 512  # from the middle of a longer clip
_TIMBRE_FRAMES, _TIMBRE_BANDS = 96, 20
_AUDIBLE = 7.0, 11.0  # nats below the loudest frame between which a frame stops counting
# The cosine from which two movements are one, by their frames: brief clips are sooner alike by
# chance. Less will do if the spectra agree too, as a delay of half a frame costs steady noise 0.25.
_LENGTHS, _LIKENESS, _LIKENESS_IN_ONE_SPECTRUM = (8, 12, 45), (0.99, 0.92, 0.8), (0.99, 0.8, 0.68)
_ONE_SPECTRUM = 0.15  # nats by which the low bands may differ, apart from the gain
_BLOCK = 1 << 15  # frames worked on at a time, which stay in the processor's cache
_SORTINGS, _REACH = 96, 4

# The columns of a fingerprint.
_MOVEMENT = slice(0, _WAVES * (_BANDS - 1))
_TIMBRE = slice(_MOVEMENT.stop, _MOVEMENT.stop + _TIMBRE_BANDS * 3 // 2)
_FRAMES, _CHECKSUM = _TIMBRE.stop, _TIMBRE.stop + 1
WIDTH = _CHECKSUM + 1


@cache
def _pooling(bands: int, count: int) -> np.ndarray:
    """[bands, count] weights that average neighbouring bands, or repeat them if they are few."""
    edges = np.linspace(0, bands, count + 1)
    covered = np.clip(edges - np.arange(bands)[:, None], 0, 1)
    return (np.diff(covered) * count / bands).astype(np.float32)


def _unit(values: np.ndarray, axis: int) -> np.ndarray:
    return values / (np.sqrt(np.square(values).sum(axis, keepdims=True)) + 1e-4)


def _movement(frames: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [clips, T, bands] and the mask [clips, T]: unit vectors, and the frames that count."""
    bands = frames.shape[2]
    used = min(bands, max(_BANDS, bands * _BANDS // 40))
    low = frames[:, :, :used] @ _pooling(used, _BANDS) if used != _BANDS else frames[:, :, :used]
    # Near-silence takes no time, as a codec or a lower gain changes how much of it there is.
    level = np.where(present, np.ascontiguousarray(low.transpose(0, 2, 1)).max(1), -np.inf)
    depth = level.max(1, keepdims=True) - level
    weights = np.clip((_AUDIBLE[1] - depth) / (_AUDIBLE[1] - _AUDIBLE[0]), 0, 1)
    elapsed = weights.cumsum(1)
    counted = elapsed[:, -1:]
    phase = np.pi * (elapsed - weights / 2) / counted
    orders = np.arange(1, _WAVES + 1, dtype=np.float32)[:, None]
    taper = (weights * np.sqrt(np.abs(np.sin(phase))))[:, None]  # the ends depend on the framing
    waves = taper * np.cos(orders * phase[:, None])  # [clips, waves, T]
    waves -= taper * (waves.sum(2, keepdims=True) / taper.sum(2, keepdims=True))
    # Differences between bands drop what all bands share, such as a fade or the shape of a bark.
    balance = np.diff(waves @ low, axis=2) * np.sqrt(orders) / counted[:, None]
    return _unit(_unit(balance, 1).reshape(len(frames), -1), 1), counted[:, 0]


def fingerprints(logmels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[sum(lengths), bands] frames of clips end to end, as [clips, WIDTH] float32."""
    logmels, lengths = np.asarray(logmels, np.float32), np.asarray(lengths, np.int64)
    bands, starts = logmels.shape[1], lengths.cumsum() - lengths
    prints = np.zeros((len(lengths), WIDTH), np.float32)
    taken = np.minimum(lengths, _MOST_FRAMES)
    # Padding depends on a clip's own length alone, so that its batch changes no bit of its row.
    padded = 1 << np.ceil(np.log2(taken)).astype(int)
    for size in np.unique(padded).tolist():
        alike, step = np.flatnonzero(padded == size), max(1, _BLOCK // size)
        for clips in np.array_split(alike, -(-len(alike) // step)):
            start, length, count = starts[clips, None], lengths[clips, None], taken[clips, None]
            places = start + (length - count) // 2 + np.minimum(np.arange(size), count - 1)
            middle = logmels.take(places, 0)
            if bands >= _BANDS // 2 and size > 2:
                present = np.arange(size) < count
                prints[clips, _MOVEMENT], prints[clips, _FRAMES] = _movement(middle, present)
            samples = min(size, _TIMBRE_FRAMES)
            spread = logmels.take(start + np.arange(samples) * length // samples, 0)
            pooled = spread @ _pooling(bands, _TIMBRE_BANDS)
            sway = pooled.std(1).reshape(len(clips), -1, 2).mean(2)
            prints[clips, _TIMBRE] = np.concatenate([pooled.mean(1), sway], 1)
            by_time, by_band = (np.sin(np.arange(1, n + 1, dtype="f4")) for n in (size, bands))
            prints[clips, _CHECKSUM] = ((by_time @ middle) * by_band).sum(1) + length[:, 0]
    return prints


def spectral_slopes(prints: np.ndarray) -> np.ndarray:
    """[N, values] between the bands of each clip's mean spectrum: a recording's, at any gain."""
    return np.diff(prints[:, _TIMBRE][:, :_TIMBRE_BANDS])


def _are_copies(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[pairs] bool, from the fingerprints [pairs, WIDTH] of each side."""
    frames = np.minimum(one[:, _FRAMES], other[:, _FRAMES])
    one_spectrum = (one - other)[:, _TIMBRE][:, : _TIMBRE_BANDS // 2].std(1) < _ONE_SPECTRUM
    needed = np.where(
        one_spectrum,
        np.interp(frames, _LENGTHS, _LIKENESS_IN_ONE_SPECTRUM),
        np.interp(frames, _LENGTHS, _LIKENESS),
    )
    return np.vecdot(one[:, _MOVEMENT], other[:, _MOVEMENT]) >= needed


def _near_pairs(prints: np.ndarray) -> np.ndarray:
    """[pairs, 2] rows whose movements are one.

    Rows are sorted by the signs of some columns, again and again, and compared only with the next
    few. Copies agree in nearly all signs, so they meet in some sorting.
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
        if (same := _are_copies(*prints[pairs])).any():
            roots = components(len(prints), pairs_of(roots), pairs.T[same])
    return pairs_of(roots)


def originals(prints: np.ndarray) -> np.ndarray:
    """[N]: the first row that has the same sound as each row, which may be the row itself."""
    rows = np.ascontiguousarray(prints, np.float32).view(f"V{4 * WIDTH}").ravel()
    _, distinct, inverse = np.unique(rows, return_index=True, return_inverse=True)
    moving = distinct[prints[distinct, _FRAMES] > 0]
    near = moving[_near_pairs(prints[moving])]
    return components(len(prints), pairs_of(distinct[inverse]), near)


def copies_between(prints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N] bool: which of `prints` is a copy of one of `others`."""
    return originals(np.concatenate([others, prints]))[len(others) :] < len(others)
