"""Synthetic field recordings: tones in faint noise, with their true spans."""

import numpy as np

from tests.helpers import save, tone

RATE = 8000
PITCHES = {"owl": 400, "frog": 1500}


def field(spans, seconds=12, seed=0, rate=RATE):
    """[samples, 1]"""
    samples = 0.004 * np.random.default_rng(seed).standard_normal((round(seconds * rate), 1), "f4")
    for number, (start, end, label) in enumerate(spans):
        sound = tone(PITCHES[label], 100 * seed + number, end - start, rate)
        samples[round(start * rate) :][: len(sound)] += sound
    return samples


def calls(seed):
    """Owls of 1 s and frogs of 0.4 s, within 12 s."""
    starts = np.round(0.5 + 3 * np.arange(4) + np.random.default_rng(seed).uniform(0, 1, 4), 2)
    kinds = [("owl", 1.0), ("frog", 0.4)] * 2
    return [(a, round(a + d, 2), n) for a, (n, d) in zip(starts.tolist(), kinds, strict=True)]


def audacity(spans):
    return "".join(f"{start:.6f}\t{end:.6f}\t{label}\n" for start, end, label in spans)


def labelled_folder(root, files=5):
    for seed in range(files):
        save(root / f"{seed}.wav", field(calls(seed), seed=seed), RATE)
        (root / f"{seed}.txt").write_text(audacity(calls(seed)))
    return root


def week_folder(root):
    """Three files, of which one runs past midnight. Returns each one's spans by its name."""
    names = "SMA01_20240501_063000.wav", "20240501_235954.wav", "site 2/20240503_060000.flac"
    for seed, name in enumerate(names, 10):
        save(root / name, field(calls(seed), seed=seed), RATE)
    return {name: calls(seed) for seed, name in enumerate(names, 10)}
