import pytest

from tests.audio.files import read


@pytest.fixture
def save(tmp_path):
    """Every file is called a.wav unless a test says otherwise: only the content may count."""

    def write(content, name="a.wav"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.fixture
def hear(save, capfd):
    """Call it with a file's bytes. The libraries must print nothing meanwhile."""

    def save_and_read(content, name="a.wav"):
        capfd.readouterr()
        try:
            return read(save(content, name))
        finally:
            assert capfd.readouterr().err == ""

    return save_and_read
