"""The commands, as whole processes with a cold cache."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import soundfile
import torch

from ascgpu.data.corpus import Clip
from ascgpu.report.record import read_record
from experiments.benchmark.inputs import RATE, Inputs, sound, write_dcase, write_sounds
from experiments.benchmark.timing import Finished, Row, each_peer, process

SWEEP = [(k, components) for k in (1, 2, 3, 5, 10) for components in (8, 16)]
SYSTEMS = {"baseline": "system=gmm", "auto_db": "+clusters=auto_db", "ensemble": "system=ensemble"}


def _train(
    inputs: Inputs, *settings: object, cold: bool = True, cores: int | None = None
) -> tuple[Finished, Path]:
    cache, out = inputs.scratch / "cache", inputs.scratch / "run"
    for folder in (cache if cold else cache / "ascgpu-clusterings", out):
        shutil.rmtree(folder, ignore_errors=True)
    places = f"cache_dir={cache}", f"output_dir={out}", f"device={inputs.device}"
    return process("-m", "ascgpu.train", *settings, *places, cores=cores), out


def _on(folder: Path) -> tuple[str, ...]:
    return "data=dcase", f"data.path={folder}", "data.input=logmel"


def _beside_sklearn(
    inputs: Inputs, task: str, settings: list[str], jobs: list[str], audio: Path | None = None
) -> Row:
    """On TUT's log-mels, or on a DCASE folder of `audio`."""
    data = ("data=dcase", f"data.path={audio}") if audio else _on(inputs.tut)
    ours, out = _train(inputs, *data, *settings)
    accuracy = np.mean([read_record(path).accuracy for path in out.rglob("results.json")])
    row = Row(
        task,
        inputs.origin,
        ours.seconds,
        memory_gb=ours.memory_gb,
        quality=f"accuracy {accuracy:.1f}",
    )

    def peer() -> float:
        import_module("sklearn")
        finished = process("-m", "experiments.benchmark.sklearn_job", audio or inputs.tut, *jobs)
        row.quality += f" against {np.mean(json.loads(finished.out)):.1f}"
        return finished.seconds

    row.peers = each_peer({"scikit-learn": peer} if jobs else {})
    return row


def baseline(inputs: Inputs) -> Iterator[Row]:
    yield (plain := _beside_sklearn(inputs, "Baseline, whole process", ["system=gmm"], ["1:16"]))
    ensemble = _beside_sklearn(inputs, "Ensemble, whole process", ["system=ensemble"], [])
    yield replace(ensemble, peers={"scikit-learn's baseline": plain.peers["scikit-learn"]})


def auto_db(inputs: Inputs) -> Iterator[Row]:
    if inputs.device.type == "cpu":
        yield _beside_sklearn(inputs, "auto_db, whole process", ["+clusters=auto_db"], ["db:16"])
        return
    settings = *_on(inputs.tut), "+clusters=auto_db", "final=false"
    _train(inputs, *settings)  # fills the feature cache, and compiles the kernels
    record = read_record(_train(inputs, *settings, cold=False)[1])
    seconds = sum(record.seconds.values()) - record.seconds["reading"] - record.seconds["features"]
    yield Row(
        "auto_db, four folds", inputs.origin, seconds, quality=f"accuracy {record.accuracy:.1f}"
    )


