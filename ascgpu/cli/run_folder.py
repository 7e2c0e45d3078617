"""Training into a folder: claiming it, recognising a finished run, and writing the outputs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from ascgpu.cli.jobs import TrainJob
from ascgpu.core import files, kinds
from ascgpu.core.errors import UserError
from ascgpu.evaluation.results import RUN_KEY, Results
from ascgpu.report.record import MODEL, PREDICTIONS, REPORT, RESULTS
from ascgpu.runtime.console import log
from ascgpu.runtime.store import Store, digest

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


def train_into(folder: Path, job: TrainJob, shares_gpus: bool = False) -> Results:
    """The library's run, with its outputs saved. The jobs of a sweep share the GPUs."""
    corpus = job.data.read(Store.at(job.cache_dir))
    from ascgpu.library.training import Training  # which imports torch
    from ascgpu.runtime import session

    settings_key = digest(kinds.describe([job.data, job.system]), job.seed, job.final)
    with _claimed(folder), session.started(job, shares_gpus):
        if not job.overwrite:  # before any work, as far as the settings tell
            _require_no_other_run(folder, settings_key)
        training = Training(corpus, job.system, job.seed)
        key = f"{settings_key} {training.key}"
        if not job.overwrite:
            _require_no_other_run(folder, key)
            if finished := _finished(folder, job.final):
                log.info(f"This run has already finished in {folder}; overwrite=true repeats it.")
                return finished
        results, classifier = training.run(job.final, to_disk=True)
        results = replace(results, config=kinds.describe(vars(job)))

        def write_run(staged: Path) -> None:
            files.write(staged / RUN_KEY, key)
            if classifier:
                classifier.save(staged / MODEL)

        files.remove_partial(folder)
        results.write_into(folder, write_run)
        training.forget()
        return results
