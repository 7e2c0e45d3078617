"""The time from a key on the labelling page to the next clip, drawn and ready to play.

It drives Chromium on a folder of recordings, with ten classes in turn as the answers. `--labelled`
rows are in the table before it starts.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.core.files import write_csv

_ANSWER = """key => new Promise((done) => {
  const start = performance.now();
  audio.addEventListener("canplay", () => done(performance.now() - start), { once: true });
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def _processor_seconds() -> float:
    """Of the server and the browser together, which other work on the machine hardly changes."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.page_speed", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labelled", type=int, default=0)
    parser.add_argument("--answers", type=int, default=100)
    args = parser.parse_args()
    paths = [clip.path for clip in ascgpu.find(args.folder.resolve()).clips]
    rows = np.random.default_rng(0).permutation(len(paths))[: args.labelled]
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        table = Path(scratch, "labels.csv")
        write_csv(table, [("path", "label"), *((paths[row], row % 10) for row in rows)])
        line = [
            sys.executable,
            "-m",
            "ascgpu.label",
            args.folder,
            "--labels",
            table,
            "--no-browser",
        ]
        start = time.perf_counter()
        server = subprocess.Popen([*line, "--classes=0,1,2,3,4,5,6,7,8,9"], stdout=subprocess.PIPE)
        try:
            assert server.stdout
            address = server.stdout.readline().decode()
            print(f"Started in {time.perf_counter() - start:.0f} s")
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address)
            page.wait_for_selector("body[aria-busy=false]")
            before = _processor_seconds()
            times = [page.evaluate(_ANSWER, str(number % 10)) for number in range(args.answers)]
            spent = 1000 * (_processor_seconds() - before) / args.answers
        finally:
            server.kill()
    median, most, longest = np.percentile(times, [50, 95, 100])
    print(f"Median {median:.0f} ms, 95% within {most:.0f} ms, longest {longest:.0f} ms")
    print(f"Processor time: {spent:.0f} ms an answer")


if __name__ == "__main__":
    guarded(main)
