"""The report's features as plain float64 NumPy: oracles for the tests, peers for the benchmark."""

import numpy as np
import scipy.fft
from scipy.interpolate import CubicSpline

EPSILON = 2.0**-52


def _frames(x: np.ndarray, rate: int) -> np.ndarray:
    length = round(0.02 * rate)
    return np.lib.stride_tricks.sliding_window_view(x, length)[:: round(0.01 * rate)] * np.hamming(
        length
    )


def _power(x: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    frames = _frames(np.append(x[0], x[1:] - 0.97 * x[:-1]), rate)
    size = 2 ** int(np.ceil(np.log2(frames.shape[1])))
    return np.abs(np.fft.rfft(frames, size)) ** 2, np.fft.rfftfreq(size, 1 / rate)


def nobtc(x: np.ndarray, rate: int) -> np.ndarray:
    power, hertz = _power(x, rate)
    edges = 700 * (10 ** np.linspace(0, np.log10(1 + rate / 2 / 700), 62) - 1)
    bank = np.array([np.interp(hertz, edges[b : b + 3], [0, 1, 0]) for b in range(60)])
    logs = np.log10(power @ bank.T + 1e-10)
    cepstra = scipy.fft.dct(logs.reshape(-1, 3, 20), norm="ortho").reshape(-1, 60)
    padded = np.pad(cepstra, ((1, 1), (0, 0)), "edge")
    return np.hstack([cepstra, padded[2:] - padded[:-2]])


def scfc(x: np.ndarray, rate: int) -> np.ndarray:
    power, hertz = _power(x, rate)
    edges = np.linspace(0, rate / 2, 62)
    bank = (edges[:-2] <= hertz[:, None]) & (hertz[:, None] <= edges[2:])
    return (power * hertz) @ bank / (power @ bank)


def cqcc(x: np.ndarray, rate: int) -> np.ndarray:
    """All seven steps, vectorised, with the spline and the DCT not folded together."""
    q = 2 ** (1 / 96) - 2 ** (-1 / 96)
    centres = rate / 1024 * 2 ** (np.arange(9 * 96) / 96)
    centres = centres[centres + q * (centres + 228.7) / 2 <= rate / 2]
    widths = np.maximum(4, np.floor(q * (centres + 228.7) * len(x) / rate + 0.5)).astype(int)
    spectrum, bands = scipy.fft.fft(x), np.zeros((len(centres), widths[-1]), complex)
    for band, centre, width in zip(bands, centres, widths, strict=True):
        j = np.arange(-(width // 2), (width + 1) // 2)
        band[j] = spectrum[int(centre * len(x) / rate) + j] * (
            0.5 + 0.5 * np.cos(2 * np.pi * j / width)
        )
    transform = scipy.fft.ifft(bands, norm="forward", workers=-1) * 2 / len(x)
    logs = np.log(np.abs(transform) ** 2 + EPSILON)
    grid = centres[0] * (1 + np.arange(int(16 * (centres[-1] / centres[0] - 1)) + 1) / 16)
    return scipy.fft.dct(CubicSpline(centres, logs)(grid), axis=0, norm="ortho", workers=-1)[:20].T


def _crossings(x: np.ndarray) -> float:
    return np.abs(np.diff(np.sign(x), prepend=0)).sum() / (2 * len(x))


def _entropy(x: np.ndarray) -> float:
    shares = (x[: len(x) // 10 * 10].reshape(10, -1) ** 2).sum(1) / (x @ x + EPSILON)
    return -shares @ np.log2(shares + EPSILON)


def _harmonics(x: np.ndarray, rate: int) -> tuple[float, float]:
    lags = round(0.016 * rate)
    r = np.correlate(np.append(x, np.zeros(lags)), x)
    falls = np.flatnonzero((r[2:] < 0) & (r[1:-1] >= 0))
    ratios = r[1:] / (np.sqrt(r[0] * np.cumsum(x * x)[::-1][1 : lags + 1]) + EPSILON)
    ratios[: falls[0] + 1 if len(falls) else lags] = 0
    ratio, pitch = ratios.max(), rate / (ratios.argmax() + 1)
    return (
        (0, 0) if _crossings(ratios) > 0.15 else (ratio, pitch * (pitch <= 5000 and ratio >= 0.1))
    )


def short_term(x: np.ndarray, rate: int) -> np.ndarray:
    """Frame by frame."""
    rows, before = [], None
    for frame in _frames(x, rate):
        a = np.abs(np.fft.rfft(frame))[: len(frame) // 2] / len(frame)
        before = a if before is None else before
        if np.abs(frame).sum() <= EPSILON:
            rows.append([0.0] * 10)
        else:
            nu, shares = np.arange(1, len(a) + 1) / len(a), a / a.sum()
            centroid = nu @ shares
            spread = np.sqrt((nu - centroid) ** 2 @ shares)
            flux = ((shares - before / (before + EPSILON).sum()) ** 2).sum()
            roll_off = np.argmax(np.cumsum(a * a) > 0.9 * (a @ a)) / len(a)
            timing = [_crossings(frame), frame @ frame / len(frame), _entropy(frame)]
            rows.append(
                [*timing, centroid, spread, _entropy(a), flux, roll_off, *_harmonics(frame, rate)]
            )
        before = a
    return np.array(rows)
