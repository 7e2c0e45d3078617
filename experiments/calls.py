"""Detecting calls in real field recordings: the figures of docs/survey.md.

    python -m experiments.calls FIELD WORK species --seeds 0 1 2
    python -m experiments.calls FIELD WORK eight all finch finch-fast
    python -m experiments.calls FIELD WORK speed      # after `species`

FIELD has birds/ (NIPS4Bplus) and finch/ (BirdsongRecognition), each with train/ and test/, in which
Audacity files lie beside the recordings. All settings are at their defaults. The test is scored
here, on a grid of milliseconds, by none of the package's own measures.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile

import ascgpu
from ascgpu.report.text import table
from ascgpu.survey.totals import Event
from experiments.survey import timed_day

SPECIES = "Erirub", "Sylcan", "Lusmeg", "Turmer", "Oriori", "Parmaj", "Turphi", "Petpet"
_CONFIDENT = 0.9
Span = tuple[float, float, str]


def spans_of(recording: Path) -> list[Span]:
    lines = (line.split("\t") for line in recording.with_suffix(".txt").read_text().splitlines())
    return [(float(start), float(end), label) for start, end, label in lines]


def recordings_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix != ".txt")


def task_folder(source: Path, target: Path, kept: tuple[str, ...] = (), speed: int = 1) -> Path:
    """With only these classes, and with the same samples declared at `speed` times the rate."""
    for path in recordings_in(source) if not target.exists() else ():
        (copy := target / path.name).parent.mkdir(parents=True, exist_ok=True)
        if speed == 1:
            copy.symlink_to(path.resolve())
        else:
            samples, rate = soundfile.read(path)
            soundfile.write(copy, samples, speed * rate)
        spans = [s for s in spans_of(path) if not kept or s[2] in (*kept, "unknown")]
        lines = (f"{start / speed}\t{end / speed}\t{label}\n" for start, end, label in spans)
        copy.with_suffix(".txt").write_text("".join(lines))
    return target


def counts_of(truth: list[Span], events: list[Event], seconds: float) -> Counter[str]:
    """Of one recording. An event in `unknown` time does not count, unless it is right."""

    def grid(spans: list[tuple[float, float]]) -> np.ndarray:
        marked = np.zeros(1000 * (int(seconds) + 1), bool)
        for start, end in spans:
            marked[round(1000 * start) : round(1000 * end)] = True
        return marked

    calls = [span for span in truth if span[2] != "unknown"]
    judged = ~grid([s[:2] for s in truth if s[2] == "unknown"]) | grid([s[:2] for s in calls])
    counts: Counter[str] = Counter()
    for label in {span[2] for span in calls} | {event.label for event in events}:
        spans, own = (
            [s[:2] for s in calls if s[2] == label],
            [e for e in events if e.label == label],
        )
        labelled, found = grid(spans), grid([(e.start, e.end) for e in own]) & judged
        segments = [marked.reshape(-1, 1000).any(1) for marked in (labelled, found)]
        overlaps = [
            (
                (min(e.end, end) - max(e.start, start)) / (max(e.end, end) - min(e.start, start)),
                n,
                m,
            )
            for n, e in enumerate(own)
            for m, (start, end) in enumerate(spans)
        ]
        pairs: dict[int, int] = {}
        for overlap, n, m in sorted(overlaps, reverse=True):
            if overlap >= 0.3 and n not in pairs and m not in pairs.values():
                pairs[n] = m
        counted = [
            n
            for n, e in enumerate(own)
            if n in pairs or judged[grid([(e.start, e.end)])].mean() > 0.5
        ]
        confident = [n for n in counted if own[n].probability >= _CONFIDENT]
        counts.update(
            right_segments=int((segments[0] & segments[1]).sum()),
            segments=int(np.sum(segments)),
            right_events=len(pairs),
            events=len(counted) + len(spans),
            found=int(found.sum()),
            labelled=int(labelled.sum()),
            confident=len(confident),
            right_confident=len({*confident} & {*pairs}),
        )
    return counts


def tested(classifier: ascgpu.Classifier, folder: Path) -> Counter[str]:
    files = classifier.survey(folder).files
    return sum((counts_of(spans_of(f.path), f.events, f.seconds) for f in files), Counter())


def f1_of(counts: Counter[str]) -> list[float]:
    return [200 * counts[f"right_{kind}"] / counts[kind] for kind in ("segments", "events")]


def _row(field: Path, work: Path, name: str, seed: int) -> list[float]:
    source = field / ("finch" if name.startswith("finch") else "birds")
    kept = SPECIES if name == "eight" else (name,) if name in SPECIES else ()
    train, test = (
        task_folder(source / part, work / name / part, kept, 8 if name == "finch-fast" else 1)
        for part in ("train", "test")
    )
    run, began = work / name / f"run-{seed}", time.perf_counter()
    results = ascgpu.train_into(
        run, ascgpu.read(train), seed=seed, overwrite=True, cache_dir=work / "cache"
    )
    seconds, counts = (
        time.perf_counter() - began,
        tested(ascgpu.load(run, cache_dir=work / "cache"), test),
    )
    assert results.survey
    printed = [results.survey.overall.segment_f1 or 0.0, results.survey.overall.event_f1 or 0.0]
    ratio = max(1, counts["found"]) / counts["labelled"]
    row = [*f1_of(counts), *printed, ratio, counts["confident"], counts["right_confident"], seconds]
    print(name, seed, *np.round(row, 2), flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("field", type=Path)
    parser.add_argument("work", type=Path)
    tasks = "species", *SPECIES, "eight", "all", "finch", "finch-fast", "speed"
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args, rows = parser.parse_args(), []
    for task in args.tasks:
        if task == "speed":
            timed_day(
                args.work / SPECIES[0] / "run-0",
                recordings_in(args.field / "birds/test"),
                args.work,
                24,
            )
            continue
        names = SPECIES if task == "species" else (task,)
        found = np.array(
            [[_row(args.field, args.work, n, seed) for n in names] for seed in args.seeds]
        )
        off = np.median(np.maximum(found[..., 4], 1 / found[..., 4]), 1).mean()
        confident = f"{found[..., 6].sum():.0f} of {found[..., 5].sum():.0f}"
        rows.append([task, *found.mean((0, 1))[:4], f"{off:.2f}", confident, found[..., 7].mean()])
    header = ["Task", "Segment F1", "Event F1", "Printed segment", "Printed event", "Factor off"]
    print(table([*header, "Right at 0.9", "Training s"], rows))


if __name__ == "__main__":
    main()
