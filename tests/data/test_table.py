import pytest

import ascgpu
from ascgpu import UserError
from ascgpu.data.corpus import without_repeats
from ascgpu.data.readers.table import read_paths, read_table

ROWS = [
    ["path", "label", "group", "fold"],
    ["a/1.wav", "NA", "x", "1"],
    ["a/b c.wav", "007", "y", "2"],
    ["é/3.wav", "cafe/restaurant", "x", "1"],
]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)


def read(tmp_path, content, **chosen):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    clips = without_repeats(read_table(path, None, chosen).clips)
    return [[c.path.relative_to(tmp_path).as_posix(), c.label, c.group, *c.tests] for c in clips]


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case and spaces": CLEAN.replace("path,label,group", " File Name , Scene_Label,GROUP"),
    "category": CLEAN.replace("label", "category"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "My recordings, spring 2026,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("a/", "a\\"),
    "quoted": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "more columns": "".join(f"{n},{','.join(row)},\n" for n, row in enumerate(ROWS)),
    "unseen spaces": CLEAN.replace("NA", "\u200bNA\xa0"),
    "decimal folds": CLEAN.replace(",1\n", ",1.0\n"),
    "pasted twice": CLEAN * 2,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_ordinary_variants_read_like_the_clean_table(tmp_path, name):
    assert read(tmp_path, VARIANTS[name]) == ROWS[1:]


@pytest.mark.parametrize(
    "content,cause",
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.partition("\n")[2], "no header row"),
        ("", "no header row"),
        ("path,label\n", "only its header"),
        (CLEAN.replace("label,group", "class,category"), "class and category could each"),
        (CLEAN.replace("007", ""), "line 3: the 'label' cell is empty"),
        (CLEAN.replace("y,2", "y,"), "line 3: the 'fold' cell is empty"),
        (CLEAN.replace("007", "a,b"), "line 3: more cells"),
        (CLEAN.replace("007", '"007'), "quote left open"),
        (CLEAN + "a/1.wav,other,x,1\n", "listed twice"),
    ],
)
def test_an_ambiguous_table_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_columns_can_be_named(tmp_path):
    content = CLEAN.replace("path,label", "Datei,Szene")
    assert read(tmp_path, content, path="Datei", label="szene") == ROWS[1:]


def spans(tmp_path, columns, *times, **settings):
    rows = [f"path,label,{columns}", *(f"a.wav,owl,{cells}" for cells in times)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    corpus = ascgpu.read(tmp_path / "table.csv", labelled="some", **settings)
    return [(clip.start, clip.end) for clip in corpus.clips]


@pytest.mark.parametrize(
    "columns,times",
    [
        ("from,to", "1.5,90"),
        ("tmin,tmax", "1.5,90"),
        ("t_start,t_end", "1.5,90"),
        ("Begin Time (s),End Time (s)", "1.5,90"),
        ("segment_start_seconds,segment_end_seconds", "1.5,90"),
        ("start_ms,end_ms", "1500,90000"),
        ("onsetMillis,offsetMillis", "1500,1:30"),
        ("start_ms,end_s", "1500,90"),
        ("start (min),stop (min)", "0.025,1.5"),
    ],
)
def test_times_are_read_in_the_unit_of_their_column(tmp_path, columns, times):
    assert spans(tmp_path, columns, times) == [(1.5, 90)]


def test_a_chosen_column_gives_its_unit_too(tmp_path):
    chosen = {"start_column": "von_ms", "end_column": "bis (ms)"}
    assert spans(tmp_path, "von_ms,bis (ms)", "500,2000", **chosen) == [(0.5, 2)]


@pytest.mark.parametrize(
    "columns,times,cause",
    [
        ("start_sample,end_sample", ["0,16000"], "'start_sample' counts samples"),
        ("t_start,duration", ["0,1"], "both start and end"),
        ("start_ms,end_ms", ['0,"1,500"'], "may be thousands"),
        ("start_ms,end_ms", ["0,1.500"], "may be thousands"),
        ("von,bis", ["0,1", "2,3"], "lines 2 and 3: a.wav .* 'von', 'bis'"),
    ],
)
def test_spans_are_never_taken_for_whole_files_in_silence(tmp_path, columns, times, cause):
    with pytest.raises(UserError, match=cause):
        spans(tmp_path, columns, *times)
    assert spans(tmp_path, columns, *times, whole_files=True) == [(0, None)]


def test_a_lone_from_is_no_time_and_predict_notes_files_on_several_rows(tmp_path):
    assert spans(tmp_path, "from", "Ann", "Ann") == [(0, None)]
    assert spans(tmp_path, "von", "0", "1", whole_files=True) == [(0, None)]
    assert "several rows" in read_paths(tmp_path / "table.csv")[1][0]
