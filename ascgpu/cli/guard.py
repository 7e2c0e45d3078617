"""What every command does: end with a message in place of a traceback, and name its folder."""

import atexit
import errno
import gc
import io
import os
import sys
import uuid
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from ascgpu.core.errors import UserError
from ascgpu.runtime.console import say, show_progress


def explain(error: BaseException) -> str | None:
    """What to tell the user, or None if this is a bug and the traceback is wanted."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({error.filename or 'in the cache'}). Free some space, or move "
            "cache_dir or output_dir, and run again: finished work is kept."
        )
    if isinstance(error, OSError):
        return f"{error.strerror}: {error.filename}" if error.filename else str(error)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return (
            "Out of memory. Lower memory_gb or gpu_memory_gb, or cut files with data.clip_seconds."
        )
    return None


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # it would list its uncollected objects as leaks
        gc.freeze()


def guarded(main: Callable[[], int | None]) -> NoReturn:
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # importing torch makes a million objects, and no garbage
    atexit.register(_skip_the_last_collection)
    show_progress()
    if sys.stdout is None:  # it was closed before the command started
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except KeyboardInterrupt:
        say("Interrupted. The same command carries on from the work that was finished.")
        status = 130
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        say(f"Error: {message}")
        status = 1
    finally:
        gc.set_threshold(*thresholds)
    sys.exit(status)


def new_output_dir() -> Path:
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}")
