"""Training from spans, and surveying long recordings: the figures of docs/survey.md.

    python -m experiments.survey ESC10 WORK spans    # long files with labels, against cut clips
    python -m experiments.survey ESC10 WORK week     # a synthetic week, against its truth
    python -m experiments.survey ESC10 WORK speed    # 24 hours of 48 kHz WAV; run `week` first

ESC10 has one subfolder a class, with files named fold-source-take. WORK keeps the audio and the
models between calls. Folds 1 to 4 train, and fold 5 is scored.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch

import ascgpu
from ascgpu.data.spans import label_files
from ascgpu.report.text import table

RATE = 44100
BACKGROUND = "background"
_SOUNDING_DB = 30  # a clip sounds from its first to its last 20 ms within this of its loudest
_FIRST_DAY = datetime(2024, 5, 1)

Span = tuple[float, float, str]


def _clips(esc10: Path, folds: str) -> list[Path]:
    return sorted(path for path in esc10.glob("*/*.ogg") if path.name[0] in folds)


def _sound(path: Path) -> tuple[np.ndarray, int, int]:
    """A clip's mono samples, and the first and the last of its sounding part."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples, size = soxr.resample(samples.mean(1), rate, RATE), RATE // 50
    power = np.square(samples[: len(samples) // size * size]).reshape(-1, size).mean(1)
    loud = np.flatnonzero(power > power.max() * 10 ** (-_SOUNDING_DB / 10))
    return samples, int(loud[0]) * size, int(loud[-1] + 1) * size


def _save(path: Path, samples: np.ndarray, spans: list[Span], format: str = "audacity") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.clip(-1, 1), RATE, "PCM_16")
    text = "".join(label_files.audacity_line(*span) for span in spans)
    if format == "raven":
        text = label_files.raven_table([(*span, 1.0) for span in spans], path.name, RATE)
    path.with_suffix(label_files.SUFFIXES[format]).write_text(text, encoding="utf-8")


def _model(path: Path, data: Callable[[], ascgpu.Corpus]) -> ascgpu.Classifier:
    if not path.exists():
        ascgpu.fit(data(), device="cpu", cache_dir=path.parent / "cache").save(path)
    return ascgpu.load(path, "cpu", cache_dir=path.parent / "cache")


def _from_clips(esc10: Path, work: Path) -> ascgpu.Classifier:
    paths = _clips(esc10, "1234")
    labels, folds = [path.parent.name for path in paths], [path.name[0] for path in paths]
    return _model(work / "clips.safetensors", lambda: ascgpu.read(paths, labels, folds=folds))


def spans(esc10: Path, work: Path, seed: int) -> None:
    """Each fold is shuffled and joined into one file. A span is a whole clip, or what sounds."""
    rng = np.random.default_rng(seed)
    kinds = [(format, extent) for extent in ("clip", "sound") for format in label_files.SUFFIXES]
    for fold in "1234":
        paths = [Path(path) for path in rng.permutation([*map(str, _clips(esc10, fold))])]
        sounds = [*map(_sound, paths)]
        starts = np.cumsum([0, *(len(samples) for samples, _, _ in sounds)])
        for format, extent in kinds:
            edges = [(a, b) if extent == "sound" else (0, len(s)) for s, a, b in sounds]
            labelled = [
                ((start + first) / RATE, (start + last) / RATE, path.parent.name)
                for start, (first, last), path in zip(starts, edges, paths, strict=False)
            ]
            joined = np.concatenate([samples for samples, _, _ in sounds])
            _save(work / f"{format}-{extent}" / f"{fold}.wav", joined, labelled, format)
    models = {"cut clips": _from_clips(esc10, work)}
    for name in (f"{format}-{extent}" for format, extent in kinds):
        models[name] = _model(work / f"{name}.safetensors", lambda: ascgpu.read(work / name))  # noqa: B023
    tested = _clips(esc10, "5")
    test = ascgpu.read(tested, [path.parent.name for path in tested])
    rows = [[name, model.evaluate(test).accuracy] for name, model in models.items()]
    print(table(["Trained on", "Fold 5 accuracy %"], rows))


def _noise(rng: np.random.Generator, seconds: int) -> np.ndarray:
    """A blend that drifts between two colours, at -55 to -40 dB and swelling by a few dB."""
    hertz = torch.fft.rfftfreq(seconds * RATE, 1 / RATE) + 40

    def colour() -> np.ndarray:
        shape = hertz ** -rng.uniform(0.1, 1) * (1 + 0.5 * (hertz.log() * rng.uniform(1, 3)).sin())
        white = torch.from_numpy(rng.standard_normal(2 * len(hertz), "f4").view("c8"))
        samples = torch.fft.irfft(white * shape)
        return (samples / samples.std()).numpy().reshape(100 * seconds, -1)

    def drifting(low: float, high: float, knots: int) -> np.ndarray:
        """[steps of 10 ms, 1]"""
        places = np.linspace(0, knots - 1, 100 * seconds)[:, None]
        return np.interp(places, range(knots), rng.uniform(low, high, knots)).astype("f4")

    blend = drifting(0, np.pi / 2, 3)
    gain = 10 ** ((rng.uniform(-55, -40) + drifting(-3, 3, 1 + seconds // 10)) / 20)
    return (gain * np.cos(blend) * colour() + gain * np.sin(blend) * colour()).ravel()


def _synthetic(folder: Path, clips: list[Path], moments: list[datetime], seed: int) -> None:
    """One-minute files. Each clip comes once, at a random time, sounding at -35 to -20 dB."""
    rng = np.random.default_rng(seed)
    slots = rng.permutation(6 * len(moments))[: len(clips)]  # of 10 s, so that clips never overlap
    for number, moment in enumerate(moments):
        samples, labelled = _noise(rng, 60), []
        for clip in np.flatnonzero(slots // 6 == number):
            sound, first, last = _sound(clips[clip])
            start = slots[clip] % 6 * 10 * RATE + rng.integers(10 * RATE - len(sound))
            gain = 10 ** (rng.uniform(-35, -20) / 20) / sound[first:last].std()
            samples[start : start + len(sound)] += gain * sound
            labelled.append(
                ((start + first) / RATE, (start + last) / RATE, clips[clip].parent.name)
            )
        _save(folder / f"{moment:%Y%m%d_%H%M%S}.wav", samples, sorted(labelled))


def _segments(spans: list[Span]) -> Iterator[tuple[int, str]]:
    """The whole seconds in which each class is active, as in DCASE's segment-based measures."""
    for start, end, label in spans:
        yield from ((second, label) for second in range(int(start), int(np.ceil(end))))


def _score(model: ascgpu.Classifier, folder: Path, title: str) -> None:
    classes = [name for name in model.classes if name != BACKGROUND]
    survey, hits, active, taken, background = model.survey(folder), 0, 0, 0, 0
    true_seconds = dict.fromkeys(classes, 0.0)
    for file in survey.files:
        entries = label_files.read_entries(file.path.with_suffix(".txt"))
        truth = [(entry.start, entry.end, entry.label) for entry in entries]
        events = [(e.start, e.end, e.label) for e in file.events if e.label in classes]
        true_set, predicted_set = {*_segments(truth)}, {*_segments(events)}
        hits += len(true_set & predicted_set)
        active += len(true_set) + len(predicted_set)
        is_sound, is_event = np.zeros((2, 6000), bool)  # in steps of 10 ms
        for marks, some in (is_sound, truth), (is_event, events):
            for start, end, _ in some:
                marks[round(100 * start) : round(100 * end)] = True
        taken += int((is_event & ~is_sound).sum())
        background += int((~is_sound).sum())
        for start, end, label in truth:
            true_seconds[label] += end - start
    errors = {c: 100 * (survey.by_class.get(c, 0) / true_seconds[c] - 1) for c in classes}
    rows = [[c, true_seconds[c], survey.by_class.get(c, 0.0), errors[c]] for c in classes]
    print(f"\n{title}\n{table(['Class', 'True s', 'Found s', 'Error %'], rows)}")
    print(
        f"Segment F1 {2 * hits / active:.3f}; {sum(abs(e) <= 25 for e in errors.values())} classes "
        f"within 25%; {100 * taken / background:.2f}% of the background given to a class; "
        f"{100 * survey.unknown_share:.1f}% unknown"
    )


def _with_background(work: Path, rate: int) -> ascgpu.Classifier:
    return _model(
        work / f"background-{rate}.safetensors", lambda: ascgpu.read(work / "labelled", rate=rate)
    )


def _train_with_background(work: Path, rate: int) -> None:
    _with_background(work, rate)


def week(esc10: Path, work: Path, seed: int) -> None:
    """Synthetic: a minute of every second hour, for seven days, with fold 5's clips in noise."""
    labelled, surveyed = work / "labelled", work / f"week-{seed}"
    if not labelled.exists():
        moments = [_FIRST_DAY - timedelta(hours=n + 1) for n in range(80)]
        _synthetic(labelled, _clips(esc10, "1234"), moments, 1000)
    if not surveyed.exists():
        moments = [_FIRST_DAY + timedelta(hours=2 * n) for n in range(7 * 12)]
        _synthetic(surveyed, _clips(esc10, "5"), moments, seed)
    models = {
        "spans, with a background class": _with_background(work, RATE),
        "spans, without one": _model(
            work / "plain.safetensors", lambda: ascgpu.read(labelled, labelled="some")
        ),
        "cut clips": _from_clips(esc10, work),
    }
    for name, model in models.items():
        _score(model, surveyed, f"Synthetic week {seed}; trained on {name}")


def speed(esc10: Path, work: Path, seed: int, hours: float, rate: int) -> None:
    model = work / f"background-{rate}.safetensors"
    if not model.exists():  # in another process, as a child inherits its parent's peak of memory
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(_train_with_background, work, rate).result()
    timed_day(model, sorted((work / f"week-{seed}").glob("*.wav")), work, hours)


def timed_day(model: Path, sources: list[Path], work: Path, hours: float) -> None:
    """The whole command, on hard links to 24 one-minute files of the sources' sound at 48 kHz."""
    day, report = work / f"day-{hours:g}", work / "report"
    if not day.exists():
        day.mkdir()
        sounds, minute = cycle(sources), 60 * 48000
        paths = [
            day / f"{_FIRST_DAY + timedelta(minutes=n):%Y%m%d_%H%M%S}.wav"
            for n in range(round(60 * hours))
        ]
        for path in paths[:24]:
            samples = np.empty(0)
            while len(samples) < minute:
                samples = np.append(samples, soxr.resample(*soundfile.read(next(sounds)), 48000))
            soundfile.write(path, samples[:minute], 48000)
        for number, path in enumerate(paths[24:]):
            os.link(paths[number % 24], path)
    options = "--report", report, "--overwrite", "--cache-dir", work / f"cache-{time.time_ns()}"
    began = time.perf_counter()
    line = [sys.executable, "-m", "ascgpu.predict", *map(str, (model, day, *options))]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, line, os.environ), 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit("The survey failed.")
    print(
        f"{hours:g} h in {seconds:.1f} s: {3600 * hours / seconds:.0f} times real time, "
        f"in {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("esc10", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=["spans", "week", "speed"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hours", type=float, default=24, help="for speed")
    parser.add_argument("--rate", type=int, default=48000, help="for speed: of the model")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    if args.part == "speed":
        return speed(args.esc10, args.work, args.seed, args.hours, args.rate)
    (spans if args.part == "spans" else week)(args.esc10, args.work, args.seed)


if __name__ == "__main__":
    main()
