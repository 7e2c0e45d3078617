"""Features as `.npy` files, in folders that mirror the recordings'."""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ascgpu.audio.batches import Request
from ascgpu.core import files
from ascgpu.core.errors import UserError, bad_files
from ascgpu.data.corpus import Clip
from ascgpu.data.folder import find_with_notes
from ascgpu.data.settings import InputSettings
from ascgpu.data.survey import survey
from ascgpu.features.base import Feature
from ascgpu.features.extraction import require_computable
from ascgpu.features.pipeline import stream
from ascgpu.runtime import devices
from ascgpu.runtime.console import log, progress_bar


def export(
    root: Path, out: Path, feature: Feature, settings: InputSettings, device: str, overwrite: bool
) -> int:
    """Write all good files, then raise if any was bad. Silence stays in, so frames keep time."""
    require_computable([feature], settings.input)
    base = root if root.is_dir() else root.parent
    paths, notes = find_with_notes(root, settings.input)
    # All under one label: a few files of a lower rate then do not set it for the others.
    surveyed = survey([Clip(p, p.relative_to(base).as_posix(), "") for p in paths], settings)
    source = replace(surveyed.source, bandwidth=1.0)  # features as defined, whatever lies beside
    for note in *notes, *surveyed.notes:
        log.warning(note)
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    failures, clips = dict(surveyed.failures), surveyed.clips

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

    requests, place = [Request(clip.path) for clip in clips], devices.choose(device)[0]
    with progress_bar(len(clips), "Features") as progress:
        for batch in stream(requests, [feature], source, place, keep_silence=True):
            for piece in batch.pieces:
                if piece.failure:
                    failures[clips[piece.request].name] = str(piece.failure)
                if piece.remark:
                    log.warning(f"{clips[piece.request].name} {piece.remark}; that was used.")
            if batch.usable:
                frames = batch.inputs[feature].contiguous()
                arrays = np.split(frames.values.cpu().numpy(), frames.starts[1:])
                for piece, array in zip(batch.usable, arrays, strict=True):
                    write(clips[piece.request], array)
            progress.update(len(batch.pieces))
    if failures:
        raise UserError(
            f"{bad_files(failures)}\nThe other {len(paths) - len(failures)} are in {out}."
        )
    return len(paths)
