"""Label a folder of recordings in the browser, the most useful clips first, and train a model."""

import argparse
import webbrowser
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.report.record import LABELS
from ascgpu.runtime.console import say


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ascgpu.label", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="of recordings, at any depth")
    add("--labels", type=Path, metavar="FILE", help="the table (default: FOLDER/labels.csv)")
    add("--classes", default="", metavar="A,B", help="to start with; the page can add more")
    add("--model", type=Path, metavar="RUN", help="gives first guesses; a detector offers events")
    add("--pretrained", action="store_true", help="use CLAP (600 MB), which also searches by text")
    add("--window", type=float, metavar="SECONDS", help="label windows (default: of long files)")
    add("--port", type=int, default=0, help="on 127.0.0.1 (default: any that is free)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--cache-dir", metavar="DIR", help="for features (default: the user's cache folder)")
    add("--plugin", action="append", default=[], metavar="MODULE", help="import your own kinds")
    args = parser.parse_args()
    if args.window is not None and not 0.1 <= args.window <= 30:
        parser.error("--window takes 0.1 to 30 seconds")
    if not 0 <= args.port < 65536:
        parser.error("--port takes a number from 0 to 65535")
    return args


def main() -> None:
    args = _arguments()
    if not (find_spec("flask") and find_spec("waitress")):
        raise UserError('The labelling page needs an extra: pip install ".[label]"')
    if not (folder := args.folder.expanduser()).is_dir():
        raise UserError(f"{args.folder} is not a folder.")
    kinds.import_plugins(args.plugin)
    from ascgpu.labelling.labeller import Labeller  # and torch
    from ascgpu.labelling.offers import Offers, classes_of
    from ascgpu.labelling.records import Records, class_name
    from ascgpu.labelling.server import serve
    from ascgpu.labelling.trainer import Trainer
    from ascgpu.runtime import session
    from ascgpu.runtime.options import Runtime, RuntimeOptions

    options = RuntimeOptions(device=args.device, cache_dir=args.cache_dir)
    runtime = kinds.make(Runtime, dict(options), "A run")
    model = ascgpu.load(args.model, args.device, cache_dir=args.cache_dir) if args.model else None
    if model and model.source.input != "audio":
        raise UserError(
            f"{args.model} takes {model.source.input} arrays, and the page needs audio."
        )
    names = [class_name(name) for name in args.classes.split(",") if name.strip()]
    names += classes_of(model) if model else []
    records = Records((args.labels or folder / "labels.csv").expanduser())
    with records.current():  # before any long work, as this shows a table that cannot be used
        records.add_classes([name for name in names if name not in records.history.renamed])
    with session.started(runtime):
        offers = Offers(folder, records.table, args.window, model, args.pretrained)

    def on_ready(address: str) -> None:
        say(f"{len(offers.clips)} clips. Answers go to {records.table.path}. Ctrl+C stops.")
        print(address, flush=True)
        if not args.no_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()

    # A detector's events train a detector, which takes no pretrained network.
    pretrained = None if offers.are_events else offers.pool.pretrained
    earlier = None
    if model and offers.are_events and (own := args.model.expanduser() / LABELS).is_file():
        earlier = own, model.background
    trainer = Trainer(records.table.path, pretrained, options, earlier)
    serve(Labeller(records, offers, model), trainer, args.port, on_ready)


if __name__ == "__main__":
    guarded(main)
