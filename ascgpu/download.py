"""Download and unpack a TUT or TAU data set from Zenodo."""

import argparse
import sys
from pathlib import Path

from ascgpu.cli.guard import guarded
from ascgpu.core.errors import UserError
from ascgpu.core.files import size_text
from ascgpu.data.archives import LICENCE, ZENODO, catalogue, fetch


def main() -> None:
    sets = catalogue()
    parser = argparse.ArgumentParser(prog="python -m ascgpu.download", description=__doc__)
    parser.add_argument("name", choices=list(sets))
    parser.add_argument("folder", type=Path, help="becomes data.path")
    parser.add_argument("--part", choices=["development", "evaluation"], default="development")
    parser.add_argument("--yes", action="store_true", help="accept the licence without asking")
    parser.add_argument("--mirror", default=ZENODO, metavar="URL", help="serves RECORD/files/NAME")
    args = parser.parse_args()
    if not (part := sets[args.name].get(args.part)):
        raise UserError(f"{args.name} has no {args.part} set with public labels.")
    print(
        f"{part.title}: {size_text(part.size)} in {len(part.archives)} archives.\n"
        f"Licence: {LICENCE} The terms are at {ZENODO}/{part.record}.",
        flush=True,
    )
    if not args.yes and not (
        sys.stdin.isatty() and input("Download? [y/N] ").lower() in ("y", "yes")
    ):
        raise UserError("Nothing was downloaded. Add --yes to accept the licence and download.")
    fetch(part, args.folder.expanduser(), args.mirror)
    print(f"Done. Train with: data={args.name} data.path={args.folder}")


if __name__ == "__main__":
    guarded(main)
