"""One training run, from resolved settings to the files in its folder."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ascgpu
from ascgpu import devices, files, kinds, memory
from ascgpu.classifier import Classifier
from ascgpu.console import Stopwatch, say
from ascgpu.data.corpus import classes_of
from ascgpu.data.readers import read_corpus
from ascgpu.data.source import Source
from ascgpu.data.survey import all_stereo, survey
from ascgpu.evaluation import results as folder
from ascgpu.evaluation.crossval import CrossValidation, Outcome, score
from ascgpu.evaluation.dataset import OPTIMISTIC, Dataset, assemble, require_readable
from ascgpu.evaluation.scoring import COLUMNS, evaluate
from ascgpu.features.base import Input, Pooled, feature_of
from ascgpu.features.extraction import require_computable
from ascgpu.features.loading import load
from ascgpu.parallel import each, serial_ops
from ascgpu.report.page import write_report
from ascgpu.store import Store, code_digest, digest
from ascgpu.systems.base import Clips, Setting, System, Task, fit
from ascgpu.systems.familiarity import Familiarity

SYNTHETIC = "synthetic data"


def inputs_of(system: System) -> tuple[Input, ...]:
    """The system's own, and last the summary by which unfamiliar input is told."""
    watched = Pooled(feature_of(system.inputs[0]))
    return *(wanted for wanted in dict.fromkeys(system.inputs) if wanted != watched), watched


def _final(
    validation: CrossValidation, dataset: Dataset, outcomes: list[Outcome], source: Source
) -> Classifier:
    system, task = validation.system, dataset.task.select(dataset.final.train)
    say("Training the final model")
    if system.is_optimistic:
        task = replace(task, fold_details=tuple(outcome.details for outcome in outcomes))
    with task.watch.stage("training"):
        model = fit(system, task)
    inputs = inputs_of(system)
    familiarity = Familiarity.of(task, Pooled(feature_of(inputs[0])))
    calibration, caveats = validation.calibrate(outcomes), tuple(dataset.caveats)
    return Classifier(
        task.classes, source, inputs, model, calibration, familiarity, caveats, task.device
    )


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchaudio", "numpy", "soundfile")}
    return {"ascgpu": ascgpu.__version__, "python": platform.python_version(), **libraries}


def _evaluate(
    validation: CrossValidation, dataset: Dataset, source: Source, final: bool
) -> tuple[folder.Results, list[list[Any]], Classifier | None]:
    outcomes = [validation.run(fold) for fold in dataset.folds]
    calibrations = [validation.calibration_for(outcome, outcomes) for outcome in outcomes]
    results, rows = evaluate(dataset, outcomes, calibrations)
    if not final and not len(dataset.final.test):
        return results, rows, None
    classifier = _final(validation, dataset, outcomes, source)
    results["final"] = classifier.model.details
    if len(dataset.final.test):
        outcome = score(classifier.model, dataset.task, dataset.final)
        results["test"], more = evaluate(dataset, [outcome], [classifier.calibration])
        rows += more
    return results, rows, classifier if final else None


def _run(config: dict[str, Any], out: Path, store: Store, device: torch.device) -> folder.Results:
    data, watch = config["data"], Stopwatch()
    system: System = kinds.build(config["system"])
    with watch.stage("reading"):
        corpus = read_corpus(data, store)
        classes = classes_of(corpus.clips)
        surveyed = survey(corpus.clips, data, each)
        source = surveyed.source
        stereo = all_stereo((clip for clip in surveyed.clips if not clip.held_out), source)
    system = system.suited_to(Setting(source.input, stereo, classes))
    require_computable(system.inputs, source)
    fingerprint = digest(
        {key: value for key, value in config.items() if key not in folder.OPERATIONAL},
        [replace(clip, path=Path()) for clip in surveyed.clips],
        [code_digest(".", *kinds.plugin_files()), _versions(), device.type],
    )
    with folder.claimed(out, fingerprint, config["overwrite"]) as finished:
        if finished:
            say(f"This run has already finished in {out}; overwrite=true repeats it.")
            return finished
        say(f"{len(surveyed.clips)} clips, {len(classes)} classes, on {devices.name_of(device)}")
        with watch.stage("features"):
            loaded = load(surveyed.clips, inputs_of(system), source, store, device)
        failures = surveyed.failures | loaded.failures
        require_readable(failures, data["on_error"], len(loaded.clips))
        none = np.empty(0)
        base = Task(Clips({}, none, none), none, none, (), config["seed"], device, store, watch)
        dataset = assemble(loaded, surveyed, corpus.grouped_by, data["folds"], base)
        dataset.caveats.extend([OPTIMISTIC] * system.is_optimistic)
        dataset.caveats.extend([SYNTHETIC] * (data["layout"] == "demo"))
        if failures:
            dataset.notes.append(f"{len(failures)} file(s) were skipped; results.json lists them.")

        validation = CrossValidation(system, dataset.task, store, fingerprint)
        figures, rows, classifier = _evaluate(validation, dataset, source, config["final"])
        results = {
            "format_version": folder.FORMAT_VERSION,
            "caveats": dataset.caveats,
            "notes": dataset.notes,
            "classes": list(dataset.task.classes),
            **figures,
            "split": dataset.split,
            "source": vars(source),
            "skipped": failures,
            "seconds": {stage: round(seconds, 3) for stage, seconds in watch.seconds.items()},
            "config": config,
            "versions": _versions(),
            "device": devices.name_of(device),
        }
        folder.begin_writing(out, fingerprint)
        if classifier:
            classifier.save(out / folder.MODEL)
        files.write_csv(out / folder.PREDICTIONS, [COLUMNS, *rows])
        write_report(results, out)
        files.write_json(out / folder.RESULTS, results)
        validation.forget(dataset.folds)
        return results


def run(config: dict[str, Any], out: Path, shares_gpus: bool = False) -> folder.Results:
    """`config` is conf/train.yaml, composed and resolved. Jobs of a sweep share the GPUs."""
    store = Store.at(config["cache_dir"])
    budget = memory.Budget(config["memory_gb"], config["gpu_memory_gb"], store.folder("spill"))
    locks = store.folder("locks") if shares_gpus else None
    with (
        devices.claim(config["device"], config["gpus"], config["gpu_memory_gb"], locks) as device,
        memory.limited_to(budget),
        serial_ops(),
    ):
        return _run(config, out, store, device)
