"""Groups on real clips, whose recordings are known but hidden from the run."""

from hashlib import md5
from pathlib import Path

import numpy as np
import pytest
import soundfile

import ascgpu
from ascgpu.systems import Detector
from tests.helpers import save

pytestmark = pytest.mark.real
RATE = 44100


def opaque(*values):
    return md5(repr(values).encode()).hexdigest()[:10]


@pytest.fixture(scope="module")
def steady(real):
    """40 sources of steady sounds, each in five cuts of a second: [40, 5, samples]."""
    paths = sorted((real / "esc10").glob("0[01][23780]*/*.ogg"))
    sources = sorted({path.name.split("-")[1]: path for path in paths}.values())
    recordings = []
    for index in np.random.default_rng(1).permutation(len(sources)):
        samples, rate = soundfile.read(sources[index], always_2d=True)
        if rate == RATE and len(samples) >= 4.95 * RATE and (samples == 0).mean() < 0.02:
            recordings.append(0.9 * np.resize(samples[:, 0], (5, RATE)))
        if len(recordings) == 40:
            return recordings


LAYOUTS = {
    "folders": lambda label, r, c: f"{label}/site{r}/{c}.wav",
    "hashes": lambda label, r, c: f"{label}/{opaque(r, c)}.wav",
    "batches": lambda label, r, c: f"{label}/batch{c}/{opaque(r, c)}.wav",
    "halves": lambda label, r, c: f"{label}/{opaque(r, c < 2)}/{opaque(r, c, 0)}.wav",
    "table with times": lambda label, r, c: f"{label}/site{r}/{c}.wav",
    "label files": lambda label, r, c: f"site{r}/20240501_06{c}000.wav",
    "label files by hashes": lambda label, r, c: f"{opaque(r, c)}.wav",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arbitrary_labels_score_near_chance_and_so_does_the_runs_table(steady, tmp_path, layout):
    root, rows = tmp_path / "data", ["path,start,end,label"]
    for recording, cut in np.ndindex(40, 5):
        label = "abcd"[recording % 4]
        path = save(root / LAYOUTS[layout](label, recording, cut), steady[recording][cut], RATE)
        rows.append(f"{path},0.05,0.95,{label}")
        if layout.startswith("label files"):
            path.with_suffix(".txt").write_text(f"0.05\t0.95\t{label}\n")
    (table := tmp_path / "clips.csv").write_text("\n".join(rows))
    settings = {"clip_seconds": 0.5} if layout == "folders" else {"labelled": "some"}
    data = ascgpu.read(table if layout == "table with times" else root, **settings)
    (results := ascgpu.cross_validate(data)).save(tmp_path / "run")
    assert results.accuracy <= 25 + 13
    again = ascgpu.cross_validate(ascgpu.read(tmp_path / "run/labels.csv"))
    assert (again.accuracy, again.caveats) == (results.accuracy, results.caveats)


def test_a_detector_finds_arbitrary_labels_only_if_recordings_are_split(steady, tmp_path):
    for recording, cut in np.ndindex(40, 5):
        path = save(tmp_path / f"{opaque(recording, cut)}.wav", steady[recording][cut], RATE)
        path.with_suffix(".txt").write_text(f"0\t0.7\t{'abcd'[recording % 4]}\n")
    grouped, split = (
        ascgpu.cross_validate(
            ascgpu.read(tmp_path, pattern=pattern), Detector(steps=150, crop_seconds=0.8)
        ).survey.overall.segment_f1
        for pattern in (None, r"(\w+)")  # the second states that each file is a recording
    )
    assert grouped <= 25 + 13 < split - 15


@pytest.mark.parametrize("naming,below,above", [("hashes", 6, 1.5), ("numbers", 3, 3)])
@pytest.mark.parametrize("name,true_score", [("tut2016", 88.2), ("esc10", 96.2)])
def test_hidden_recordings_give_about_the_true_score(
    request, tmp_path, name, true_score, naming, below, above
):
    """The true scores are the ensemble's on the sets' own folds, which `test_real_data` checks."""
    root = Path(request.getfixturevalue(name)[1].partition("=")[2])
    kind = "logmel" if name == "tut2016" else "audio"
    for number, clip in enumerate(ascgpu.read(root, input=kind).clips):
        stem = opaque(clip.name) if naming == "hashes" else number
        link = tmp_path / clip.label.replace("/", " ") / f"{stem}{clip.path.suffix}"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(clip.path)
    results = ascgpu.cross_validate(ascgpu.read(tmp_path, input=kind))
    assert true_score - below <= results.accuracy <= true_score + above
    assert results.caveats[0].startswith("no groups")
