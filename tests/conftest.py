import itertools
import json
import os
from pathlib import Path

import pytest
import torch

from ascgpu.data import demo
from tests.helpers import SMALL_DEMO, command, python, tone_folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


class Trainer:
    def __init__(self, folder, cache):
        self.folder, self.cache, self.numbers = folder, cache, itertools.count()

    def run(self, *settings):
        self.out = self.folder / f"run{next(self.numbers)}"
        ours = f"cache_dir={self.cache}", f"output_dir={self.out}", "device=cpu"
        given = {str(setting).partition("=")[0] for setting in settings}
        return command("train", *(s for s in ours if s.partition("=")[0] not in given), *settings)

    def __call__(self, *settings):
        self.finished = self.run(*settings).ok()
        return json.loads((self.out / "results.json").read_bytes())

    def folder_run(self, root, *settings):
        return self.run("data=folder", f"data.path={root}", "system.components=2", *settings)

    def on_folder(self, root, *settings):
        return self("data=folder", f"data.path={root}", "system.components=2", *settings)


@pytest.fixture
def train(tmp_path, cache):
    """Call it for a run's results; `.run` gives the finished command, `.out` its folder."""
    return Trainer(tmp_path, cache)


@pytest.fixture
def tones(tmp_path):
    return tone_folder(tmp_path / "tones")


@pytest.fixture(scope="session")
def scenes(cache):
    return demo.ensure(cache / "ascgpu-demo", 3, 2, 1)


@pytest.fixture(scope="session")
def model(tmp_path_factory, cache):
    """A run's folder, trained on the small demo."""
    trainer = Trainer(tmp_path_factory.mktemp("model"), cache)
    trainer(*SMALL_DEMO, "+clusters=auto_db", "system.components=4")
    return trainer.out


@pytest.fixture(scope="session")
def real():
    folder = Path(os.environ.get("ASCGPU_DATA", "absent"))
    if not (folder / "esc10").is_dir():
        pytest.skip("set ASCGPU_DATA to the folder with esc10/, tut2016/, binaural/ and lists/")
    return folder.resolve()


@pytest.fixture(scope="session")
def esc10(real):
    return "data=folder", f"data.path={real / 'esc10'}", r"data.pattern=(?P<fold>\d)-(?P<group>\d+)"


@pytest.fixture(scope="session")
def tut2016(real, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tut2016")
    python(real / "tut2016/unpack.py", folder).ok()
    return "data=tut2016", f"data.path={folder}", "data.input=logmel"