def from_audio(inputs: Inputs) -> Iterator[Row]:
    """Files in TUT's format: a fifth of its number on a CPU, and all of it on a GPU."""
    count = inputs.scaled(240 if inputs.device.type == "cpu" else 1170, 16)
    seconds, classes = max(1, round(30 * inputs.scale)), inputs.scaled(15, 2)
    root = write_sounds(inputs.scratch / "audio", count, seconds, classes)
    names = [f"{index % classes}/{index}.wav" for index in range(count)]
    clips = [
        Clip(root / name, name, str(index % classes), name, tests=(str(index // classes % 4 + 1),))
        for index, name in enumerate(names)
    ]
    write_dcase(root, clips)
    case = f"{count} × {seconds} s, 24-bit stereo"
    peers: dict[str, float | str] = {}
    for name, setting in SYSTEMS.items():
        jobs = ["1:16"] * (name == "baseline")
        row = _beside_sklearn(inputs, "From audio, whole process", [setting], jobs, root)
        peers = peers or {"scikit-learn's baseline": row.peers["scikit-learn"]}
        features = read_record(inputs.scratch / "run").seconds["features"]
        yield replace(
            row, case=f"{case}, {name}", peers=peers, quality=f"features {features:.1f} s"
        )
    shutil.rmtree(root)


def cores(inputs: Inputs) -> Iterator[Row]:
    counts = sorted({inputs.cores, *(2**n for n in range(inputs.cores.bit_length()))})
    for name in "baseline", "ensemble":
        working = []
        for count in counts:
            ours, out = _train(inputs, *_on(inputs.tut), SYSTEMS[name], cores=count)
            working.append(sum(read_record(out).seconds.values()))
            gain = f"without start-up, {working[0] / working[-1]:.1f} times as fast as on one"
            yield Row("By cores", f"{name}, {count}", ours.seconds, {}, ours.memory_gb, None, gain)


def sweep(inputs: Inputs) -> Iterator[Row]:
    settings = ["-m", "+clusters=fixed", "clusters.k=1,2,3,5,10", "system.components=8,16"]
    yield _beside_sklearn(inputs, "Table 4.1's ten jobs", settings, [f"{k}:{n}" for k, n in SWEEP])


def _fastest(inputs: Inputs, *arguments: object) -> Finished:
    return min((process(*arguments) for _ in range(inputs.scaled(5))), key=lambda run: run.seconds)


def predict(inputs: Inputs) -> Iterator[Row]:
    folder = write_sounds(
        inputs.scratch / "sounds", inputs.scaled(150, 10), 2, inputs.scaled(15, 2)
    )
    one = write_sounds(inputs.scratch / "one", 1, 30)
    many = write_sounds(inputs.scratch / "many", count := inputs.scaled(3000), 2)
    features_alone = process("-m", "experiments.benchmark.pool_job", many).seconds
    long, minutes = inputs.scratch / "long.wav", inputs.scaled(240)
    with soundfile.SoundFile(long, "w", RATE, 2, "PCM_24", format="RF64") as file:
        for minute in range(minutes):
            file.write(sound(60, minute))
    peers: dict[str, float | str] = {
        "importing torch": _fastest(inputs, "-c", "import torch").seconds
    }
    for system in "+clusters=auto_db", "system=ensemble":
        model = _train(inputs, "data=folder", f"data.path={folder}", system)[1]
        line, name = (
            ("-m", "ascgpu.predict", "--device", inputs.device, model),
            system.split("=")[1],
        )
        ours = _fastest(inputs, *line, one)
        yield Row(
            "predict, whole process",
            f"one file of 30 s, {name}",
            ours.seconds,
            peers,
            ours.memory_gb,
        )
        ours = process(*line, many)
        yield Row(
            "predict, whole process",
            f"{count:,} files of 2 s, {name}",
            ours.seconds,
            {"the features alone, in a process pool": features_alone},
            ours.memory_gb,
        )
        ours = process(*line, long, "--window", 10)
        speed = f"{60 * minutes / ours.seconds:.0f} × real time"
        yield Row(
            "predict --window 10",
            f"{minutes / 60:g} h of 24-bit stereo, {name}",
            ours.seconds,
            {},
            ours.memory_gb,
            None,
            speed,
        )
    long.unlink()
    shutil.rmtree(many)
    ours = _fastest(inputs, "-m", "ascgpu.train", "--help")
    yield Row("train --help", "", ours.seconds, peers, ours.memory_gb)


def scale(inputs: Inputs) -> Iterator[Row]:
    root, clips, rng = inputs.scratch / "tenfold", [], np.random.default_rng(0)
    (root / "audio").mkdir(parents=True)
    for clip in inputs.clips:
        logmel = np.load(clip.path)
        for copy in range(10):  # each with noise of its own, so that all are distinct
            clips.append(
                replace(
                    clip, name=f"audio/{copy}{clip.path.name}", group=clip.path.stem.split("_")[0]
                )
            )
            np.save(
                root / clips[-1].name, logmel + 0.05 * rng.standard_normal(logmel.shape, np.float32)
            )
    write_dcase(root, clips)
    for name, settings in ("baseline", ["system=gmm"]), ("auto_db", ["+clusters=auto_db"]):
        once, tenfold = (
            _train(inputs, *_on(folder), *settings)[0] for folder in (inputs.tut, root)
        )
        growth = f"{tenfold.seconds / once.seconds:.1f} times as long"
        yield Row(
            "Ten times the clips",
            f"{len(clips):,} clips, {name}",
            tenfold.seconds,
            {},
            tenfold.memory_gb,
            None,
            growth,
        )
    shutil.rmtree(root)


def short_clips(inputs: Inputs) -> Iterator[Row]:
    """The ensemble on cuts of 2 s from TUT's log-mels, each with its recording as its group."""
    times, rng = [], np.random.default_rng(0)
    for count in inputs.scaled(1000, 24), inputs.scaled(10_000, 48):
        root, clips = inputs.scratch / "short", []
        (root / "audio").mkdir(parents=True)
        for index, turn in enumerate(rng.permutation(max(count, len(inputs.clips)))[:count]):
            cut, source = divmod(turn, len(inputs.clips))
            clip, name = inputs.clips[source], f"audio/{index}.npy"
            logmel = np.load(clip.path)
            np.save(root / name, np.array_split(logmel, 15)[cut])
            clips.append(replace(clip, name=name, group=clip.path.stem.split("_")[0]))
        times.append(ours := _train(inputs, *_on(write_dcase(root, clips)), "system=ensemble")[0])
        shutil.rmtree(root)
    growth = f"{ours.seconds / times[0].seconds:.1f} times as long"
    case = f"{count:,} clips of 2 s, ensemble"
    yield Row("Ten times the clips", case, ours.seconds, {}, ours.memory_gb, None, growth)


def fusion(inputs: Inputs) -> Iterator[Row]:
    count, seconds = inputs.scaled(360, 10), max(1, 10 * inputs.scale)
    folder = write_sounds(inputs.scratch / "hour", count, seconds, inputs.scaled(15, 2))
    ours = _train(inputs, "data=folder", f"data.path={folder}", "system=fusion")[0]
    shutil.rmtree(folder)
    yield Row(
        "fusion, whole process",
        f"{count} × {seconds:g} s, 24-bit stereo",
        ours.seconds,
        {},
        ours.memory_gb,
    )


def checks(inputs: Inputs) -> Iterator[Row]:
    """Every kernel against float64, and every feature and system against the CPU."""
    finished = process("-m", "pytest", "-q", "-m", "cuda")
    yield Row(
        "CUDA tests",
        torch.cuda.get_device_name(),
        finished.seconds,
        quality=finished.out.splitlines()[-1],
    )
