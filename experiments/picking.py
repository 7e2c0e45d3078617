"""What picking and searching gain, on the official folds of ESC-10 and TUT 2016.

In a draw, each fold's pool is a random nine tenths of the other folds. Clips are picked from it one
by one, as on the labelling page, and their true classes stand in for a person. The ensemble trains
on those clips, or on as many random ones of the pool, and is scored on the fold.

A search has each clip as its example in turn, and looks among the clips of other recordings.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import ascgpu
from ascgpu.cli.guard import guarded
from ascgpu.data.splits.folds import Fold
from ascgpu.evaluation.crossval import train_fold
from ascgpu.evaluation.preparation import prepare, task_and_split
from ascgpu.features.pretrained import chosen
from ascgpu.labelling.picking import Picker, Ridge
from ascgpu.labelling.pool import pool_of
from ascgpu.labelling.search import best, like_rows
from ascgpu.report.text import table
from ascgpu.runtime import session
from ascgpu.runtime.console import log, say
from ascgpu.runtime.options import Runtime
from ascgpu.systems import Ensemble

ESC10_NAMES = r"(?P<fold>\d)-(?P<group>\d+)"


class Study:
    """Within a started session."""

    def __init__(self, corpus: ascgpu.Corpus, pretrained: bool = False) -> None:
        self.pretrained = pretrained
        system = Ensemble(pretrained=chosen(True)) if pretrained else Ensemble()
        self.corpus, clips, self.system = prepare(corpus, system)
        self.task, self.split = task_and_split(self.corpus, clips, self.system, 0)

    def picked(self, places: np.ndarray, count: int) -> np.ndarray:
        clips = [self.corpus.clips[place] for place in places]
        pool = pool_of(replace(self.corpus, clips=clips), self.pretrained)
        places, picker, labels = places[pool.places], Picker(pool.vectors), dict[int, str]()
        while len(labels) < count:
            (row,) = picker.pick(1, {*labels}, Ridge(pool.vectors, labels) if labels else None)
            labels[row] = self.corpus.clips[places[row]].label
        return places[[*labels]]

    def accuracy(self, train: np.ndarray, test: np.ndarray) -> float:
        """A class that has no training clip counts as wrong."""
        known, labels = np.unique(self.task.labels[train], return_inverse=True)
        classes = tuple(self.task.classes[label] for label in known)
        task = replace(self.task.select(train), labels=labels, classes=classes)
        model = train_fold(self.system, task, Fold("all", np.arange(len(train)), train[:0]))
        guesses = model.assess(self.task.clips.select(test)).scores.argmax(1).cpu().numpy()
        return 100 * float((known[guesses] == self.task.labels[test]).mean())

    def draw(self, count: int, seed: int) -> np.ndarray:
        """The mean accuracy over the folds: from random labels, and from picked ones."""
        rng, accuracies = np.random.default_rng(seed), []
        for fold in self.split.folds:
            pool = rng.permutation(fold.train)[: len(fold.train) * 9 // 10]
            choices = pool[:count], self.picked(pool, count)
            accuracies.append([self.accuracy(train, fold.test) for train in choices])
        return np.mean(accuracies, 0)

    def precision_at_10(self) -> float:
        pool = pool_of(self.corpus, self.pretrained)
        labels, groups = self.task.labels[pool.places], self.task.groups[pool.places]
        hits = [
            labels[best(like_rows(pool, [row]), np.flatnonzero(groups == group), 10)] == labels[row]
            for row, group in enumerate(groups)
        ]
        return 100 * float(np.mean(hits))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.picking", description=__doc__)
    parser.add_argument("--esc10", type=Path, metavar="DIR", help="one subfolder a class")
    parser.add_argument("--tut", type=Path, metavar="DIR", help="TUT 2016 as 60-band log-mels")
    parser.add_argument("--pretrained", action="store_true", help="with CLAP, which needs audio")
    parser.add_argument("--labels", type=int, default=50)
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    log.setLevel("WARNING")
    sets = {"ESC-10": ascgpu.read(args.esc10, pattern=ESC10_NAMES)} if args.esc10 else {}
    sets |= {"TUT 2016": ascgpu.read(args.tut, input="logmel")} if args.tut else {}
    rows = []
    with session.started(Runtime()):
        for name, corpus in sets.items():
            study, draws = Study(corpus, args.pretrained), []
            for seed in range(args.draws):
                draws.append(study.draw(args.labels, seed))
                say(f"{name}, draw {seed}: random and picked {draws[-1].round(1)}")
            rows.append([name, *np.mean(draws, 0).tolist(), study.precision_at_10()])
    print(table([f"From {args.labels} labels", "Random %", "Picked %", "Precision at 10"], rows))


if __name__ == "__main__":
    guarded(main)
