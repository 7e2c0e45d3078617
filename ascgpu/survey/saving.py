"""Writing a survey's files again, without losing what a person has changed in them."""

import json
from collections.abc import Mapping
from pathlib import Path

import xxhash

from ascgpu.core import files
from ascgpu.core.errors import UserError, listing

_WRITTEN = ".ascgpu-written.json"  # by name, the digest of each file as it was written


def _digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _WRITTEN).read_bytes()))
    except OSError, ValueError, TypeError:  # then nothing counts as ours
        return {}


def renew(folder: Path, texts: Mapping[str, str | None], overwrite: bool) -> None:
    """Write these files, or remove those without text. Changed ones stay, and are an error."""
    written, changed = _digests(folder), []
    try:
        for name, text in texts.items():
            path, content = folder / name, (text or "").encode(errors="backslashreplace")
            ours = written.get(name), xxhash.xxh3_128_hexdigest(content)
            if (
                not overwrite
                and path.exists()
                and xxhash.xxh3_128_hexdigest(path.read_bytes()) not in ours
            ):
                changed.append(path)
            elif text is None:
                path.unlink(missing_ok=True)
            else:
                files.write(path, content)
                written[name] = ours[1]
    finally:
        files.write(folder / _WRITTEN, json.dumps(written))
    if changed:
        raise UserError(
            f"{len(changed)} file(s) may hold your own work, and were left as they are: "
            f"{listing(changed)}. The rest was written. Choose another folder, or add --overwrite "
            "(in Python, overwrite=True)."
        )
