"""Write each recording's frames as a `.npy` file: `--help` lists the settings."""

import sys
from pathlib import Path

from omegaconf import DictConfig

from ascgpu.cli.config import resolved
from ascgpu.cli.guard import guarded
from ascgpu.cli.hydra_app import start
from ascgpu.core import kinds


def job(cfg: DictConfig) -> None:
    config = resolved(cfg)
    kinds.import_plugins(config["plugins"])
    from ascgpu.features.export import export

    count = export(config)
    print(f"Wrote {count} file(s) to {Path(config['output_dir'])}")


def main() -> None:
    start("extract", job, sys.argv[1:], [])


if __name__ == "__main__":
    guarded(main)
