"""CLAP on ESC-10: accuracy, unknown classes, few labels, clip length, and speed."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.data.corpus import Clip
from ascgpu.features import Pretrained
from ascgpu.systems import Ensemble

Figures = dict[str, float]
RATE, CLAP_RATE = 44100, 48000


def esc10(folder: Path) -> ascgpu.Corpus:
    return ascgpu.read(folder, pattern=r"(?P<fold>\d)-(?P<group>\d+)")


def _system() -> Ensemble:
    return Ensemble(pretrained=Pretrained())


def _samples(clip: Clip) -> np.ndarray:
    return soundfile.read(clip.path, dtype="float32")[0]


def _percent(hits: Iterable[bool]) -> float:
    return 100 * float(np.mean([*hits]))


def accuracy(data: ascgpu.Corpus) -> Figures:
    """On the set's own folds, if it has any."""
    results = ascgpu.cross_validate(data, _system())
    parts = {name: results.parts[name]["accuracy"] for name in ("ensemble", "pretrained")}
    return {"blend": results.accuracy, **parts}


def names(data: ascgpu.Corpus, rate: int = RATE) -> Figures:
    """From the folders' names, less their numbers: "dog bark", "rain" and so on."""
    name_of = {label: label.partition(" - ")[2].lower() for label in data.classes}
    clips = [soxr.resample(_samples(clip), RATE, rate) for clip in data.clips]
    found = ascgpu.from_names(name_of.values()).predict_each(clips, rate)
    pairs = zip(data.clips, found, strict=True)
    return {"names": _percent(getattr(p, "label", "") == name_of[c.label] for c, p in pairs)}


def unknown(data: ascgpu.Corpus, seeds: Sequence[int] = range(4)) -> Figures:
    """Three classes are left out. Each fold is flagged by a model that is fitted to the others."""
    flags: dict[str, list[bool]] = {"unknown": [], "known": []}
    for seed in seeds:
        left_out = np.random.default_rng(seed).permutation(data.classes)[:3].tolist()
        for fold in sorted({clip.tests for clip in data.clips}):
            training = [c for c in data.clips if c.tests != fold and c.label not in left_out]
            classifier = ascgpu.fit(replace(data, clips=training), _system())
            test = [clip for clip in data.clips if clip.tests == fold]
            for clip, flag in zip(test, classifier.assess(c.path for c in test)[1], strict=True):
                flags["unknown" if clip.label in left_out else "known"].append(bool(flag))
    return {name: _percent(found) for name, found in flags.items()}


def one_clip(data: ascgpu.Corpus, seeds: Sequence[int] = range(10)) -> Figures:
    """One random clip a class, scored on the other recordings. Letters stand for no meaning."""
    letters = dict(zip(data.classes, "abcdefghij", strict=True))
    lettered = replace(data, clips=[replace(c, label=letters[c.label]) for c in data.clips])

    def score(data: ascgpu.Corpus, system: Ensemble, seed: int) -> float:
        order = np.random.default_rng(seed).permutation(len(data))
        chosen = {data.clips[n].label: replace(data.clips[n], tests=()) for n in order}.values()
        test = [clip for clip in data.clips if clip.group not in {c.group for c in chosen}]
        classifier = ascgpu.fit(replace(data, clips=[*chosen]), system)
        return classifier.evaluate(replace(data, clips=test)).accuracy

    cases = {"ensemble": (data, Ensemble()), "named": (data, _system())}
    cases["lettered"] = lettered, _system()
    return {n: float(np.mean([score(*case, seed) for seed in seeds])) for n, case in cases.items()}


def length(data: ascgpu.Corpus) -> Figures:
    """Recordings get one of two random labels. Those of one are cut to their loudest second."""
    groups = [clip.group for clip in data.clips]
    owners = np.unique(np.array(groups), return_inverse=True)[1]
    labels = np.random.default_rng(0).integers(2, size=len(data))[owners]
    clips = [*map(_samples, data.clips)]
    uncut = accuracy(ascgpu.read(clips, labels, groups=groups, rate=RATE))["blend"]
    for place in np.flatnonzero(labels):
        energies = np.square(clips[place], dtype=float).cumsum()
        clips[place] = clips[place][(energies[RATE:] - energies[:-RATE]).argmax() :][:RATE]
    return accuracy(ascgpu.read(clips, labels, groups=groups, rate=RATE)) | {"uncut": uncut}


@torch.no_grad()
def speed(data: ascgpu.Corpus) -> Figures:
    """CPU milliseconds a clip: the best of five passes over eight, which take turns."""
    import transformers

    transformers.logging.set_verbosity_error()
    clap = Pretrained()
    network = transformers.ClapAudioModelWithProjection.from_pretrained(clap.checkpoint.folder)
    processor = transformers.ClapFeatureExtractor.from_pretrained(clap.checkpoint.folder)

    def plain(clips: np.ndarray) -> None:
        for clip in clips:
            network(**processor(clip, sampling_rate=CLAP_RATE, return_tensors="pt"))

    sounds = [soxr.resample(_samples(clip), RATE, CLAP_RATE) for clip in data.clips[::50]]
    jobs: dict[str, Callable[[], object]] = {}
    for seconds in 5, 10:
        clips = np.stack([np.resize(sound, seconds * CLAP_RATE) for sound in sounds])
        jobs[f"plain, {seconds} s"] = partial(plain, clips)
        jobs[f"ours, {seconds} s"] = partial(clap, clips, CLAP_RATE)
    best = dict.fromkeys(jobs, np.inf)
    for name in [*jobs] * 5:
        start = time.process_time()
        jobs[name]()
        best[name] = min(best[name], 1000 * (time.process_time() - start) / len(sounds))
    return best


STUDIES: dict[str, Callable[[ascgpu.Corpus], Figures]] = {
    "accuracy": accuracy,
    "names": names,
    "names_16k": partial(names, rate=16000),
    "unknown": unknown,
    "one_clip": one_clip,
    "length": length,
    "speed": speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.clap", description=__doc__)
    parser.add_argument("folder", type=Path, help="ESC-10, with a subfolder for each class")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=[*STUDIES])
    arguments = parser.parse_args()
    Pretrained().downloaded()
    for name in arguments.only:
        figures = STUDIES[name](esc10(arguments.folder))
        print(f"{name}:", "; ".join(f"{n} {value:.2f}" for n, value in figures.items()), flush=True)


if __name__ == "__main__":
    guarded(main)
