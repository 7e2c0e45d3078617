import ast
import tomllib
import zipfile
from graphlib import TopologicalSorter

import pytest

from ascgpu.__main__ import COMMANDS
from tests.helpers import ROOT, SMALL_DEMO, command, python

# Each folder imports only those before it. The library's own files and the commands come last.
ORDER = [
    {"core"},
    {"parallel"},
    {"runtime"},
    {"audio", "solvers"},
    {"data", "report"},
    {"features"},
    {"pipeline"},
    {"systems"},
    {"evaluation"},
]
RANKS = {part: rank for rank, parts in enumerate(ORDER) for part in parts}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "ascgpu").rglob("*.py")
}


def imported(source):
    """The modules of the package that some code imports, in any way and at any depth."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in inner}
    return names & MODULES.keys()


def against_the_order(part, source):
    parts = {[*name.split("."), ""][1] for name in imported(source)} - {part}
    return {p for p in parts if RANKS.get(p, len(ORDER)) >= RANKS[part]}


def test_imports_run_one_way_and_in_no_circle():
    sources = {name: path.read_text(encoding="utf-8") for name, path in MODULES.items()}
    TopologicalSorter({name: imported(source) for name, source in sources.items()}).prepare()
    for name, source in sources.items():
        if (part := [*name.split("."), ""][1]) in RANKS:
            assert not against_the_order(part, source), name


def test_importing_changes_nothing_in_the_process():
    program = """
import gc, logging, os, sys, threading, warnings
import av, soundfile, soxr, torch, torchaudio
from torch.utils._python_dispatch import TorchDispatchMode

def state():
    settings = gc.get_threshold(), torch.get_num_threads(), torch.get_rng_state().tolist()
    return settings, dict(os.environ), threading.active_count(), logging.root.handlers[:]

class NoArithmetic(TorchDispatchMode):
    def __torch_dispatch__(self, function, *_):
        raise AssertionError(function)

before = state()
with NoArithmetic():
    import ascgpu, ascgpu.features, ascgpu.systems
    [getattr(ascgpu, name) for name in ascgpu.__all__]
assert state() == before
"""
    python("-c", program).ok()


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
    assert len([*tmp_path.glob("site/ascgpu/labelling/page/*")]) == 3
    assert "tut2016" in python("-m", "ascgpu.download", "--help", **there).ok().out


def test_a_command_that_has_loaded_triton_ends_quietly():
    pytest.importorskip("triton")
    program = "import triton; from ascgpu.cli.guard import guarded; guarded(lambda: 0)"
    assert python("-c", program).ok().err == ""
