"""The layouts in which labelled recordings come, and reading one into a corpus."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from ascgpu.core.errors import UserError
from ascgpu.core.settings import Text, number, whole
from ascgpu.data.corpus import Corpus, DataSettings, without_repeats
from ascgpu.data.readers import dcase
from ascgpu.data.readers.folder import read_folder
from ascgpu.data.readers.table import NAMES, read_table
from ascgpu.data.spans.checks import settled
from ascgpu.data.spans.folder import has_label_files, read_span_folder
from ascgpu.data.splits import groups
from ascgpu.runtime.store import Store


def _existing(setting: str, text: str) -> Path:
    path = Path(text).expanduser()
    if not path.exists():
        raise UserError(f"{setting}={text} does not exist.")
    return path.absolute()  # the program may change its folder before the files are read


@dataclass(frozen=True, kw_only=True)
class Layout(DataSettings):
    def listed(self, store: Store) -> Corpus:
        """The clips, as the layout itself lists them."""
        raise NotImplementedError

    def test_set(self, path: str) -> OnDisk:
        """A separate test set is read as what it is, whatever the training data's layout."""
        return layout_of(_existing("data.test", path))(path=path, input=self.input)

    def completed(self, corpus: Corpus, store: Store) -> Corpus:
        """With the groups that these settings state, and with the separate test set."""
        corpus = settled(groups.stated(corpus, self.pattern, self.group_level), self)
        if self.test:
            listed = self.test_set(self.test).listed(store)
            held_out = [replace(c, held_out=True, tests=()) for c in without_repeats(listed.clips)]
            test = groups.stated(replace(listed, clips=held_out), self.pattern, self.group_level)
            test = settled(test, self)
            corpus = replace(
                corpus,
                clips=corpus.clips + test.clips,
                notes=corpus.notes + test.notes,
                failures=corpus.failures | test.failures,
            )
        return replace(corpus, settings=self)

    def read(self, store: Store) -> Corpus:
        corpus = self.listed(store)
        return self.completed(replace(corpus, clips=without_repeats(corpus.clips)), store)


@dataclass(frozen=True, kw_only=True)
class Lists(Layout):
    """Paths or arrays with their labels, as given in Python."""


@dataclass(frozen=True, kw_only=True)
class Demo(Layout):
    """Synthetic binaural scenes, made on first use."""

    locations: Annotated[int, whole(1, 512)] = 5  # for each scene
    clips: Annotated[int, whole(1, 512)] = 4  # for each location
    seconds: Annotated[float, number(0.1, 600)] = 4.0

    def listed(self, store: Store) -> Corpus:
        from ascgpu.data import demo

        folder = demo.ensure(store.folder("demo"), self.locations, self.clips, self.seconds)
        clips = [replace(c, group=c.path.parent.name) for c in read_folder(folder, "audio").clips]
        return Corpus(clips, ("the locations",))


@dataclass(frozen=True, kw_only=True)
class OnDisk(Layout):
    path: Text

    @property
    def place(self) -> Path:
        return _existing("data.path", self.path)


@dataclass(frozen=True, kw_only=True)
class Folder(OnDisk):
    """One subfolder a class."""

    def listed(self, store: Store) -> Corpus:
        return read_folder(self.place, self.input)


@dataclass(frozen=True, kw_only=True)
class Spans(OnDisk):
    """Recordings with Audacity's label files or Raven's selection tables."""

    label_folder: Text | None = None  # None: they lie beside the recordings
    label_column: Text | None = None  # of Raven's tables; None: found by the usual names

    def listed(self, store: Store) -> Corpus:
        labels = (
            _existing("data.label_folder", self.label_folder) if self.label_folder else self.place
        )
        return read_span_folder(self.place, labels, self.input, self.label_column)

    def test_set(self, path: str) -> OnDisk:
        if isinstance(layout := super().test_set(path), Spans):
            return replace(layout, label_column=self.label_column)
        return layout


@dataclass(frozen=True, kw_only=True)
class Table(OnDisk):
    """A CSV file with the columns path and label, and perhaps start, end, group and fold."""

    root: Text | None = None  # where its paths start; None: the table's folder
    path_column: Text | None = None  # None: found by the usual names
    label_column: Text | None = None
    group_column: Text | None = None
    fold_column: Text | None = None
    start_column: Text | None = None
    end_column: Text | None = None
    tag_columns: tuple[Text, ...] = ()  # results are also given by these
    whole_files: bool = False  # its start and end are not times within these files

    def listed(self, store: Store) -> Corpus:
        root = _existing("data.root", self.root) if self.root else None
        chosen = {role: getattr(self, f"{role}_column") for role in NAMES}
        return read_table(self.place, root, chosen, self.whole_files, self.tag_columns)

    def test_set(self, path: str) -> OnDisk:
        if isinstance(layout := super().test_set(path), Table):
            return replace(self, path=path, group_column=None, fold_column=None)
        return layout


@dataclass(frozen=True, kw_only=True)
class Dcase(OnDisk):
    """meta.txt or meta.csv, with folds in evaluation_setup/."""

    folder_ending: str = ""  # picks the set, if `path` holds several
    skip_error_spans: bool = False  # leave out what error.txt lists
    report_audio: bool = False  # the terms of the TUT and TAU sets forbid passing their audio on

    def listed(self, store: Store) -> Corpus:
        return dcase.read_dcase(dcase.locate(self.place, self.folder_ending), self.skip_error_spans)

    def test_set(self, path: str) -> OnDisk:
        if path != "evaluation":
            return super().test_set(path)
        root = dcase.locate(self.place, self.folder_ending).resolve()
        beside = root.with_name(root.name.replace("development", "evaluation"))
        if beside == root or not beside.is_dir():
            raise UserError(f"No evaluation set lies beside {root}. Give data.test its path.")
        return Dcase(path=str(beside))


@dataclass(frozen=True, kw_only=True)
class Esc50(OnDisk):
    """meta/esc50.csv and audio/."""

    def listed(self, store: Store) -> Corpus:
        return read_esc50(self.place)


@dataclass(frozen=True, kw_only=True)
class UrbanSound8k(OnDisk):
    """metadata/UrbanSound8K.csv and audio/fold*/."""

    def listed(self, store: Store) -> Corpus:
        return read_urbansound8k(self.place)


def layout_of(path: Path) -> type[OnDisk]:
    """The layout that a path shows."""
    if not path.is_dir():
        return Table
    folders = [path, *filter(Path.is_dir, path.iterdir())]
    for layout, table in (Esc50, "meta/esc50.csv"), (UrbanSound8k, "metadata/UrbanSound8K.csv"):
        if any((folder / table).is_file() for folder in folders):
            return layout
    if any(map(dcase.is_dcase, folders)):
        return Dcase
    return Spans if has_label_files(path) else Folder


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
