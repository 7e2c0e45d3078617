import pytest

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
