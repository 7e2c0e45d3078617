"""The commands and examples that the docs show are run as they stand.

`sh` blocks are commands, `python` blocks are programs, and a block that starts with `# name.py`
is a file. `console` blocks need a download, a cluster or minutes, and are not run.
"""

import os
import re
import shutil
import subprocess

import pytest

from ascgpu.data import demo
from tests.helpers import ROOT, environment, python
from tests.spans.recordings import labelled_folder, week_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, cache, warm_python):
    shutil.copytree(demo.ensure(cache / "ascgpu-demo", 3, 2, 1), tmp_path / "recordings")
    shutil.copy(tmp_path / "recordings/park/park-1/1.wav", tmp_path / "new.wav")
    rows = [
        f"{p.relative_to(tmp_path)},{p.parts[-3]},{p.parts[-2]}"
        for p in tmp_path.glob("*/*/*/*.wav")
    ]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label,group", *rows]))
    if page.name == "survey.md":
        labelled_folder(tmp_path / "labelled")
        week_folder(tmp_path / "week")
    path = f"{warm_python.parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "XDG_CACHE_HOME": str(cache / "docs")}
    for language, code in blocks(page):
        if name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code)
        elif language == "python":
            python("-c", code, cwd=tmp_path, program=warm_python, **variables).ok()
        else:
            done = subprocess.run(
                ["bash", "-ec", code],
                cwd=tmp_path,
                env=environment(**variables),
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
