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

from ascgpu.audio.formats import Source, to_floats
from ascgpu.cli.guard import guarded
from ascgpu.data.corpus import Clip
from ascgpu.data.readers.lists import origins_of
from ascgpu.pipeline.reading import Reading, buffers

ROOT = Path(__file__).parents[1]
SMALL_DEMO = "data.locations=3", "data.clips=2", "data.seconds=1", "data.folds=3"
SMALL_GMM = "system=gmm", "system.components=2"
# Of clips. The detector takes spans, and auto is the ensemble here.
SYSTEMS = sorted(
    {path.stem for path in (ROOT / "conf/system").glob("*.yaml")} - {"auto", "detector"}
)
# Those that need no weights, and that any system can learn from.
FEATURES = sorted(
    {path.stem for path in (ROOT / "conf/features").glob("*.yaml")} - {"pretrained", "waveform"}
)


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


def read_samples(recording, rate=16000, windows=None):
    """Of a file or of some clips, as the features get them: [samples, channels] each."""
    clips, found = recording if isinstance(recording, list) else [Clip(recording, "")], []
    for buffer in buffers(clips, Reading(Source(rate=rate), windows=windows)):
        for failure in buffer.failures.values():
            raise failure
        for format, stored in buffer.stored.items():
            for _, offset, frames in stored:
                raw = buffer.raw[offset:][: frames * format.frame_bytes]
                found.append(to_floats(raw.reshape(frames, -1), format).copy())
    return found


def batches_of(inputs, *recordings, rate=16000, kind="audio", source_rate=None, **options):
    import torch

    from ascgpu.pipeline.batches import batches

    clips = [Clip.of(origin, "clip") for origin in origins_of(recordings, rate, kind)]
    return batches(clips, inputs, Source(kind, source_rate or rate), torch.device("cpu"), **options)


def computed(inputs, *recordings, **options):
    """For each path or array, its rows of each input, through the whole path to features."""
    rows = []
    for batch in batches_of(inputs, *recordings, **options):
        for _, failure in batch.failures.values():
            raise failure
        rows += zip(*(batch[wanted] for wanted in inputs), strict=True)
    return rows


def clips_with(inputs):
    """From each input's frames alone."""
    from ascgpu.pipeline.clips import Clips

    places = np.arange(len(next(iter(inputs.values()))))
    return Clips(places, places, places, inputs)


def fingerprints_of(frames, lengths):
    import torch

    from ascgpu.core.frames import Frames
    from ascgpu.features.fingerprint import fingerprints

    return fingerprints(Frames.packed(torch.tensor(frames).float(), lengths)).numpy()


def onnx_answers(path, clips):
    """An exported model's probabilities [clips, classes], and its metadata."""
    onnxruntime = pytest.importorskip("onnxruntime")

    session = onnxruntime.InferenceSession(path)
    (name,) = (given.name for given in session.get_inputs())
    rows = [session.run(None, {name: clip})[0] for clip in clips]
    return np.array(rows), session.get_modelmeta().custom_metadata_map


def outcome(results):
    """What must not depend on how a run was carried out."""
    return {key: value for key, value in results.items() if key not in ("seconds", "config")}
