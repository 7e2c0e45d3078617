from datetime import datetime

import pytest

import ascgpu
from ascgpu.data.readers.table import span_of
from ascgpu.survey.totals import clock_time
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


def test_clock_times_in_names():
    for name in (
        "20240501_063000.WAV",
        "SMA01_20240501_063000.wav",
        "99999999_999999_20240501T063000",
    ):
        assert clock_time(name) == datetime(2024, 5, 1, 6, 30)
    assert [clock_time(name) for name in ("20241301_063000", "120240501_063000", "a")] == [None] * 3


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
    for words in "line 2 (frog) overlaps a.txt, line 1", "line 3 ends at", "line 4 has no label":
        assert f"a.txt, {words}" in str(raised.value)
    assert spans("a.txt", text, on_error="skip") == [("a.wav", 9, 10, "owl")]
    assert len(spans.corpus.failures) == 4


def test_background_is_what_no_span_covers(spans, tmp_path):
    (tmp_path / "b.txt").write_text("")
    text = audacity([(1, 2, "owl"), (1.5, 3, "owl"), (4, 5, "unknown")])
    endless = float("inf")
    assert spans("a.txt", text, background="quiet") == [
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
