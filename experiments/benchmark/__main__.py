"""Time ascgpu beside its peers. Prints a table, and writes benchmark.json and benchmark.svg."""

import argparse
import os
import platform
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # scikit-learn needs it to take CUDA tensors

import torch

from ascgpu.cli.guard import guarded
from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.report import charts, text
from ascgpu.runtime import devices
from ascgpu.runtime.console import log, say
from experiments.benchmark import features, networks, processes, solvers
from experiments.benchmark.inputs import Inputs
from experiments.benchmark.timing import Row

_SHARED = [solvers.em, solvers.search, features.mfcc, features.cqcc]
_SHARED += [processes.auto_db, processes.from_audio, networks.network]
_CPU_ONLY = [solvers.one_kmeans, solvers.svm, features.short_term, features.files]
_CPU_ONLY += [features.many_files, processes.baseline, processes.cores, processes.sweep]
_CPU_ONLY += [processes.predict, processes.scale, processes.short_clips, processes.fusion]
_CUDA_ONLY = [processes.checks, features.files_to_gpu]
SUITES = {
    device: {suite.__name__: suite for suite in suites}
    for device, suites in {"cpu": _SHARED + _CPU_ONLY, "cuda": _CUDA_ONLY + _SHARED}.items()
}
COLUMNS = ["Task", "Case", "Ours", "Fastest peer", "Ratio", "Peak GB", "Of floor", "Quality"]


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def _cells(row: Row) -> list[object]:
    peers = [f"{row.fastest[0]} {_time(row.fastest[1])}"] if row.fastest else []
    peers += [f"{name} {why}" for name, why in row.peers.items() if isinstance(why, str)]
    return [
        *(row.task, row.case, _time(row.seconds), "; ".join(peers), row.ratio),
        None if row.memory_gb is None else f"{row.memory_gb:.2f}",
        row.floor_seconds and f"{row.floor_seconds / row.seconds:.0%}",
        row.quality,
    ]


def _write(rows: list[Row], hardware: dict[str, object], out: Path) -> None:
    listed = [asdict(row) | {"ratio": row.ratio} for row in rows]
    files.write_json(out / "benchmark.json", {"hardware": hardware, "rows": listed})
    ratios = {f"{row.task}: {row.case}": row.ratio for row in rows if row.ratio}
    files.write(
        out / "benchmark.svg",
        charts.bars("Times as fast as the fastest peer", [*ratios], {"": [*ratios.values()]}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    parser.add_argument("device", choices=list(SUITES))
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="SUITE",
        help=f"of: {', '.join(SUITES['cpu'] | SUITES['cuda'])}",
    )
    parser.add_argument(
        "--tut", type=Path, metavar="DIR", help="TUT 2016 as log-mels; else synthetic"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", default=Path("outputs/benchmark"))
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that all runs")
    args = parser.parse_args()
    device, suites = devices.choose(args.device)[0], SUITES[args.device]
    if unknown := set(args.only or ()) - suites.keys():
        raise UserError(
            f"No suite {unknown.pop()} on {args.device}. There are: {', '.join(suites)}."
        )
    hardware: dict[str, object] = {
        "device": devices.name_of(device),
        "platform": platform.platform(),
    }
    hardware |= {"cores": os.cpu_count(), "vectors": torch.backends.cpu.get_cpu_capability()}
    log.setLevel("WARNING")
    warnings.simplefilter("ignore")  # the peers', about not having converged
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(
            device, Path(scratch), args.tut and args.tut.resolve(), 0.01 if args.quick else 1
        )
        for name in args.only or suites:
            for row in suites[name](inputs):
                say(" | ".join(str(cell) for cell in _cells(row) if cell))
                rows.append(row)
                _write(
                    rows,
                    hardware | {"frames": inputs.origin, "torch": torch.__version__},
                    args.output,
                )
    print(f"Frames: {inputs.origin}. Audio: synthetic. {hardware}\n")
    print(text.table(COLUMNS, [*map(_cells, rows)]))


if __name__ == "__main__":
    guarded(main)
