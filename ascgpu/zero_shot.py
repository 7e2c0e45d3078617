"""`ascgpu.from_names`: a classifier from the names of its classes, with no labelled clip."""

from collections import Counter
from collections.abc import Iterable
from typing import Unpack

from ascgpu.audio.formats import Source
from ascgpu.classifier import Classifier
from ascgpu.core import kinds
from ascgpu.core.errors import UserError, listing
from ascgpu.core.plain import describe
from ascgpu.data.corpus import MOST_CLASSES, DataSettings, clean
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.scoring import versions
from ascgpu.features.pretrained import Choice, chosen
from ascgpu.features.tiles import Duration
from ascgpu.prediction import first_device
from ascgpu.report.record import Scores
from ascgpu.runtime import devices
from ascgpu.runtime.options import Runtime, RuntimeOptions
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.names import NamesModel
from ascgpu.systems.open_set import NoRejection

CAVEATS = "from names alone: no measured accuracy", "names fail on scenes"
_NOTE = (
    "The classes are what CLAP makes of their names. That suits sounds which have a common name, "
    "such as a dog or rain, and fails on scenes, such as a park or an office. Probabilities are "
    "not calibrated, and no clip is flagged as unfamiliar. To measure it, evaluate it on labelled "
    "clips."
)
_FACTOR = 15.0  # on the cosines; near the best log loss for two to ten classes of ESC-10
_LOWEST_RATE = 16000


def _classes(names: Iterable[str]) -> tuple[str, ...]:
    given = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [None]
    if not all(isinstance(name, str) and clean(name) for name in given):
        raise UserError(f'names must be a list of texts, such as ["dog", "rain"]; got {names!r}.')
    classes = tuple(clean(str(name)) for name in given)
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise UserError(f"These names are given twice: {listing(repeated)}.")
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise UserError(f"Give from 2 to {MOST_CLASSES} names; got {len(classes)}.")
    return classes


def from_names(
    names: Iterable[str],
    *,
    pretrained: Choice = True,
    rate: int | None = None,
    clip_seconds: float | None = None,
    **options: Unpack[RuntimeOptions],
) -> Classifier:
    """Zero-shot classification by CLAP, which is downloaded if it is not here.

    `pretrained` may name another CLAP, or its folder. `rate` is the one at which recordings are
    taken, and `clip_seconds` the window of timelines and surveys.
    """
    classes, runtime = _classes(names), kinds.make(Runtime, dict(options), "from_names")
    settings = DataSettings(rate=rate, clip_seconds=clip_seconds)
    clap, device = chosen(pretrained), first_device(runtime)
    model = NamesModel.of(classes, clap, device)
    rate = settings.rate or clap.encoder_on(device).rate
    source = Source("audio", rate, lowest_rate=min(rate, _LOWEST_RATE))
    results = Results(
        **vars(Scores.unmeasured()),
        predictions=[],
        caveats=[*CAVEATS],
        notes=[_NOTE],
        classes=[*classes],
        split={"folds": "none"},
        source=vars(source),
        skipped={},
        seconds={},
        config={"system": {"kind": "names", "pretrained": describe(clap)}},
        versions=versions(),
        device=devices.name_of(device),
    )
    return Classifier(
        classes=classes,
        source=source,
        inputs=(model.direction, Duration()),
        model=model,
        calibration=Calibration(_FACTOR),
        familiarity=NoRejection(),
        caveats=CAVEATS,
        system="from_names",
        clip_seconds=settings.clip_seconds or 5.0,
        results=results,
        device=device,
        runtime=runtime,
    )
