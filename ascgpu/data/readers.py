"""From the `data` settings to a corpus."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ascgpu.core.errors import UserError
from ascgpu.data import dcase, demo, groups, public
from ascgpu.data.corpus import Corpus, without_repeats
from ascgpu.data.folder import read_folder
from ascgpu.data.table import NAMES, read_table
from ascgpu.runtime.store import Store


def _existing(setting: str, text: str) -> Path:
    path = Path(text).expanduser()
    if not path.exists():
        raise UserError(f"{setting}={text} does not exist.")
    return path


def _read(layout: str, path: Path, data: dict[str, Any]) -> Corpus:
    if layout == "dcase":
        root = dcase.locate(path, data.get("folder_ending", ""))
        return dcase.read_dcase(root, data.get("skip_error_spans", False))
    if layout == "table":
        base = _existing("data.root", data["root"]) if data.get("root") else None
        return read_table(path, base, {role: data.get(f"{role}_column") for role in NAMES})
    if layout == "esc50":
        return public.read_esc50(path)
    if layout == "urbansound8k":
        return public.read_urbansound8k(path)
    return read_folder(path, data["input"])


def _test_set(path: Path, data: dict[str, Any]) -> Corpus:
    """A separate test set is read as what it is, whatever the training data's layout."""
    if data["test"] == "evaluation" and data["layout"] == "dcase":
        root = dcase.locate(path, data.get("folder_ending", "")).resolve()
        beside = root.with_name(root.name.replace("development", "evaluation"))
        if beside == root or not beside.is_dir():
            raise UserError(f"No evaluation set lies beside {root}. Give data.test its path.")
        return dcase.read_dcase(beside)
    test = _existing("data.test", data["test"])
    if test.is_file():
        return _read("table", test, data | {"group_column": None, "fold_column": None})
    if dcase.is_dcase(test) or any(map(dcase.is_dcase, test.glob("*"))):
        return _read("dcase", test, {})
    return read_folder(test, data["input"])


def read_corpus(data: dict[str, Any], store: Store) -> Corpus:
    if data["layout"] == "demo":
        path = demo.ensure(store.folder("demo"), data["locations"], data["clips"], data["seconds"])
    else:
        path = _existing("data.path", data["path"])
    corpus = _read(data["layout"], path, data)
    corpus = replace(corpus, clips=without_repeats(corpus.clips))
    if data["pattern"]:
        corpus = groups.by_pattern(corpus, data["pattern"])
    if data["group_level"] is not None:
        corpus = groups.by_level(corpus, data["group_level"])
    corpus = groups.by_evidence(corpus)
    if not data["test"]:
        return corpus
    test = groups.by_evidence(_test_set(path, data))
    extra = [replace(clip, held_out=True, tests=()) for clip in without_repeats(test.clips)]
    return replace(corpus, clips=corpus.clips + extra)
