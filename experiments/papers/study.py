"""The runs behind the tables. Tables share them, and a finished run is not repeated."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ascgpu import Results, UserError
from ascgpu.cli.jobs import TrainJob
from ascgpu.core import files, kinds
from ascgpu.core.plain import describe
from ascgpu.core.settings import short_repr
from ascgpu.report import text
from ascgpu.runtime.console import say
from ascgpu.runtime.store import digest
from ascgpu.systems.base import System

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


@dataclass
class Study:
    job: TrainJob  # the user's data, seed and runtime; each run brings its own system
    class_groups: Any  # the user's, for a hierarchy
    out: Path
    seeds: list[int]  # for our own comparison of systems
    runs: dict[str, Results] = field(default_factory=dict)

    def require_test_set(self) -> None:
        if not self.job.data.test:
            raise UserError("This needs an evaluation set: add data.test=evaluation, or its path.")

    def run(self, system: System, seed: int | None = None) -> Results:
        seed = self.job.seed if seed is None else seed
        key = digest(describe([self.job.data, system]), seed)
        name = f"{kinds.name_of(type(system))}-{key[:10]}"
        if name not in self.runs:
            say(f"Run: {short_repr(system)}, seed {seed}")
            folder = self.out / "runs" / name
            job = replace(self.job, system=system, seed=seed, final=False, output_dir=str(folder))
            self.runs[name] = job.run(folder)
        return self.runs[name]

    def caveats(self) -> list[str]:
        """Those that every run has; a column says so itself if it has more."""
        first, *others = self.runs.values()
        return [caveat for caveat in first.caveats if all(caveat in run.caveats for run in others)]

    def table(self, name: str, title: str, header: list[str], rows: list[list[object]]) -> None:
        title += "".join(f" [{caveat}]" for caveat in self.caveats())
        content = f"{title}\n\n{text.table(header, rows)}\n"
        files.write(self.out / f"{name}.md", content)
        print(content)

    def figure(self, name: str, svg: str) -> None:
        files.write(self.out / f"{name}.svg", svg)
        print(f"Wrote {self.out / name}.svg\n")
