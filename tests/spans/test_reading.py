import numpy as np
import pytest
import soundfile

import ascgpu
from ascgpu.data.readers.times import span_of
from tests.helpers import save, tone
from tests.spans.recordings import audacity

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\t"


@pytest.fixture
def spans(tmp_path):
    """Call it with a label file's name and text for what is read of a.wav and b.wav."""
    for name in "ab":
        save(tmp_path / f"{name}.wav", tone(300))

    def read(name, text, **settings):
        (tmp_path / name).write_bytes(text.encode())
        settings = {"labelled": "some"} | settings
        corpus = ascgpu.read(tmp_path / name if name.endswith(".csv") else tmp_path, **settings)
        read.corpus = corpus
        return [(clip.name, clip.start, clip.end, clip.label) for clip in corpus.clips]

    return read


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("83.5", 83.5), ("83,5", 83.5), ("1:23.5", 83.5), ("1:01:23,5", 3683.5), ("1e-05", 1e-5)],
)
def test_times(text, seconds):
    assert span_of("0", text) == (0, seconds)


@pytest.mark.parametrize("text", ["nan", "inf", "1:75", "1.2.3", "", "-1", "1e99"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ascgpu.UserError):
        span_of(text, text)


def test_audacity_with_frequencies_points_and_windows_line_ends(spans):
    text = "\ufeff1,5\t2,5\tbarn owl\r\n\\\t100,0\t900,0\r\n4.0\t4.0\tclick\r\n\r\n"
    assert spans("a.txt", text) == [("a.wav", 1.5, 2.5, "barn owl"), ("a.wav", 4, 4, "click")]
    assert "b.wav" in spans.corpus.notes[0]


def test_raven_has_a_row_for_each_view_and_an_empty_annotation_column(spans):
    rows = "1\tWaveform 1\t1\t1\t2\t\towl\n1\tSpectrogram 1\t1\t1\t2\t\towl\n"
    text = f"{RAVEN}Annotation\tSpecies\n{rows}"
    assert spans("b.Table.1.selections.txt", text) == [("b.wav", 1, 2, "owl")]
    with pytest.raises(ascgpu.UserError, match=r"Annotation and Species.*data\.label_column"):
        spans("b.Table.1.selections.txt", text.replace("\t\t", "\tcall\t"))


def test_one_raven_table_for_several_files(spans):
    rows = "1\tS\t1\t3\t4\ta.wav\t3\towl\n2\tS\t1\t61.5\t63\tb.wav\t1.5\tfrog\n"
    text = f"{RAVEN}Begin File\tFile Offset (s)\tSpecies\n{rows}"
    assert spans("all.selections.txt", text) == [("a.wav", 3, 4, "owl"), ("b.wav", 1.5, 3, "frog")]
    with pytest.raises(ascgpu.UserError, match="no column File Offset"):
        spans("all.selections.txt", text.replace("File Offset (s)", "Notes"))
    with pytest.raises(ascgpu.UserError, match=r"line 3 is about c\.wav"):
        spans("all.selections.txt", text.replace("b.wav", "c.wav"))


def test_a_tables_times_are_never_ignored(spans):
    text = "path;start;end;label\na.wav;0:00:01,5;2;owl\na.wav;3;4;frog\nb.wav;;;owl\n"
    expected = [("a.wav", 1.5, 2, "owl"), ("a.wav", 3, 4, "frog"), ("b.wav", 0, None, "owl")]
    assert spans("spans.csv", text) == expected
    with pytest.raises(ascgpu.UserError, match="both start and end"):
        spans("spans.csv", "path,start,label\na.wav,1,owl\n")
    text = "path,start,end,label\na.wav,70,74,owl\n"
    assert spans("spans.csv", text, whole_files=True) == [("a.wav", 0, None, "owl")]


def test_faults_are_named_by_line_and_can_be_skipped(spans):
    text = audacity([(1, 3, "owl"), (2, 4, "frog"), (6, 5, "owl"), (7, 8, ""), (9, 10, "owl")])
    with pytest.raises(ascgpu.UserError) as raised:
        spans("a.txt", text)
    for words in "line 3 ends at", "line 4 has no label":
        assert f"a.txt, {words}" in str(raised.value)
    assert spans("a.txt", text, on_error="skip") == [
        ("a.wav", 1, 3, "owl"),
        ("a.wav", 2, 4, "frog"),
        ("a.wav", 9, 10, "owl"),
    ]
    assert len(spans.corpus.failures) == 2


def test_background_is_what_no_span_covers(spans, tmp_path):
    (tmp_path / "b.txt").write_text("")
    text = audacity([(1, 2, "owl"), (1.5, 3, "owl"), (4, 5, "unknown")])
    endless = float("inf")
    assert spans("a.txt", text, labelled="all", background="quiet") == [
        ("a.wav", 0, 1, "quiet"),
        ("a.wav", 1, 3, "owl"),
        ("a.wav", 3, 4, "quiet"),
        ("a.wav", 5, endless, "quiet"),
        ("b.wav", 0, endless, "quiet"),
    ]


def test_class_folders_with_transcripts_are_no_spans(tones):
    for path in tones.rglob("*.wav"):
        path.with_suffix(".txt").write_text("a tone\n")
    assert ascgpu.read(tones).classes == ("high", "low")
    with pytest.raises(ascgpu.UserError, match="needs labelled spans"):
        ascgpu.read(tones, background="quiet")


def raven(columns, *rows):
    """A row is its begin, its end and its cells of `columns`."""
    lines = ("\t".join(map(str, (n, "S", 1, *row))) + "\n" for n, row in enumerate(rows, 1))
    return RAVEN + columns.replace(",", "\t") + "\n" + "".join(lines)


TABLE, IN_FILES = "a.Table.1.selections.txt", "Begin File,File Offset (s),Species"
PAIR = [("a.wav", 2, 3, "owl"), ("a.wav", 8, 9, "frog")]
CALLS = [("a.wav", 2, 3, "call"), ("a.wav", 8, 9, "call")]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "2\t3\towl\t0.8\n8\t9\tfrog\t0.6\n", PAIR),
        ("a.txt", '2\t3\t"barn\towl"\n', [("a.wav", 2, 3, "barn owl")]),
        ("a.txt", "2.5\towl\n", [("a.wav", 2.5, 2.5, "owl")]),
        (
            "a.txt",
            "2\t3.013\towl\n3\t4\tfrog\n",
            [("a.wav", 2, 3.013, "owl"), ("a.wav", 3, 4, "frog")],
        ),
        ("a.txt", "2\t3\t\n5\t6\tunknown\n8\t9\n", CALLS),
        (TABLE, raven("Peak Freq (Hz)", (2, 3, 400), (8, 9, 500)), CALLS),
        (
            "a.BirdNET.selection.table.txt",
            raven("Common Name", (2, 3, "owl"), (8, 9, "frog")),
            PAIR,
        ),
        (TABLE, raven(IN_FILES, (2, 3, "old.wav", 2, "owl")), PAIR[:1]),
        (TABLE, raven(IN_FILES, (22, 23, "b.aif", 2, "owl")), [("b.wav", 2, 3, "owl")]),
    ],
)
def test_label_files_as_people_have_them(spans, name, text, expected):
    assert spans(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "2\t3\t0.8\towl\n", "line 1 has a number before its text"),
        (TABLE, raven("Bird", (2, 3, "owl")), "Bird may hold them"),
        (TABLE, raven("Begin File,Species", (12, 13, "b.wav", "owl")), "no column File Offset"),
        (TABLE, raven(IN_FILES, (22, 23, "c.wav", 2, "owl")), "line 2 is about c.wav"),
        (
            TABLE,
            raven(IN_FILES, (8, 9, "a.wav", 6.5, "frog"), (2, 3, "a.wav", 2, "owl")),
            "line 2 has a Begin Time and a File Offset that disagree",
        ),
    ],
)
def test_labels_that_could_land_on_the_wrong_sound_are_refused(spans, name, text, words):
    with pytest.raises(ascgpu.UserError, match=words):
        spans(name, text)


