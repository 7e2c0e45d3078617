"""Synthetic binaural scenes, so that the toolkit runs without any download.

A scene is coloured noise, a hum and short events. Each location bends its scene's recipe about as
far as scenes differ from each other, which keeps the task hard.
"""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from ascgpu.core import files
from ascgpu.runtime.console import log
from ascgpu.runtime.store import code_digest, digest

RATE = 22050


@dataclass(frozen=True)
class Recipe:
    slope: float  # of the noise, in dB an octave
    peak: float  # Hz of a broad resonance
    sway: float  # Hz at which the noise swells
    hum: float  # Hz of an engine or a fan
    events: float  # a second
    pitch: float  # Hz of the events
    width: float  # 0: both ears hear the same noise; 1: unrelated noise


SCENES = {
    "cafe": Recipe(-4, 700, 4.0, 100, 5, 2600, 0.7),
    "library": Recipe(-5, 350, 0.5, 100, 1, 1500, 0.6),
    "office": Recipe(-4.5, 450, 0.5, 120, 4, 3300, 0.5),
    "beach": Recipe(-2.5, 900, 0.4, 0, 0.7, 1800, 0.9),
    "park": Recipe(-3, 1800, 0.8, 0, 3, 4200, 0.9),
    "street": Recipe(-3.5, 1000, 0.6, 70, 1.5, 900, 0.8),
    "bus": Recipe(-6, 250, 1.5, 55, 2, 1200, 0.3),
    "car": Recipe(-7, 180, 0.7, 80, 0.7, 700, 0.2),
    "train": Recipe(-5.5, 400, 2.5, 45, 2.5, 500, 0.4),
}


def _clip(scene: Recipe, place: np.ndarray, rng: np.random.Generator, length: int) -> np.ndarray:
    """[length, 2] samples. `place` holds the location's twelve standard normal deviations."""
    time = np.arange(length) / RATE
    octaves = np.log2(np.maximum(np.fft.rfftfreq(length, 1 / RATE), 30) / 1000)
    bump = np.exp(-2 * (octaves - np.log2(scene.peak / 1000) - 0.3 * place[0]) ** 2)
    colour = (scene.slope + 0.5 * place[1]) * octaves + 8 * bump
    colour += sum(0.8 * place[2 + n] * np.cos((n + 1) * octaves + n) for n in range(4))
    noise = np.fft.irfft(
        np.fft.rfft(rng.standard_normal((2, length))) * 10 ** (colour / 20), length
    )
    mid, side = noise / noise.std()
    ears = np.stack([mid + scene.width * side, mid - scene.width * side], 1)
    sway = scene.sway * np.exp(0.2 * place[6])
    ears *= 1 + 0.4 * np.sin(2 * np.pi * (sway * time + rng.random()))[:, None]
    hum = 2 * np.pi * scene.hum * np.exp(0.15 * place[7]) * time
    ears += 0.3 * np.exp(0.5 * place[8]) * (np.sin(hum) + 0.5 * np.sin(3 * hum))[:, None]
    for _ in range(rng.poisson(scene.events * np.exp(0.3 * place[9]) * length / RATE)):
        start = rng.integers(length)
        ring = time[: min(length - start, RATE // 5)]
        pitch = scene.pitch * np.exp(0.15 * place[10] + 0.15 * rng.standard_normal())
        event = rng.uniform(0.5, 2.5) * np.sin(2 * np.pi * pitch * ring) * np.exp(-30 * ring)
        ears[start : start + len(ring)] += event[:, None] * np.sqrt(rng.dirichlet([2, 2]))
    return np.clip(0.03 * np.exp(0.3 * place[11]) * ears, -1, 1)


def ensure(parent: Path, locations: int = 5, clips: int = 4, seconds: float = 4.0) -> Path:
    """The folder of scene/location/clip.wav files, with any that are missing made now."""
    root = parent / digest(locations, clips, float(seconds), code_digest("data/demo.py"))[:12]
    if not root.exists():
        log.info(f"Making the synthetic demo scenes in {root}")
    for number, (name, scene) in enumerate(SCENES.items()):
        for location in range(locations):
            place = np.random.default_rng([number, location]).standard_normal(12)
            for clip in range(clips):
                path = root / name / f"{name}-{location + 1}" / f"{clip + 1}.wav"
                if not path.exists():
                    rng = np.random.default_rng([number, location, clip + 1])
                    content = io.BytesIO()
                    samples = _clip(scene, place, rng, round(seconds * RATE))
                    soundfile.write(content, samples, RATE, "PCM_16", format="WAV")
                    files.write(path, content.getvalue())
    return root
