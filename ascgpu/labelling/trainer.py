"""The page's button: `train_into` on the table, while the labelling goes on."""

from pathlib import Path
from threading import Lock, Thread

from ascgpu.cli.guard import explain, new_output_dir
from ascgpu.features.pretrained import Pretrained
from ascgpu.reading import read
from ascgpu.report.text import headlines, remarks
from ascgpu.run_folder import train_into
from ascgpu.runtime.console import log
from ascgpu.runtime.options import RuntimeOptions
from ascgpu.systems import Ensemble


class Trainer:
    def __init__(self, table: Path, pretrained: Pretrained | None, options: RuntimeOptions) -> None:
        self._table, self._options = table, options
        self._system = Ensemble(pretrained=pretrained) if pretrained else None
        self._busy = Lock()
        self.status: dict[str, object] = {}

    def start(self) -> None:
        """Unless a run is under way."""
        if self._busy.acquire(blocking=False):
            self.status = {"running": True}
            Thread(target=self._train, daemon=True).start()

    def _train(self) -> None:
        folder = new_output_dir().absolute()
        try:
            results = train_into(folder, read(self._table), self._system, **self._options)
            log.info(f"\n{results}\nResults are in {folder}")
            status = {"folder": str(folder), "lines": headlines(results), "notes": remarks(results)}
        except Exception as error:
            if not (message := explain(error)):
                log.exception(message := f"Training failed: {error!r}")
            status = {"error": message}
        self.status = {**status}
        self._busy.release()
