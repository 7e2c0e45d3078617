"""The recordings that a model is to label: files, folders, and tables of paths."""

import os
from dataclasses import dataclass
from pathlib import Path

from ascgpu.core.errors import UserError
from ascgpu.data.folder import find_with_notes
from ascgpu.data.table import read_paths

_TABLES = ".csv", ".tsv", ".txt"


@dataclass(frozen=True)
class Inputs:
    names: dict[Path, str]  # each recording once, with its path below the folder that holds all
    notes: list[str]
    errors: list[str]  # about the places that gave no recordings


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay links)


def find_inputs(places: list[Path], kind: str) -> Inputs:
    paths: dict[Path, Path] = {}
    folders, notes, errors = set(), [], []
    for place in places:
        is_table = place.suffix.lower() in _TABLES and place.is_file()
        try:
            recordings, remarks = read_paths(place) if is_table else find_with_notes(place, kind)
        except UserError as error:
            errors.append(str(error))
            continue
        notes += remarks
        for path in recordings:
            paths.setdefault(_absolute(path), path)
        folders |= (
            {_absolute(place)} if place.is_dir() else {_absolute(p).parent for p in recordings}
        )
    base = os.path.commonpath(folders) if folders else ""
    names = {path: absolute.relative_to(base).as_posix() for absolute, path in paths.items()}
    return Inputs(names, notes, errors)
