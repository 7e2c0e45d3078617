"""The page's button: `train_into` on the table, while the labelling goes on."""

from dataclasses import replace
from pathlib import Path
from threading import Lock, Thread

from ascgpu.cli.guard import explain, new_output_dir
from ascgpu.data.corpus import BACKGROUND, Corpus
from ascgpu.data.readers.layouts import Table
from ascgpu.features.pretrained import Pretrained
from ascgpu.reading import read
from ascgpu.report.text import headlines, remarks
from ascgpu.run_folder import train_into
from ascgpu.runtime.console import log
from ascgpu.runtime.options import RuntimeOptions
from ascgpu.runtime.store import Store
from ascgpu.systems import Ensemble


def with_earlier_labels(table: Path, earlier: Path, background: str | None) -> Corpus:
    """Answers about events hold hardly any ordinary background, and alone train a poor detector."""
    layout, store = Table(path=str(table)), Store.at(None)
    clips = [
        replace(clip, label=BACKGROUND) if clip.label == background else clip
        for clip in Table(path=str(earlier)).listed(store).clips
    ]
    note = f"The labels that the earlier detector was trained on were used too: {earlier}."
    return layout.completed(Corpus([*clips, *layout.listed(store).clips], notes=(note,)), store)


class Trainer:
    def __init__(
        self,
        table: Path,
        pretrained: Pretrained | None,
        options: RuntimeOptions,
        earlier: tuple[Path, str | None] | None = None,
    ) -> None:
        """`earlier` is a detector's own labels.csv, and the name of its background."""
        self._table, self._options, self._earlier = table, options, earlier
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
            table, earlier = self._table, self._earlier
            data = with_earlier_labels(table, *earlier) if earlier else read(table)
            results = train_into(folder, data, self._system, **self._options)
            log.info(f"\n{results}\nResults are in {folder}")
            status = {"folder": str(folder), "lines": headlines(results), "notes": remarks(results)}
        except Exception as error:
            if not (message := explain(error)):
                log.exception(message := f"Training failed: {error!r}")
            status = {"error": message}
        self.status = {**status}
        self._busy.release()
