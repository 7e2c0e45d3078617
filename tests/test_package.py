import ast
import zipfile

from tests.helpers import ROOT, SMALL_DEMO, python

# What each package may import of the others.
LAYERS = {
    "solvers": set(),
    "data": set(),
    "features": {"data", "solvers"},
    "systems": {"data", "solvers", "features"},
    "report": {"evaluation"},
    "evaluation": {"data", "features", "systems", "report"},
    "cli": {"evaluation", "report"},
}


def test_imports_run_one_way():
    for package, allowed in LAYERS.items():
        for path in (ROOT / "ascgpu" / package).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            modules = [node.module.split(".") for node in nodes if isinstance(node, ast.ImportFrom)]
            used = {parts[1] for parts in modules if parts[0] == "ascgpu" and len(parts) > 1}
            assert used & LAYERS.keys() <= {package, *allowed}, path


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
