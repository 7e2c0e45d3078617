import pytest

from ascgpu import UserError
from ascgpu.data.corpus import without_repeats
from ascgpu.data.table import read_table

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
