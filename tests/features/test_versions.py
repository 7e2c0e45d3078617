"""A cached feature is reused while its version stands, so its values may not change without it.

After raising a version, run `python -m tests.features.test_versions` to store its new values.
"""

import json

import numpy as np
import pytest
import soundfile

from ascgpu.core import kinds
from ascgpu.features import LogMel, Pretrained
from ascgpu.features.augmentation import Copies
from ascgpu.features.base import Input
from ascgpu.features.logmel import FieldLogMel
from ascgpu.features.pretrained import Direction
from ascgpu.features.tiles import Tiles
from ascgpu.features.views import Pooled
from ascgpu.pipeline.cache import READING_VERSION
from tests.helpers import ROOT, computed

STORED = ROOT / "tests/vectors/versions.json"
MADE = {"copies": Copies(Pooled(FieldLogMel())), "tiles": Tiles(LogMel(), 0.25)}
INPUTS = {
    name: MADE.get(name) or kind()
    for name in kinds.BUILT_IN
    # A pretrained network's values are held to transformers' own.
    if issubclass(kind := kinds.find(name), Input) and not issubclass(kind, Pretrained | Direction)
}


def current(name):
    """The version, and a few sums over the values of a synthetic signal."""
    samples, rate = soundfile.read(ROOT / "tests/vectors/signal.wav", dtype="float32")
    if name == "reading":  # with two channels, digital silence, and another rate
        samples = np.c_[samples, 0.5 * samples[::-1]]
        samples[:999] = samples[9000:12000] = 0
        ((values,),) = computed([LogMel()], samples, rate=rate, source_rate=16000)
    else:
        ((values,),) = computed([INPUTS[name]], samples, rate=rate)
    values = values.double().numpy().ravel()
    weights = np.sin(np.arange(1, 9)[:, None] * np.arange(1, len(values) + 1) ** 1.5)
    return {
        "version": READING_VERSION if name == "reading" else INPUTS[name].version,
        "size": len(values),
        "spread": round(float(np.linalg.norm(values - values.mean())), 4),
        "sums": (weights @ values).round(4).tolist(),
    }


def is_same(found, stored):
    is_near = np.allclose(found["sums"], stored["sums"], 0, 0.01 * stored["spread"] + 1e-3)
    return found["size"] == stored["size"] and is_near


@pytest.mark.parametrize("name", ["reading", *INPUTS])
def test_values_change_only_with_their_version(name):
    found, stored = current(name), json.loads(STORED.read_bytes())[name]
    assert found["version"] == stored["version"], __doc__
    assert is_same(found, stored), f"{name} gives other values now: raise its version"


if __name__ == "__main__":
    table = json.loads(STORED.read_bytes()) if STORED.exists() else {}
    for name in "reading", *INPUTS:
        if (found := current(name))["version"] != table.get(name, {}).get("version"):
            table[name] = found
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in table.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
