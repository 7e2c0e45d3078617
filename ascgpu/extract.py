"""Write each recording's frames as a `.npy` file: `--help` lists the settings."""

import sys
from pathlib import Path

from omegaconf import DictConfig

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.cli.hydra_app import settings_of, start


def job(cfg: DictConfig) -> None:
    settings = settings_of(cfg)
    from ascgpu.cli.jobs import ExtractJob, job_of  # which imports torch

    asked = job_of(ExtractJob, settings)
    count = ascgpu.save_features(
        asked.input,
        asked.output_dir,
        asked.features,
        overwrite=asked.overwrite,
        device=asked.device,
        **vars(asked.data),
    )
    print(f"Wrote {count} file(s) to {Path(asked.output_dir).expanduser()}")


def main() -> None:
    start("extract", job, sys.argv[1:], [])


if __name__ == "__main__":
    guarded(main)
