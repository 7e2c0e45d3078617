import pytest

from tests.helpers import SMALL_GMM, command
from tests.spans.recordings import labelled_folder, week_folder


@pytest.fixture(scope="session")
def field_run(tmp_path_factory, cache):
    """A run's folder: owls, frogs and background, in clips of 1 s."""
    root = tmp_path_factory.mktemp("field")
    data = f"data.path={labelled_folder(root / 'labelled')}", "data.background=background"
    places = f"output_dir={root / 'run'}", f"cache_dir={cache}", "device=cpu"
    command("train", "data=spans", *data, "data.clip_seconds=1", *SMALL_GMM, *places).ok()
    return root / "run"


@pytest.fixture
def week(tmp_path):
    return tmp_path / "week", week_folder(tmp_path / "week")
