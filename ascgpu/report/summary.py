"""One table and plot over many runs, with the mean and spread across seeds."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ascgpu.core import files
from ascgpu.core.errors import UserError, listing
from ascgpu.evaluation.results import ERROR, OPERATIONAL, RESULTS, Results, read_results
from ascgpu.report import charts, text

WINNER = "best here, so optimistic: chosen on the folds that score it"
_COLUMNS = ["Settings", "Runs", "Accuracy %", "± over seeds", "Test set %", "Seconds", "Caveats"]


def _flat(tree: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _flat(value, f"{prefix}.{key}" if prefix else key)
    else:
        yield prefix, tree if isinstance(tree, str) else json.dumps(tree, ensure_ascii=False)


def _settings(results: Results) -> dict[str, str]:
    """What was computed, less the seed, under the names that users type."""
    left_out = *OPERATIONAL, "seed", "final", "features", "clusters"
    config = {key: value for key, value in results["config"].items() if key not in left_out}
    pattern = re.compile(r"^system\.(?:inner\.)?(?=features|clusters)")
    return {pattern.sub("", key).removesuffix(".kind"): value for key, value in _flat(config)}


def _labels(settings: list[dict[str, str]]) -> list[str]:
    """Each variant by the settings in which it differs from others that have them."""
    varying = {
        key for own in settings for key in own if len({s[key] for s in settings if key in s}) > 1
    }
    return [
        " ".join(f"{k}={v}" for k, v in own.items() if k in varying) or "all runs"
        for own in settings
    ]


def _natural(label: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", label))]


def rows_of(runs: Sequence[Results]) -> list[list[Any]]:
    variants = defaultdict(list)
    for results in runs:
        variants[json.dumps(_settings(results), sort_keys=True)].append(results)
    labels = _labels([_settings(own[0]) for own in variants.values()])
    rows: list[list[Any]] = []
    for label, own in zip(labels, variants.values(), strict=True):
        scores = [results["accuracy"] for results in own]
        tests = [results["test"]["accuracy"] for results in own if "test" in results]
        seconds = statistics.mean(sum(results["seconds"].values()) for results in own)
        rows.append(
            [
                *(label, len(own), round(statistics.mean(scores), 2)),
                round(statistics.stdev(scores), 2) if len(own) > 1 else None,
                round(statistics.mean(tests), 2) if tests else None,
                round(seconds, 1),
                "; ".join(own[0]["caveats"]),
            ]
        )
    rows.sort(key=lambda row: _natural(row[0]))
    if len(rows) > 1:
        best = max(rows, key=lambda row: row[2])
        best[-1] = "; ".join(filter(None, [best[-1], WINNER]))
    return rows


def summarize(folders: Sequence[Path], out: Path | None) -> str:
    """Over all runs in or below these folders. Writes summary.csv and summary.svg into `out`."""
    paths = sorted({path.resolve() for folder in folders for path in folder.rglob(RESULTS)})
    failed = sorted(path for folder in folders for path in folder.glob(f"*/{ERROR}"))
    lines = [f"Failed: {path.parent.name} (see its {ERROR})" for path in failed]
    runs = []
    for path in paths:
        try:
            runs.append(read_results(path))
        except UserError as error:
            lines.append(f"Left out: {error}")
    if not runs:
        raise UserError("\n".join([f"No finished runs in {listing(folders)}.", *lines]))
    rows = rows_of(runs)
    if out:
        files.write_csv(out / "summary.csv", [_COLUMNS, *rows])
        caveats = dict.fromkeys(caveat for results in runs for caveat in results["caveats"])
        title = ["Accuracy (%): mean ± deviation over seeds", *caveats]
        title += ["the highest is optimistic: chosen on the folds that score it"] * (len(rows) > 1)
        spans = [
            (mean, mean - (spread or 0), mean + (spread or 0)) for _, _, mean, spread, *_ in rows
        ]
        files.write(
            out / "summary.svg", charts.bars("\n".join(title), [r[0] for r in rows], {"": spans})
        )
    used = [n for n in range(len(_COLUMNS)) if any(row[n] not in (None, "") for row in rows)]
    shown = [[row[n] for n in used] for row in (_COLUMNS, *rows)]
    return "\n".join([text.table(shown[0], shown[1:]), *lines])
