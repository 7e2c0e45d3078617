"""The runs behind the tables. Tables share them, and a finished run is not repeated."""

import contextlib
import io
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from ascgpu.cli.hydra_app import start
from ascgpu.cli.training import job, job_name
from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.evaluation.results import Results, read_results
from ascgpu.report import text
from ascgpu.runtime.console import say

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


@dataclass
class Study:
    settings: list[str]  # the user's, for every run
    out: Path
    runs: dict[str, Results] = field(default_factory=dict)

    @property
    def has_test_set(self) -> bool:
        return any(setting.startswith("data.test=") for setting in self.settings)

    def require_test_set(self) -> None:
        if not self.has_test_set:
            raise UserError("This needs an evaluation set: add data.test=evaluation, or its path.")

    def run(self, *own: str, ignoring: tuple[str, ...] = ()) -> Results:
        """`ignoring` are the beginnings of user's settings that this run has no use for."""
        settings = [*own, *(s for s in self.settings if not s.startswith(ignoring)), "final=false"]
        name = job_name(settings)
        if name not in self.runs:
            say(f"Run: {' '.join(own)}")
            with contextlib.redirect_stdout(io.StringIO()):
                start("train", job, settings, [f"output_dir={self.out / 'runs' / name}"])
            self.runs[name] = read_results(self.out / "runs" / name)
        return self.runs[name]

    def caveats(self) -> list[str]:
        """Those that every run has; a column says so itself if it has more."""
        first, *others = self.runs.values()
        return [own for own in first["caveats"] if all(own in other["caveats"] for other in others)]

    def table(self, name: str, title: str, header: list[str], rows: list[list[object]]) -> None:
        title += "".join(f" [{caveat}]" for caveat in self.caveats())
        content = f"{title}\n\n{text.table(header, rows)}\n"
        files.write(self.out / f"{name}.md", content)
        print(content)

    def figure(self, name: str, svg: str) -> None:
        files.write(self.out / f"{name}.svg", svg)
        print(f"Wrote {self.out / name}.svg\n")
