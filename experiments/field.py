"""How a system holds up: other microphones, noise, rare classes and unknown sounds.

Every model is trained by `ascgpu.fit` on the clean clips of the other folds, and only its test
clips are altered. The microphones are impulse responses, which are never trained on.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from scipy.signal import fftconvolve

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.data.corpus import Clip
from ascgpu.evaluation.metrics import calibration_error, mean_recall
from ascgpu.features.filters import mel_bank
from ascgpu.report.text import table
from ascgpu.runtime.console import log, say

RATE = 44100
Rows = Iterator[tuple[str, list[float | None]]]  # accuracy, calibration error, share flagged
Alter = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Set:
    name: str
    corpus: ascgpu.Corpus
    conditions: dict[str, tuple[Alter, int | None]]  # how a test clip is altered, and its rate
    system: str = "ensemble"

    @cached_property
    def contents(self) -> list[np.ndarray]:
        is_audio = self.corpus.settings.input == "audio"
        paths = [clip.path for clip in self.corpus.clips]
        return [soundfile.read(p, dtype="float32")[0] if is_audio else np.load(p) for p in paths]

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([clip.label for clip in self.corpus.clips])

    @cached_property
    def folds(self) -> np.ndarray:
        return np.array([clip.tests[0] for clip in self.corpus.clips])

    def fit(self, chosen: np.ndarray, seed: int) -> ascgpu.Classifier:
        """The other official folds serve to calibrate it."""
        clips: list[Clip] = [self.corpus.clips[index] for index in np.flatnonzero(chosen)]
        return ascgpu.fit(replace(self.corpus, clips=clips), self.system, seed=seed)


class Answers:
    """What the folds' models say of their test clips."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, str, float, bool]] = []  # truth, label, probability, flagged

    def add(
        self, model: ascgpu.Classifier, clips: list, truth: np.ndarray, rate: int | None
    ) -> None:
        probabilities, flags = model.assess(clips, rate)
        labels = np.array(model.classes)[probabilities.argmax(1)]
        self.rows += zip(truth, labels, probabilities.max(1), flags != "", strict=True)

    def figures(self, classes: np.ndarray | None = None) -> list[float | None]:
        """Accuracy and calibration count a flagged clip's guess like any other answer."""
        rows = [row for row in self.rows if classes is None or row[0] in classes]
        truth, labels, probabilities, flagged = map(np.array, zip(*rows, strict=True))
        error = calibration_error(probabilities, truth == labels)
        return [mean_recall(truth, labels), error, 100 * float(flagged.mean())]


def _plain_noise(number: int, rng: np.random.Generator) -> np.ndarray:
    """Synthetic white, pink or brown noise of 1, 5 or 30 s, at -70 to -12 dBFS."""
    length = RATE * (5, 1, 5, 30, 5)[number % 5]
    slope = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 20) ** (-(number % 3) / 2)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * slope)
    return noise * 10 ** rng.uniform(-3.5, -0.6) / noise.std()


def altered(data: Set, seed: int) -> Rows:
    rng, noises = np.random.default_rng(seed), Answers()
    answers: dict[str, Answers] = defaultdict(Answers)
    for fold in np.unique(data.folds):
        model, tested = data.fit(data.folds != fold, seed), np.flatnonzero(data.folds == fold)
        for name, (alter, rate) in data.conditions.items():
            clips = [alter(data.contents[index], rng) for index in tested]
            answers[name].add(model, clips, data.labels[tested], rate)
        if data.corpus.settings.input == "audio":
            noises.add(model, [_plain_noise(n, rng) for n in range(15)], np.full(15, ""), RATE)
    yield from ((f"{data.name}, {name}", some.figures()) for name, some in answers.items())
    if noises.rows:
        yield "Synthetic white, pink and brown noise", [None, None, noises.figures()[2]]


