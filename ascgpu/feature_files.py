"""`ascgpu.save_features`: features as `.npy` files, in folders that mirror the recordings'."""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ascgpu.core import files, kinds
from ascgpu.core.errors import BadFile, UserError, bad_files
from ascgpu.core.settings import checked
from ascgpu.data.corpus import Clip, Corpus, DataSettings
from ascgpu.data.headers import opened
from ascgpu.data.readers.folder import find_with_notes
from ascgpu.features.base import AnyFeature, Feature
from ascgpu.pipeline.batches import batches
from ascgpu.pipeline.extraction import require_computable
from ascgpu.reading import Place
from ascgpu.runtime import devices
from ascgpu.runtime.console import log, progress_bar
from ascgpu.runtime.modes import in_default_modes


@in_default_modes
def save_features(
    source: Place,
    folder: Place,
    feature: Feature,
    *,
    overwrite: bool = False,
    device: str = "auto",
    input: str = "audio",
    rate: int | None = None,
    frame_rate: int = 50,
) -> int:
    """Write all good files, then raise if any was bad. Silence stays in, so frames keep time."""
    root, out = Path(source).expanduser(), Path(folder).expanduser()
    given: dict[str, Any] = {"input": input, "rate": rate, "frame_rate": frame_rate}
    settings = kinds.make(DataSettings, given, "The data")
    require_computable([checked("feature", feature, AnyFeature)], input)
    base = root if root.is_dir() else root.parent
    paths, notes = find_with_notes(root, input)
    # All under one label: a few files of a lower rate then do not set it for the others.
    listed = [Clip(path, path.relative_to(base).as_posix()) for path in paths]
    corpus = opened(Corpus(listed, notes=tuple(notes), settings=settings))
    for note in corpus.notes:
        log.warning(note)
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    failures = dict(corpus.failures)

    def write(clip: Clip, frames: np.ndarray) -> None:
        is_shared = stems[str(clip.path.with_suffix("")).casefold()] > 1  # a.wav beside a.flac
        target = out / f"{clip.name}.npy" if is_shared else (out / clip.name).with_suffix(".npy")
        np.save(content := io.BytesIO(), frames)
        if overwrite or not target.exists():
            files.write(target, content.getvalue())
        elif target.read_bytes() != content.getvalue():
            failures[clip.name] = (
                f"would replace {target}, which differs; add overwrite=true to allow it"
            )

    as_defined = replace(corpus.source, bandwidth=1.0)  # whatever the rates of the other files
    place = devices.choose(device)[0]
    with progress_bar(len(corpus), "Features") as progress:
        for batch in batches(corpus.clips, [feature], as_defined, place, keep_silence=True):
            for path, remark in batch.remarks.items():
                log.warning(f"{path.relative_to(base)} {remark}; that was used.")
            frames = batch[feature].contiguous() if len(batch) else None
            arrays = np.split(frames.values.cpu().numpy(), frames.starts[1:]) if frames else []
            for clip, outcome in batch.in_order(arrays):
                if isinstance(outcome, BadFile):
                    failures[clip.name] = str(outcome)
                else:
                    write(clip, outcome)
                progress.update()
    if failures:
        raise UserError(
            f"{bad_files(failures)}\nThe other {len(paths) - len(failures)} are in {out}."
        )
    return len(paths)
