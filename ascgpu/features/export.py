"""Features as `.npy` files, in folders that mirror the recordings'."""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ascgpu.core import files, kinds
from ascgpu.core.errors import BadFile, UserError, bad_files
from ascgpu.data.corpus import Clip
from ascgpu.data.folder import require_found
from ascgpu.data.recording import read
from ascgpu.data.survey import survey
from ascgpu.features.extraction import extract, require_computable
from ascgpu.parallel import each
from ascgpu.runtime import devices
from ascgpu.runtime.console import say


def export(config: dict[str, Any]) -> int:
    """Write all good files, then raise if any was bad. Silence stays in, so frames keep time."""
    root, out = Path(config["input"]).expanduser(), Path(config["output_dir"]).expanduser()
    feature, device = kinds.build(config["features"]), devices.choose(config["device"])
    base = root if root.is_dir() else root.parent
    paths = require_found(root, config["data"]["input"])
    clips = [Clip(path, path.relative_to(base).as_posix(), "") for path in paths]
    surveyed = survey(clips, config["data"] | {"clip_seconds": None}, each)
    source = replace(surveyed.source, bandwidth=1.0)  # features as defined, whatever lies beside
    require_computable([feature], source)
    for note in surveyed.notes:
        say(note)
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    failures = dict(surveyed.failures)

    def write(clip: Clip) -> None:
        shared = stems[str(clip.path.with_suffix("")).casefold()] > 1  # a.wav beside a.flac
        target = out / f"{clip.name}.npy" if shared else (out / clip.name).with_suffix(".npy")
        try:
            (frames,) = extract([feature], read(clip.path, source), source, device)
            np.save(content := io.BytesIO(), frames.numpy())
            if (
                target.exists()
                and not config["overwrite"]
                and target.read_bytes() != content.getvalue()
            ):
                raise BadFile(
                    f"would replace {target}, which differs; add overwrite=true to allow it"
                )
            files.write(target, content.getvalue())
        except BadFile as error:
            failures[clip.name] = str(error)
        progress.update()

    with tqdm(total=len(surveyed.clips), unit="file", disable=None, leave=False) as progress:
        each(write, surveyed.clips)
    if failures:
        raise UserError(
            f"{bad_files(failures)}\nThe other {len(clips) - len(failures)} are in {out}."
        )
    return len(clips)
