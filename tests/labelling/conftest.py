import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from ascgpu.features import Pretrained
from tests.labelling.servers import Server, unlabelled_folder


@pytest.fixture
def folder(tmp_path):
    return unlabelled_folder(tmp_path / "recordings")


@pytest.fixture
def serve(tmp_path, warm_python):
    """Call it with the command's arguments."""
    servers = []

    def start(*arguments):
        servers.append(Server(warm_python, tmp_path, *arguments))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.kill()
        assert "Traceback" not in server.log.read_text()


@pytest.fixture
def clap(monkeypatch):
    """The real weights, also for other processes, whose cache folder the tests have moved."""
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    if not (feature := Pretrained()).hash:
        pytest.skip(f"needs weights, which no test downloads: hf download {feature.model}")
