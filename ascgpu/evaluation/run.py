"""One training run, from resolved settings to the files in its folder."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ascgpu
from ascgpu.classifier import Classifier
from ascgpu.core import files, kinds
from ascgpu.data.readers import read_corpus
from ascgpu.evaluation import results as folder
from ascgpu.evaluation.crossval import CrossValidation, Outcome, score
from ascgpu.evaluation.dataset import OPTIMISTIC, Dataset, assemble
from ascgpu.evaluation.plan import Plan
from ascgpu.evaluation.scoring import COLUMNS, evaluate
from ascgpu.parallel import serial_ops
from ascgpu.report.page import write_report
from ascgpu.runtime import devices, memory
from ascgpu.runtime.console import Stopwatch, say
from ascgpu.runtime.store import Store, code_digest, digest
from ascgpu.systems.base import Clips, Task, fit
from ascgpu.systems.familiarity import Familiarity

SYNTHETIC = "synthetic data"


def _final(
    validation: CrossValidation, dataset: Dataset, outcomes: list[Outcome], plan: Plan
) -> Classifier:
    system, task = validation.system, dataset.task.select(dataset.final.train)
    say("Training the final model")
    if system.is_optimistic:
        task = replace(task, fold_details=tuple(outcome.details for outcome in outcomes))
    with task.watch.stage("training"):
        model = fit(system, task)
    return Classifier(
        task.classes,
        plan.survey.source,
        plan.inputs,
        model,
        validation.calibrate(outcomes),
        Familiarity.of(task),
        tuple(dataset.caveats),
        task.device,
    )


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchaudio", "numpy", "soundfile")}
    return {"ascgpu": ascgpu.__version__, "python": platform.python_version(), **libraries}


def _evaluate(
    validation: CrossValidation, dataset: Dataset, plan: Plan, final: bool
) -> tuple[folder.Results, list[list[Any]], Classifier | None]:
    outcomes = [validation.run(fold) for fold in dataset.folds]
    calibrations = [validation.calibration_for(outcome, outcomes) for outcome in outcomes]
    results, rows = evaluate(dataset, outcomes, calibrations)
    if not final and not len(dataset.final.test):
        return results, rows, None
    classifier = _final(validation, dataset, outcomes, plan)
    results["final"] = classifier.model.details
    if len(dataset.final.test):
        outcome = score(classifier.model, dataset.task, dataset.final)
        results["test"], more = evaluate(dataset, [outcome], [classifier.calibration])
        rows += more
    return results, rows, classifier if final else None


def _run(config: dict[str, Any], out: Path, store: Store, device: torch.device) -> folder.Results:
    data, watch = config["data"], Stopwatch()
    system = kinds.build(config["system"])
    with watch.stage("reading"):
        corpus = read_corpus(data, store)
        plan = Plan.of(corpus.clips, data, system)
    fingerprint = digest(
        {key: value for key, value in config.items() if key not in folder.OPERATIONAL},
        [replace(clip, path=Path()) for clip in plan.survey.clips],
        [code_digest(".", *kinds.plugin_files()), _versions(), device.type],
    )
    with folder.claimed(out, fingerprint, config["overwrite"]) as finished:
        if finished:
            say(f"This run has already finished in {out}; overwrite=true repeats it.")
            return finished
        say(f"{len(plan.survey.clips)} clips, on {devices.name_of(device)}")
        with watch.stage("features"):
            plan, loaded = plan.load(store, device)
        none = np.empty(0)
        base = Task(Clips({}, none, none), none, none, (), config["seed"], device, store, watch)
        dataset = assemble(loaded, plan.survey, corpus.grouped_by, data["folds"], base)
        dataset.caveats.extend([OPTIMISTIC] * system.is_optimistic)
        dataset.caveats.extend([SYNTHETIC] * (data["layout"] == "demo"))

        validation = CrossValidation(plan.system, dataset.task, store, fingerprint)
        figures, rows, classifier = _evaluate(validation, dataset, plan, config["final"])
        results = {
            "format_version": folder.FORMAT_VERSION,
            "caveats": dataset.caveats,
            "notes": dataset.notes,
            "classes": list(dataset.task.classes),
            **figures,
            "split": dataset.split,
            "source": vars(plan.survey.source),
            "skipped": dict(sorted(loaded.failures.items())),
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
        validation.forget()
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
        devices.warm_up(device)
        return _run(config, out, store, device)
