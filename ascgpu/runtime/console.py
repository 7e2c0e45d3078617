"""Progress and notes go to the logger `ascgpu`. Commands show them on standard error."""

import logging
import sys
from typing import Any

log = logging.getLogger("ascgpu")


def printable(text: object, keep: str = "") -> str:
    """With a space for each control character, which a terminal might obey, but those to `keep`."""
    return "".join(
        " "
        if (c < " " or "\x7f" <= c < "\xa0" or "\udc80" <= c < "\udca0") and c not in keep
        else c
        for c in str(text)
    )


def say(message: str) -> None:
    """To standard error, so that standard output holds results alone."""
    if sys.stderr is not None:
        print(printable(message, keep="\n"), file=sys.stderr, flush=True)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_progress() -> None:
    log.handlers, log.propagate = [_Console()], False
    log.setLevel(logging.INFO)


def progress_bar(total: int, title: str) -> Any:
    """Shown on a terminal, if progress is logged."""
    from tqdm import tqdm

    hidden = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(total=total, desc=title, unit="file", disable=hidden, leave=False)
