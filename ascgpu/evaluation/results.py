"""A run's folder: claiming it, and reading its results."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ascgpu.core import files
from ascgpu.core.errors import UserError

FORMAT_VERSION = 1
RESULTS, PREDICTIONS, MODEL = "results.json", "predictions.csv", "model.safetensors"
REPORT, FIGURES, ERROR = "report.html", "figures", "error.txt"
Results = dict[str, Any]

# Settings that say where and how a run is carried out, not what it computes.
OPERATIONAL = (
    "output_dir",
    "cache_dir",
    "overwrite",
    "memory_gb",
    "gpu_memory_gb",
    "gpus",
    "device",
)


def read_results(path: Path) -> Results:
    """From a run's folder, or from the file itself."""
    path = path / RESULTS if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"There is no finished run at {path}.")
    try:
        results = json.loads(path.read_bytes())
        version = int(results["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is damaged or not ascgpu's. Run again with overwrite=true."
        ) from error
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has the newer format version {version}. Upgrade ascgpu.")
    return results


@contextmanager
def claimed(folder: Path, fingerprint: str, overwrite: bool) -> Iterator[Results | None]:
    """Hold `folder` for one run. Yields its results if this very run has finished there before."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(
            f"Another run is writing to {folder}. Choose another output_dir."
        ) from error
    try:
        present = [n for n in (RESULTS, PREDICTIONS, MODEL, REPORT) if (folder / n).exists()]
        ours = (folder / ".run").is_file() and (folder / ".run").read_text() == fingerprint
        if present and not ours and not overwrite:
            raise UserError(
                f"{folder} holds the results of another run (other settings, data, device or "
                "version). Choose another output_dir, or add overwrite=true."
            )
        yield read_results(folder) if RESULTS in present and not overwrite else None
    finally:
        lock.release()


def begin_writing(folder: Path, fingerprint: str) -> None:
    """Clear what an earlier run left. results.json is written last, and marks a run as complete."""
    names = [RESULTS, PREDICTIONS, MODEL, REPORT, ERROR]
    for path in [*(folder / name for name in names), *folder.glob(".*.part")]:
        path.unlink(missing_ok=True)
    files.write(folder / ".run", fingerprint)
