"""`ascgpu.train_into`: claiming a folder, recognising a finished run, and writing the outputs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from filelock import FileLock, Timeout

from ascgpu.core import files, kinds
from ascgpu.core.errors import UserError
from ascgpu.core.plain import describe
from ascgpu.data.corpus import Corpus, require_corpus
from ascgpu.evaluation.results import RUN_KEY, Results
from ascgpu.reading import Place
from ascgpu.report.record import MODEL, PREDICTIONS, REPORT, RESULTS
from ascgpu.runtime import session
from ascgpu.runtime.console import log
from ascgpu.runtime.options import Runtime, RuntimeOptions
from ascgpu.runtime.store import digest
from ascgpu.systems.base import System
from ascgpu.training import Training, as_system

_OUTPUTS = RESULTS, PREDICTIONS, REPORT, MODEL


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(
            f"Another run is writing to {folder}. Choose another output_dir."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _require_no_other_run(folder: Path, key_start: str) -> None:
    if any((folder / name).exists() for name in _OUTPUTS) and not (
        (folder / RUN_KEY).is_file()
        and (folder / RUN_KEY).read_bytes().startswith(key_start.encode())
    ):
        raise UserError(
            f"{folder} holds the results of another run (other settings, data, device or "
            "version). Choose another output_dir, or add overwrite=true."
        )


def _finished(folder: Path, with_model: bool) -> Results | None:
    if all((folder / name).is_file() for name in _OUTPUTS if with_model or name != MODEL):
        with suppress(UserError):  # a damaged file is made again
            return Results.load(folder)
    return None


def train_into(
    folder: Place,
    data: Corpus,
    system: System | str | None = None,
    *,
    seed: int = 0,
    final: bool = True,
    overwrite: bool = False,
    shares_gpus: bool = False,
    **options: Unpack[RuntimeOptions],
) -> Results:
    """As the command `train`: cross-validate, and write the results, the report and the model.

    A run that was killed carries on, and one that has finished is not repeated. Runs that say that
    they share the GPUs take one each.
    """
    require_corpus(data)
    folder, system = Path(folder).expanduser(), as_system(system)
    runtime = kinds.make(Runtime, dict(options), "A run")
    settings_key = digest(describe([data.settings, system]), seed, final)
    with _claimed(folder), session.started(runtime, shares_gpus):
        if not overwrite:  # before any work, as far as the settings tell
            _require_no_other_run(folder, settings_key)
        training = Training(data, system, seed)
        key = f"{settings_key} {training.key}"
        if not overwrite:
            _require_no_other_run(folder, key)
            if finished := _finished(folder, final):
                log.info(f"This run has already finished in {folder}; overwrite=true repeats it.")
                return finished
        results, classifier = training.run(final, to_disk=True)
        results = replace(
            results, config=results.config | {"final": final} | describe(vars(runtime))
        )

        def write_run(staged: Path) -> None:
            files.write(staged / RUN_KEY, key)
            if classifier:
                classifier.save(staged / MODEL)

        files.remove_partial(folder)
        results.write_into(folder, write_run)
        training.forget()
        return results
