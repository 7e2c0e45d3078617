"""ESC-50 and UrbanSound8K, as they ship."""

from dataclasses import replace
from pathlib import Path

from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Corpus
from ascgpu.data.table import read_table


def _read(path: Path, table: str) -> Corpus:
    """The table may be one folder deeper, as it is when an archive has just been unpacked."""
    tables = [path / table] if (path / table).is_file() else sorted(path.glob(f"*/{table}"))
    if len(tables) != 1:
        raise UserError(f"Expected {table} in {path}. Point data.path at the unpacked set.")
    # UrbanSound8K's start and end are times in the recordings that its files were cut from.
    return read_table(tables[0], tables[0].parent.parent / "audio", {}, whole_files=True)


def read_esc50(path: Path) -> Corpus:
    return replace(_read(path, "meta/esc50.csv"), grouped_by=("the source recording",))


def read_urbansound8k(path: Path) -> Corpus:
    clips = [
        replace(clip, path=clip.path.parent / f"fold{clip.tests[0]}" / clip.name)
        for clip in _read(path, "metadata/UrbanSound8K.csv").clips
    ]
    return Corpus(clips, ("the source recording",))
