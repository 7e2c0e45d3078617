import ast
import tomllib
import zipfile

import pytest

from ascgpu.__main__ import COMMANDS
from tests.helpers import ROOT, SMALL_DEMO, command, python

# Each part imports only those before it. The commands come last.
ORDER = [
    {"core"},
    {"parallel"},
    {"runtime"},
    {"audio", "solvers", "report"},
    {"data"},
    {"features"},
    {"systems"},
    {"evaluation"},
    {"library", "classifier"},
    {"estimators", "cli"},
]
RANKS = {part: rank for rank, parts in enumerate(ORDER) for part in parts}
TOGETHER = {"library", "classifier"}  # the class is the library's, but has a public module


def imported_parts(source):
    """The parts of the package that some code imports, in whichever way and at whichever depth."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("ascgpu.")} - {"__version__"}


def against_the_order(part, source):
    allowed = TOGETHER if part in TOGETHER else {part}
    return {p for p in imported_parts(source) - allowed if RANKS.get(p, len(ORDER)) >= RANKS[part]}


def test_imports_run_one_way():
    for path in (ROOT / "ascgpu").rglob("*.py"):
        part = path.relative_to(ROOT / "ascgpu").parts[0].removesuffix(".py")
        if part in RANKS:
            assert not against_the_order(part, path.read_text(encoding="utf-8")), path
        else:
            assert part in {*COMMANDS, "__init__", "__main__"}


@pytest.mark.parametrize(
    "line",
    [
        "import ascgpu.evaluation.results",
        "from ascgpu import evaluation",
        "from ascgpu.evaluation.results import Results",
    ],
)
def test_a_report_that_imported_the_evaluation_would_be_noticed(line):
    assert against_the_order("report", f"def later():\n    {line}") == {"evaluation"}


def test_the_console_command_offers_each_module(model, scenes):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts == {"ascgpu": "ascgpu.__main__:run"}
    for name in COMMANDS:
        assert (
            command("__main__", name, "--help").ok().out[:600] == command(name, "--help").out[:600]
        )
    assert len(command("__main__", "predict", model, scenes / "car").ok().rows) == 6
    command("__main__", "trian").fails("train")


def test_the_main_job_runs_from_a_wheel_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path).ok()
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    there = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site")}
    assert (
        str(tmp_path)
        in python("-c", "from ascgpu.cli.hydra_app import CONF; print(CONF)", **there).ok().out
    )
    python("-m", "ascgpu.train", "+clusters=auto_db", *SMALL_DEMO, "cache_dir=cache", **there).ok()
    assert len([*tmp_path.glob("outputs/*/model.safetensors")]) == 1
    assert "tut2016" in python("-m", "ascgpu.download", "--help", **there).ok().out
