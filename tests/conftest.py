import itertools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import pytest

# pytest-xdist gives each core a process. Tests about threads set their own number.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

import torch

from ascgpu.data import demo
from tests.helpers import ROOT, SMALL_DEMO, SMALL_GMM, command, environment, tone_folder

STAND_IN = "tests.cuda_stand_in"


def pytest_configure(config):
    """The stand-in changes torch for the whole process, so no other tests may run beside it."""
    if config.option.markexpr == "cuda" and not torch.cuda.is_available():
        import_module(STAND_IN)


def pytest_report_header():
    return ["CUDA: a stand-in, not a GPU"] if STAND_IN in sys.modules else []


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU, or `-m cuda` for the stand-in")


@pytest.fixture(scope="session")
def real_gpu():
    """In a test marked `cuda`: false on the stand-in, where sizes must be small."""
    return STAND_IN not in sys.modules


@pytest.fixture
def stand_in(real_gpu):
    """Its module, for a test that counts copies or sets the GPUs' memory."""
    if real_gpu:
        pytest.skip("needs the stand-in: set CUDA_VISIBLE_DEVICES to nothing")
    module = sys.modules[STAND_IN]
    module.counts.clear()
    return module


@pytest.fixture
def triton_kernels(real_gpu):
    """Without this, the stand-in runs the kernels' twins in torch."""
    pytest.importorskip("triton")
    with nullcontext() if real_gpu else sys.modules[STAND_IN].with_kernels():
        yield


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _no_users_cache(cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache / "default"))


@pytest.fixture
def threads():
    """Call it to set torch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def warm_python():
    """The path of a `python` that need not import torch. It also answers as `ascgpu` beside it."""
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        address = f"{folder}/socket"
        client = f'exec "{sys.executable}" -S "{ROOT}/tests/warm_python.py" "{address}"'
        for name, start in ("python", ""), ("ascgpu", "-m ascgpu"):
            Path(folder, name).write_text(f'#!/bin/sh\n{client} {start} "$@"\n')
            Path(folder, name).chmod(0o755)
        line = [sys.executable, "-c", f"from tests.warm_python import serve; serve({address!r})"]
        with subprocess.Popen(line, cwd=ROOT, env=environment(), stderr=subprocess.PIPE) as server:
            server.stderr.readline()
            yield Path(folder, "python")
            server.kill()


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
        return self.run("data=folder", f"data.path={root}", *SMALL_GMM, *settings)

    def on_folder(self, root, *settings):
        return self("data=folder", f"data.path={root}", *SMALL_GMM, *settings)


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
    subprocess.run([sys.executable, real / "tut2016/unpack.py", folder], check=True)
    return "data=tut2016", f"data.path={folder}", "data.input=logmel"
