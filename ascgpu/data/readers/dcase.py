"""The layout of the TUT and TAU sets: a list of all clips, and lists for each fold."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Clip, Corpus, clean
from ascgpu.data.readers.folder import is_clutter
from ascgpu.data.readers.listed_files import Files
from ascgpu.data.readers.table import read_rows

_TUT_NAME = re.compile(r"([a-z]\d+)_\d+_\d+")  # recording_start_end, as TUT defines it
_TAU_NAME = re.compile(r"[a-z_]+-(?P<city>[a-z]+)-(?P<location>\d+)-\d+-(?P<device>\w+)")


def _list_file(folder: Path, stem: str) -> Path | None:
    return next((p for p in (folder / f"{stem}.txt", folder / f"{stem}.csv") if p.is_file()), None)


def _all_clips_list(root: Path) -> Path | None:
    return _list_file(root, "meta") or _list_file(root / "evaluation_setup", "evaluate")


def is_dcase(root: Path) -> bool:
    return bool(_all_clips_list(root)) or (root / "evaluation_setup").is_dir()


def locate(path: Path, ending: str = "") -> Path:
    """The set's own folder: `path`, or the one within it whose name has this ending."""
    if is_dcase(path):
        return path
    inside = [p for p in sorted(path.glob("*")) if not is_clutter(p.name) and is_dcase(p)]
    preferred = [p for p in inside if p.name.lower().endswith(ending or "development")]
    sets = preferred or ([] if ending else inside)
    if len(sets) != 1:
        raise UserError(
            f"Expected one {'*' + ending if ending else 'DCASE'} folder, with meta.txt or "
            f"meta.csv, at {path}; found {len(sets)}. Point the path at it, or fetch it with "
            "python -m ascgpu.download."
        )
    return sets[0]


def _rows(path: Path, columns: int) -> list[list[str]]:
    rows = [(line, cells) for line, cells in read_rows(path, "\t") if cells[0] != "filename"]
    for line, cells in rows:
        if len(cells) < columns or not all(cells[:columns]):
            raise UserError(f"{path}, line {line}: expected {columns} columns separated by tabs.")
    return [cells for _, cells in rows]


def _stem(listed: str) -> str:
    return clean(PureWindowsPath(listed).stem)  # which takes both kinds of slash


def _recording_of(first_name: str) -> str | None:
    """An evaluation clip that was first named audio/a042_53_83.wav is from the recording a042."""
    span = (
        _TUT_NAME.fullmatch(_stem(first_name)) if Path(first_name).suffix[1:2].isalpha() else None
    )
    return span[1] if span else None


def _mapped_recordings(root: Path) -> dict[str, str]:
    """Recordings by stem, from the first names in map.txt (2017) or the evaluate list (2016)."""
    path, recordings = _list_file(root / "evaluation_setup", "map"), {}
    for cells in _rows(path, 2) if path else []:
        if recording := next(filter(None, map(_recording_of, cells)), None):
            recordings.update(dict.fromkeys(map(_stem, cells[:2]), recording))
    scored = _list_file(root / "evaluation_setup", "evaluate")
    for cells in _rows(scored, 2) if scored else []:
        if len(cells) > 2 and (recording := _recording_of(cells[2])):
            recordings[_stem(cells[0])] = recording
    return recordings


def _clip(files: Files, cells: list[str], recordings: dict[str, str]) -> Clip:
    mapped = recordings.get(_stem(cells[0])) if recordings else None
    listed = _recording_of(cells[2]) or clean(cells[2]) if len(cells) > 2 else None
    own = _TUT_NAME.fullmatch(_stem(cells[0]))
    clip = files.clip(cells[0], cells[1], group=mapped or listed or (own and own[1]) or None)
    if tau := _TAU_NAME.fullmatch(clip.path.stem):
        tags = {"device": tau["device"], "city": tau["city"]}
        return replace(clip, group=clip.group or f"{tau['city']}-{tau['location']}", tags=tags)
    return clip


def _error_spans(files: Files) -> dict[Path, list[tuple[float, float]]]:
    path, spans = files.root / "error.txt", defaultdict(list)
    if not path.is_file():
        raise UserError(f"data.skip_error_spans=true, but there is no {path}.")
    for name, onset, offset, *_ in _rows(path, 3):
        try:
            spans[files.clip(name).path].append((float(onset), float(offset)))
        except ValueError as error:
            raise UserError(f"{path}: the times of {name} are not numbers of seconds.") from error
    return spans


def read_dcase(root: Path, skip_error_spans: bool = False) -> Corpus:
    listed, files = _all_clips_list(root), Files(root)
    recordings = _mapped_recordings(root)
    clips = [_clip(files, cells, recordings) for cells in _rows(listed, 2)] if listed else []
    known = {clip.path for clip in clips}
    trains: dict[Path, list[str]] = defaultdict(list)
    tests: dict[Path, list[str]] = defaultdict(list)
    setup = root / "evaluation_setup"
    for fold in sorted({m[1] for p in setup.glob("*") if (m := re.match(r"fold(\d+)_", p.name))}):
        scored = "evaluate" if _list_file(setup, f"fold{fold}_evaluate") or not listed else "test"
        for role, members in (("train", trains), (scored, tests)):
            if not (path := _list_file(setup, f"fold{fold}_{role}")):
                raise UserError(f"{setup} lacks the list fold{fold}_{role}.")
            for cells in _rows(path, 1 if role == "test" else 2):
                members[at := files.clip(cells[0]).path].append(fold)
                if at not in known:
                    if role == "test":
                        raise UserError(f"{path} lists {cells[0]}, which has no label anywhere.")
                    clips.append(_clip(files, cells, recordings))
                    known.add(at)
    if not clips:
        raise UserError(f"{root} has no labels: expected meta.txt, meta.csv or an evaluate list.")
    spans = _error_spans(files) if skip_error_spans else {}
    clips = [
        replace(
            clip,
            trains=tuple(trains[clip.path]),
            tests=tuple(tests[clip.path]),
            skip=tuple(spans.get(clip.path, ())),
        )
        for clip in clips
    ]
    return Corpus(clips, ("the data set's own list",) if any(c.group for c in clips) else ())
