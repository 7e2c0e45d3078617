import json
import xml.etree.ElementTree as ET

import pytest

from ascgpu.data import demo
from experiments.papers.__main__ import ITEMS
from experiments.papers.study import PUBLISHED
from tests.helpers import SMALL_DEMO, command


@pytest.fixture(scope="module")
def papers(tmp_path_factory, cache):
    out = tmp_path_factory.mktemp("papers")
    other = demo.ensure(cache / "ascgpu-demo", 1, 1, 0.9)
    settings = (
        *SMALL_DEMO,
        f"data.test={other}",
        f"cache_dir={cache}",
        "device=cpu",
        "--seeds=1",
        "--output",
        out,
    )
    return out, lambda item: command("experiments.papers.__main__", item, *settings).ok()


@pytest.mark.parametrize("item", ITEMS)
def test_each_item_is_made_on_the_demo(papers, item):
    out, make = papers
    printed = make(item).out
    made = [*out.glob(f"{item}.*"), *out.glob(f"{item}-*")]
    made = [path for path in made if path.stem == item or item == "figure3"]
    assert made
    for path in made:
        content = "".join(ET.parse(path).getroot().itertext()) if path.suffix == ".svg" else printed
        assert "synthetic" in content


def test_the_manual_procedure_trains_each_classs_best_count(papers):
    out, make = papers
    assert "(71.3)" in make("table4.2").out
    runs = [json.loads(path.read_bytes()) for path in out.glob("runs/*/results.json")]
    by_kind = {
        kind: [r for r in runs if (r["config"]["system"].get("clusters") or {}).get("kind") == kind]
        for kind in ("fixed_clusters", "manual_clusters")
    }
    recalls = {
        (r["config"]["system"]["clusters"]["k"], r["config"]["system"]["components"]): r["recall"]
        for r in by_kind["fixed_clusters"]
    }
    assert any(
        all(
            recalls[k, n][label] == max(own[label] for own in recalls.values())
            for label, k, n in run["config"]["system"]["clusters"]["counts"]
        )
        for run in by_kind["manual_clusters"]
    )


def test_the_published_recalls_average_to_the_published_accuracies():
    for part in "development", "evaluation":
        for *recalls, overall in PUBLISHED["thesis"][part].values():
            assert sum(recalls) / 15 == pytest.approx(overall, abs=0.35)


def test_an_evaluation_table_asks_for_its_data(tmp_path):
    command("experiments.papers.__main__", "table4.7", "--output", tmp_path).fails("data.test")