def test_a_selection_that_runs_into_the_next_file_is_a_span_of_each(spans, tmp_path):
    save(tmp_path / "a.wav", np.zeros(16000), 8000)
    text = raven(f"{IN_FILES},End File", (1.5, 2.25, "a.wav", 1.5, "owl", "b.wav"))
    assert spans(TABLE, text) == [("a.wav", 1.5, 2, "owl"), ("b.wav", 0, 0.25, "owl")]


def test_another_sites_labels_do_not_land_on_a_file_of_the_same_name(spans, tmp_path):
    save(tmp_path / "north/Data/x.wav", tone(300))
    north = 2, 3, r"D:\north\Data\x.wav", 2, "owl"
    south = 28, 29, r"D:\south\Data\x.wav", 8, "frog"
    text = raven("Begin Path,File Offset (s),Species", north, south)
    assert spans("all.selections.txt", text, on_error="skip") == [("north/Data/x.wav", 2, 3, "owl")]
    assert "south" in spans.corpus.failures["all.selections.txt, line 3"]


def test_a_triggered_file_must_be_expanded_before_it_is_labelled(spans, tmp_path):
    path, samples = tmp_path / "20240501_060000T.wav", np.zeros(4000, np.int16)
    soundfile.write(path, samples, 8000)
    assert spans(f"{path.stem}.txt", "0\t0.2\towl\n") == [(path.name, 0, 0.2, "owl")]
    samples[234:266] = [1 if 200 >> bit & 1 else -1 for bit in range(32)]  # at byte 512
    soundfile.write(path, samples, 8000)
    with pytest.raises(ascgpu.UserError, match="expand the file"):
        ascgpu.read(tmp_path)
