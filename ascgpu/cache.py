"""Show the size of the cache, or clear it. Results and models are never kept there."""

import argparse

from ascgpu.cli.guard import guarded
from ascgpu.core.files import size_text
from ascgpu.runtime.store import SECTIONS, Store


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.cache", description=__doc__)
    parser.add_argument("action", choices=["size", "clear"], nargs="?", default="size")
    parser.add_argument("--cache-dir", metavar="DIR", help="the cache_dir that runs were given")
    args = parser.parse_args()
    store = Store.at(args.cache_dir)
    sizes = {section: store.size(section) for section in SECTIONS}
    if args.action == "clear":
        store.clear()
        print(f"Cleared {size_text(sum(sizes.values()))} from {store.root}")
        return
    print(f"{size_text(sum(sizes.values()))} in {store.root}")
    for section, size in sizes.items():
        print(f"  {section:<12}{size_text(size):>10}")


if __name__ == "__main__":
    guarded(main)