def three_classes(data: Set, seed: int, kept: int) -> Rows:
    """Three classes are drawn, and keep this many training clips."""
    rng, answers = np.random.default_rng(seed), Answers()
    drawn, others = np.split(rng.permutation(np.unique(data.labels)), [3])
    for fold in np.unique(data.folds):
        chosen, tested = data.folds != fold, np.flatnonzero(data.folds == fold)
        for label in drawn:
            chosen[rng.permutation(np.flatnonzero(chosen & (data.labels == label)))[kept:]] = False
        clips = [data.contents[index] for index in tested]
        answers.add(data.fit(chosen, seed), clips, data.labels[tested], RATE)
    if kept:
        yield f"{data.name}, three classes cut to {kept} clips: all classes", answers.figures()
        yield "The same: those three", answers.figures(drawn)
    else:
        yield f"{data.name}, three classes held out: the known classes", answers.figures(others)
        yield "The same: those three", [None, None, answers.figures(drawn)[2]]


def _esc10(folder: Path, microphones: list[np.ndarray]) -> Set:
    def through(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        heard = fftconvolve(x, microphones[rng.integers(len(microphones))])[: len(x)]
        return heard * np.abs(x).max() / np.abs(heard).max()

    conditions: dict[str, tuple[Alter, int | None]] = {
        "clean": (lambda x, _: x, RATE),
        "through real microphones": (through, RATE),
        "with white noise at 20 dB SNR": (
            lambda x, rng: x + rng.normal(0, 0.1 * x.std(), len(x)),
            RATE,
        ),
        "at 16 kHz": (lambda x, _: soxr.resample(x, RATE, 16000), 16000),
        "40 dB quieter": (lambda x, _: 0.01 * x, RATE),
    }
    return Set("ESC-10", ascgpu.read(folder, pattern=r"(?P<fold>\d)-(?P<group>\d+)"), conditions)


def _tut(folder: Path, microphones: list[np.ndarray]) -> Set:
    bank = mel_bank(16385, 60, RATE, "slaney", torch.device("cpu")).numpy()
    curves = [np.log(np.abs(np.fft.rfft(h, 32768)) ** 2 @ bank / bank.sum(0)) for h in microphones]
    conditions: dict[str, tuple[Alter, int | None]] = {
        "clean": (lambda x, _: x, None),
        "through those microphones": (lambda x, rng: x + curves[rng.integers(len(curves))], None),
    }
    return Set("TUT 2016", ascgpu.read(folder, input="logmel"), conditions)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.field", description=__doc__)
    parser.add_argument("microphones", type=Path, help="a folder of impulse responses at 44.1 kHz")
    parser.add_argument("--esc10", type=Path, metavar="DIR", help="one subfolder a class")
    parser.add_argument("--tut", type=Path, metavar="DIR", help="TUT 2016 as 60-band log-mels")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--system", default="ensemble", help="such as cnn")
    parser.add_argument("--altered-only", action="store_true", help="no rare or unknown classes")
    args = parser.parse_args()
    microphones = [soundfile.read(path)[0] for path in sorted(args.microphones.glob("*.wav"))]
    if not (microphones and (args.esc10 or args.tut)):
        parser.error("give a folder with .wav files, and --esc10, --tut or both")
    log.setLevel("WARNING")
    studies: list[Callable[[int], Rows]] = []
    if args.esc10:
        esc10 = replace(_esc10(args.esc10, microphones), system=args.system)
        studies.append(partial(altered, esc10))
        if not args.altered_only:
            studies += [partial(three_classes, esc10, kept=n) for n in (5, 0)]
    if args.tut:
        studies.append(partial(altered, replace(_tut(args.tut, microphones), system=args.system)))
    rows = []
    for study in studies:
        for by_seed in zip(*(list(study(seed)) for seed in args.seeds), strict=True):
            accuracy, error, flagged = np.array([figures for _, figures in by_seed], float).mean(0)
            is_scored = not np.isnan(accuracy)
            scores = [float(accuracy), f"{error:.3f}"] if is_scored else [None, None]
            rows.append([by_seed[0][0], *scores, float(flagged)])
            say(f"{rows[-1][0]}: {[figures for _, figures in by_seed]}")
    print(table(["Trained on clean folds, tested on", "Accuracy %", "ECE", "Flagged %"], rows))


if __name__ == "__main__":
    guarded(main)
