import re
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from types import SimpleNamespace

from ascgpu.report import text
from tests.helpers import SMALL_DEMO, command, read_csv, save, tone

LABELS = "<script>alert(1)</script>", "=SUM(A1)&\x01"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_page_has_every_figure_and_loads_nothing(model, train):
    names = {path.stem for path in (model / "figures").iterdir()}
    assert names == {"recall", "confusion", "ch", "db", "em", "subclasses", "time"}
    page = Page(model / "report.html")
    assert page.tags.count("svg") == len(names)
    assert not page.attributes & {"href", "xlink:href", "srcset"}
    assert not re.search(r'src="(?!data:)', (model / "report.html").read_text())
    assert "url(" not in page.text
    assert "cafe/cafe-" in page.text
    train(*SMALL_DEMO, "system=fusion")
    assert "left/cqcc" in (train.out / "figures/weights.svg").read_text()


def test_the_most_confused_pairs_come_first_by_their_share():
    confusion = [[90, 10, 0], [0, 5, 0], [3, 0, 1]]
    record = SimpleNamespace(classes=["bus", "car", "park"], confusion=confusion)
    assert text.most_confused(record) == [
        "park taken for bus (3 of 4)",
        "bus taken for car (10 of 100)",
    ]


def test_users_text_stays_text(train, tmp_path):
    lines = ["path,label"]
    for clip in range(10):
        save(tmp_path / f"@{clip}&amp;.wav", tone(300, clip))
        lines.append(f"@{clip}&amp;.wav,{LABELS[clip % 2]}")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    results = train("data=table", f"data.path={tmp_path / 'clips.csv'}", "+clusters=auto_db")
    assert tuple(results["classes"]) == LABELS
    page = Page(train.out / "report.html")
    assert "script" not in page.tags
    assert LABELS[0] in page.text
    assert "&amp;.wav" in page.text
    for path in (train.out / "figures").iterdir():
        assert not ET.parse(path).findall(".//{*}script")
    rows = (
        read_csv(train.out / "predictions.csv") + command("predict", train.out, tmp_path).ok().rows
    )
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@"))]
    assert {row["label"] for row in rows} == {LABELS[0], f"'{LABELS[1]}"}
