"""Write each recording's frames as a `.npy` file: `--help` lists the settings."""

import sys
from pathlib import Path

from omegaconf import DictConfig

from ascgpu.cli.guard import guarded
from ascgpu.cli.hydra_app import settings_of, start
from ascgpu.cli.jobs import ExtractJob, job_of


def job(cfg: DictConfig) -> None:
    asked = job_of(ExtractJob, settings_of(cfg))
    from ascgpu.library.exporting import export

    root, out = Path(asked.input).expanduser(), Path(asked.output_dir).expanduser()
    count = export(root, out, asked.features, asked.data, asked.device, asked.overwrite)
    print(f"Wrote {count} file(s) to {out}")


def main() -> None:
    start("extract", job, sys.argv[1:], [])


if __name__ == "__main__":
    guarded(main)
