"""A network's whole path as one ONNX graph: cutting silence, features, scores and calibration.

The stages are exported one by one and then joined, so that none meets a length which depends on the
values before it.
"""

import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ascgpu.core import __version__, files
from ascgpu.core.errors import UserError
from ascgpu.core.plain import moved
from ascgpu.pipeline import one_clip
from ascgpu.pipeline.extraction import shortest_clip
from ascgpu.prediction import Predictor
from ascgpu.runtime.devices import CPU
from ascgpu.runtime.modes import in_default_modes
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.detector import STEP, DetectorModel
from ascgpu.systems.mlp import MlpModel
from ascgpu.systems.network import NetworkModel
from ascgpu.systems.tiled import TiledModel

OPSET = 18
_ANY = torch.export.Dim.DYNAMIC


class _Stage(nn.Module):
    def __init__(self, function: Callable[..., Any], module: nn.Module | None) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _exported(
    function: Callable[..., Any],
    examples: dict[str, tuple[Tensor, list[int]]],
    outputs: list[str],
    module: nn.Module | None = None,
) -> Any:
    """One stage's graph. Each input has an example, and the axes whose lengths vary."""
    from onnx.compose import add_prefix
    from onnxscript import optimizer

    program = torch.onnx.export(
        _Stage(function, module).eval(),
        tuple(example for example, _ in examples.values()),
        input_names=[*examples],
        output_names=outputs,
        dynamic_shapes=(tuple(dict.fromkeys(axes, _ANY) for _, axes in examples.values()),),
        opset_version=OPSET,
        optimize=False,  # which would fold batch norms into the weights, and so undo their rounding
        verbose=False,
    )
    assert program
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return add_prefix(
        program.model_proto, f"{outputs[0]}/", rename_inputs=False, rename_outputs=False
    )


def _calibrated(scores: Tensor, calibration: Calibration, is_audible: Tensor) -> Tensor:
    behind = (scores.amax(0) - scores) ** calibration.power
    return (-calibration.factor * behind * is_audible).softmax(0)


def _detector_stages(predictor: Predictor, model: DetectorModel) -> list[Any]:
    """Silence stays, so that each step keeps its time."""
    front_end = one_clip.log_mels(model.features, predictor.source.rate)

    def outputs(levels: Tensor) -> tuple[Tensor, Tensor]:
        activity = model.activity_alike(levels)[0]
        scores, is_audible = model.scores_of(activity.amax(0)[None])[0], activity.amax((0, 1)) > 0
        return _calibrated(scores, predictor.calibration, is_audible), activity

    length = round(model.windows(None).hop * predictor.source.rate) + 7
    clip = torch.rand(length, generator=torch.Generator())
    return [
        _exported(lambda samples: front_end(samples[None]), {"samples": (clip, [0])}, ["levels"]),
        _exported(
            outputs,
            {"levels": (front_end(clip[None]), [1])},
            ["probabilities", "activity"],
            model.module,
        ),
    ]


