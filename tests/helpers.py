"""Running the commands, and making recordings."""

import contextlib
import csv
import io
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from ascgpu.audio.batches import Reading, Request, batches
from ascgpu.audio.cutting import Whole
from ascgpu.audio.formats import to_floats
from ascgpu.audio.source import Source
from ascgpu.cli.guard import guarded
from ascgpu.data.lists import origins_of

ROOT = Path(__file__).parents[1]
SMALL_DEMO = "data.locations=3", "data.clips=2", "data.seconds=1", "data.folds=3"
SMALL_GMM = "system=gmm", "system.components=2"
SYSTEMS = sorted(path.stem for path in (ROOT / "conf/system").glob("*.yaml"))
# Those that need no weights.
FEATURES = sorted({path.stem for path in (ROOT / "conf/features").glob("*.yaml")} - {"pretrained"})


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def ok(self):
        assert self.status == 0, self.err
        return self

    def fails(self, *words):
        assert self.status != 0
        assert "Traceback" not in self.err, self.err
        for word in words:
            assert str(word) in self.err
        return self


def command(name, *arguments):
    """A command's `main` in this process, which saves importing torch each time."""
    out, err = io.StringIO(), io.StringIO()
    main = import_module(name if "." in name else f"ascgpu.{name}").main
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        guarded(main)
    return Finished(ended.value.code or 0, out.getvalue(), err.getvalue())


def environment(**more):
    return os.environ | {"PYTHONPATH": str(ROOT)} | more


def python(*arguments, cwd=ROOT, program=sys.executable, **variables):
    """Another process: by default a fresh interpreter."""
    line = [program, *map(str, arguments)]
    done = subprocess.run(
        line, cwd=cwd, env=environment(**variables), capture_output=True, text=True
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def tone(pitch, seed=0, seconds=0.5, rate=16000, channels=1):
    """A tone in noise: [samples, channels]."""
    rng = np.random.default_rng([int(pitch), seed])
    time = np.arange(round(seconds * rate))[:, None] / rate
    noise = 0.02 * rng.standard_normal((len(time), channels))
    return (0.2 * np.sin(2 * np.pi * pitch * rng.uniform(0.95, 1.05) * time) + noise).astype("f4")


def save(path, samples, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def tone_folder(root, classes=("low", "high"), clips=5, **options):
    """One subfolder a class, with a pitch for each."""
    for number, name in enumerate(classes):
        for clip in range(clips):
            samples = tone(300 * (number + 1) ** 1.5 % 7000, clip, **options)
            save(root / name / f"{clip}.wav", samples, options.get("rate", 16000))
    return root


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_samples(path, rate=16000, cutting=Whole()):  # noqa: B008
    """Each clip of a file as the features get it: [samples, channels]."""
    clips = []
    for batch in batches([Request(path, cutting)], Reading(Source(rate=rate))):
        for piece in batch.pieces:
            if piece.failure:
                raise piece.failure
            if piece.format:
                raw = batch.raw[piece.offset :][: piece.frames * piece.format.frame_bytes]
                clips.append(to_floats(raw.reshape(piece.frames, -1), piece.format).copy())
    return clips


def computed(inputs, *recordings, rate=16000, kind="audio", **options):
    """For each path or array, its rows of each input, through the whole path to features."""
    import torch

    from ascgpu.features.pipeline import stream

    requests = [*map(Request, origins_of(recordings, rate, kind))]
    rows = []
    for batch in stream(requests, inputs, Source(kind, rate), torch.device("cpu"), **options):
        for piece in batch.pieces:
            if piece.failure:
                raise piece.failure
        rows += zip(*(batch.inputs[wanted] for wanted in inputs), strict=True)
    return rows


def outcome(results):
    """What must not depend on how a run was carried out."""
    return {key: value for key, value in results.items() if key not in ("seconds", "config")}
