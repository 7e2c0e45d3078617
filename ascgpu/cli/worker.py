"""A process that runs a sweep's jobs, so that a job which is killed takes nothing else with it.

It is kept for the next job, which then need not import torch again. Jobs and replies are lines of
JSON.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from ascgpu.cli.guard import explain
from ascgpu.runtime.console import log, say

_running: list[subprocess.Popen[str]] = []  # this process's worker, if it has one


def stop() -> None:
    while _running:
        with suppress(OSError), _running.pop() as worker:
            worker.terminate()


def _death(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "It was killed, most likely for lack of memory. Lower memory_gb, or run fewer at once."
        )
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"Its process ended before the job did ({cause})."


def run(folder: Path, config: dict[str, Any]) -> str | None:
    """Train into `folder`. Returns why that failed, if it did."""
    if _running and _running[0].poll() is not None:
        stop()
    if not _running:
        paths = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
        _running.append(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | paths)
        )
    (worker,) = _running
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        print(json.dumps([str(folder), config]), file=worker.stdin, flush=True)
    for line in worker.stdout:
        kind, text = json.loads(line)
        if kind == "done":
            return text
        say(text)
    return _death(worker.wait())


def _serve() -> None:
    from tqdm import tqdm

    from ascgpu.cli.jobs import TrainJob, job_of
    from ascgpu.report import text

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, reported as a leak when we are ended
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the sweep's own process explains Ctrl-C
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a plugin may print

    def reply(kind: str, text: str | None) -> None:
        try:
            print(json.dumps([kind, text]), file=replies, flush=True)
        except BrokenPipeError:  # the sweep has been killed
            os._exit(1)

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            reply("progress", record.getMessage())

    log.addHandler(Relay())
    log.setLevel(logging.INFO)
    for folder, config in map(json.loads, sys.stdin):
        try:
            results = job_of(TrainJob, config).run(Path(folder), shares_gpus=True)
        except Exception as error:
            reply("done", explain(error) or traceback.format_exc())
        else:
            log.info(f"{Path(folder).name}: {text.headlines(results)[0]}")
            reply("done", None)


if __name__ == "__main__":
    _serve()
