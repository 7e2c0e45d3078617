"""Where a command writes if it is not told."""

import uuid
from datetime import datetime
from pathlib import Path


def new_output_dir() -> Path:
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}")