def _stages(predictor: Predictor) -> list[Any]:
    source, model, calibration = (
        predictor.source,
        moved(predictor.model, CPU),
        predictor.calibration,
    )
    if isinstance(model, DetectorModel):
        return _detector_stages(predictor, model)
    tile = model.seconds if isinstance(model, TiledModel) else None
    model = model.model if tile else model
    if not isinstance(model, NetworkModel | MlpModel):
        raise UserError(
            f"{predictor.title} cannot be exported. These can: system=cnn, system=detector, "
            "system=mlp, and your own subclasses of Network."
        )
    if source.bandwidth < 1:
        raise UserError(
            "This model's recordings had different rates, so it filters each clip, which an export "
            "cannot do. Train with data.rate at the lowest of them."
        )
    front_end, least = one_clip.front_end(model.features, source), shortest_clip(predictor.inputs)

    def sound(clip: Tensor) -> tuple[Tensor, ...]:
        left, joins, is_audible = one_clip.sound_of(clip, source, least)
        return left if tile else left[None], joins, is_audible

    def frames(clips: Tensor, joins: Tensor) -> Tensor:
        return one_clip.away_from_joins(front_end(clips), joins, model.features.reach)

    def probabilities(frames: Tensor, is_audible: Tensor) -> Tensor:
        return _calibrated(model.score_alike(frames).mean(0), calibration, is_audible)

    # Long enough for several crops and tiles: a length of 1 would be taken to be fixed.
    length = math.ceil(3.3 * max(predictor.clip_seconds or 5, least) * source.rate) + 7
    clip = torch.rand(length, *[source.width] if source.width else [], generator=torch.Generator())
    name = "samples" if source.input == "audio" else "frames"
    stages = [_exported(sound, {name: (clip, [0])}, ["sound", "joins", "is_audible"])]
    if tile:
        clips, axes = one_clip.tiles_of(clip, tile, source.rate), [0, 1]
        stages += [
            _exported(
                lambda x: one_clip.tiles_of(x, tile, source.rate), {"sound": (clip, [0])}, ["tiles"]
            ),
            _exported(front_end, {"tiles": (clips, axes)}, ["features"]),
        ]
    else:
        clips, axes, joins = clip[None], [1], torch.tensor([0.2, 0.5]).double()
        stages.append(
            _exported(frames, {"sound": (clips, axes), "joins": (joins, [0])}, ["features"])
        )
    features = front_end(clips).repeat(1, 3 if tile else 1, 1)
    examples = {"features": (features, axes), "is_audible": (torch.tensor(True), [])}
    module = model.module if isinstance(model, NetworkModel) else None
    return [*stages, _exported(probabilities, examples, ["probabilities"], module)]


def _joined(stages: list[Any]) -> Any:
    """One model, in which each stage's inputs are the earlier outputs of their names."""
    from onnx import helper

    graphs = [stage.graph for stage in stages]
    for node in (node for graph in graphs for node in graph.node):
        del node.metadata_props[:]  # the tracebacks, with the paths of the user's files
    graph = helper.make_graph(
        [node for graph in graphs for node in graph.node],
        "ascgpu",
        graphs[0].input,
        graphs[-1].output,
        [tensor for graph in graphs for tensor in graph.initializer],
    )
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    for value in *graph.input, *graph.output, *graph.initializer:
        del value.metadata_props[:]
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=stages[0].ir_version,
        producer_name="ascgpu",
        producer_version=__version__,
    )


def _halve_weights(graph: Any) -> None:
    """Keep in float16 what loses nothing by it. A runtime widens it again as it opens the file."""
    from onnx import TensorProto, helper, numpy_helper

    for tensor in graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and np.array_equal(values, values.astype(np.float16)):
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}/half"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


@contextmanager
def _quietly() -> Iterator[None]:
    """torch's exporter tells of its own deprecations, and of packages that it does not need."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@in_default_modes
@torch.no_grad()
def write(predictor: Predictor, path: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("Exporting needs the ONNX packages: pip install 'ascgpu[onnx]'.")
    from onnx.helper import set_model_props

    with _quietly():
        try:
            model = _joined(_stages(predictor))
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise UserError(f"torch cannot export {predictor.title} to ONNX: {cause}") from error
        _halve_weights(model.graph)
    feature = predictor.inputs[0].feature
    metadata = {
        "classes": json.dumps(predictor.classes, ensure_ascii=False),
        "rate": str(predictor.source.rate),
        "input": predictor.source.input,
        "channel": feature.channel if feature else "mono",
    }
    if isinstance(predictor.model, DetectorModel) and predictor.thresholds:
        metadata["step_seconds"] = repr(STEP * predictor.model.features.framing.hop)
        metadata["thresholds"] = json.dumps(predictor.thresholds.least[: len(predictor.classes)])
    set_model_props(model, metadata)
    files.write(path, model.SerializeToString())
