import shutil
from collections import Counter

import numpy as np
import pytest

from ascgpu.data.readers.dcase import read_dcase
from ascgpu.data.readers.layouts import read_esc50, read_urbansound8k
from ascgpu.data.splits import duplicates, groups
from tests.helpers import SMALL_GMM, command, outcome, save, tone, tone_folder

TUT_CLASSES = "beach bus cafe/restaurant car city_center forest_path metro_station park"
TUT_CLASSES += " residential_area train"


def write_lists(root, lists):
    for name, rows in lists.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes("".join("\t".join(row) + "\r\n" for row in rows).encode())


def mock_tut(parent, year, classes=("bus", "cafe/restaurant")):
    root, rows = parent / f"TUT-acoustic-scenes-{year}-development", []
    for label, recording, cut in np.ndindex(len(classes), 2, 2):
        name = f"audio/a{label}{recording}_{cut}0_{cut + 1}0.wav"
        save(root / name, tone(300 * (label + 1), 2 * recording + cut))
        rows.append([name, classes[label], *[f"a{label}{recording}"] * (year == 2017)])
    lists = {"meta.txt": rows, "error.txt": [[rows[0][0], "0.1", "0.3", "mobile_phone"]]}
    for fold in range(2):
        test = [row[:2] for row in rows if row[0][8] == str(fold)]
        lists[f"evaluation_setup/fold{fold + 1}_evaluate.txt"] = test
        lists[f"evaluation_setup/fold{fold + 1}_train.txt"] = [
            r[:2] for r in rows if r[:2] not in test
        ]
    write_lists(root, lists)
    evaluation = parent / f"TUT-acoustic-scenes-{year}-evaluation"
    for label in range(2):
        save(evaluation / f"audio/{label}.wav", tone(300 * (label + 1), 70))
    write_lists(
        evaluation,
        {
            "evaluation_setup/evaluate.txt": [
                [f"audio/{n}.wav", classes[n], "x", "y"] for n in range(2)
            ]
        },
    )
    return root


@pytest.mark.parametrize("year", [2016, 2017])
def test_tut_with_its_evaluation_set_and_a_submission(train, tmp_path, year):
    for each_year in 2016, 2017:
        mock_tut(tmp_path, each_year)
    results = train(f"data=tut{year}", f"data.path={tmp_path}", "data.test=evaluation", *SMALL_GMM)
    assert results["split"]["folds"] == "own"
    assert results["split"]["groups"] == 4
    assert results["accuracy"] == results["test"]["accuracy"] == 100
    evaluation = tmp_path / f"TUT-acoustic-scenes-{year}-evaluation"
    submission = command("predict", train.out, evaluation, "--format", "dcase").ok().out
    assert submission == "audio/0.wav\tbus\naudio/1.wav\tcafe/restaurant\n"


def test_error_spans_can_be_left_out(train, tmp_path):
    root = mock_tut(tmp_path, 2016)

    def run(*settings):
        return outcome(train("data=dcase", f"data.path={root}", *SMALL_GMM, *settings))

    whole, skipping = run(), run("data.skip_error_spans=true")
    spoiled = tone(300, 0)
    spoiled[1600:4800] = 0.9
    save(root / "audio/a00_00_10.wav", spoiled)
    assert run("data.skip_error_spans=true") == skipping
    assert run() != whole


def test_the_thesiss_counts_ship_as_an_experiment(train, tmp_path):
    mock_tut(tmp_path, 2016, TUT_CLASSES.split())
    results = train("data=tut2016", f"data.path={tmp_path}", "+experiment=thesis_manual")
    assert list(results["final"]["clusters"].values()) == [5, 1, 2, 10, 3, 2, 3, 5, 10, 10]
    assert "optimistic" in results["caveats"][0]


def test_tau_is_given_by_device_and_city_and_calibrated_on_inner_folds(train, tmp_path):
    root, header, rows = (
        tmp_path / "TAU-urban-acoustic-scenes-2020-mobile-development",
        ["filename", "scene_label"],
        [],
    )
    for label, place, device in np.ndindex(2, 6, 2):
        scene, where = ["park", "tram"][label], f"{['lyon', 'milan'][place % 2]}-{label}{place}"
        rows.append(
            [
                f"audio/{scene}-{where}-7-{['a', 's4'][device]}.wav",
                scene,
                where,
                ["a", "s4"][device],
            ]
        )
        save(root / rows[-1][0], tone(300 + 900 * label, 2 * place + device))
    lists = {
        "meta.csv": [[*header, "identifier", "source_label"], *rows],
        "evaluation_setup/fold1_train.csv": [
            header,
            *(r[:2] for r in rows if r[2][-1] < "4" and r[3] == "a"),
        ],
        "evaluation_setup/fold1_evaluate.csv": [header, *(r[:2] for r in rows if r[2][-1] >= "4")],
    }
    write_lists(root, lists)
    results = train("data=tau2020", f"data.path={tmp_path}", *SMALL_GMM)
    assert [(f["train_clips"], f["test_clips"]) for f in results["folds"]] == [(8, 8)]
    devices = {name: own["seen"] for name, own in results["by"]["device"].items()}
    assert devices == {"a": True, "s4": False, "all seen": True, "all unseen": False}
    assert list(results["by"]["city"]) == ["lyon", "milan"]
    assert 0 < results["log_loss"] < 0.3
    assert "one training" in train.finished.out


@pytest.mark.parametrize("name", ["esc50", "urbansound8k"])
def test_esc50_and_urbansound8k_report_recordings_that_straddle_their_folds(train, tmp_path, name):
    root, esc = tmp_path / "data/unpacked", name == "esc50"
    lines = ["filename,fold,category,src_file" if esc else "slice_file_name,fold,class,fsID"]
    for label, clip in np.ndindex(2, 4):
        fold = clip % 2 + 1
        save(
            root / "audio" / ("" if esc else f"fold{fold}") / f"{label}{clip}.wav",
            tone(300 + 900 * label, clip),
        )
        lines.append(f"{label}{clip}.wav,{fold},c{label},{label}{clip or label}")
    write_lists(
        root, {"meta/esc50.csv" if esc else "metadata/UrbanSound8K.csv": [[line] for line in lines]}
    )
    results = train(f"data={name}", f"data.path={tmp_path / 'data'}", *SMALL_GMM)
    assert results["split"]["straddling_groups"] == ["11"]
    assert "1 recordings are on both sides" in train.finished.out


def test_untidy_folders_give_the_tidy_result(train, tmp_path):
    root = tone_folder(tmp_path / "rec (1), Ibáñez", ["город", "森 林"])
    tidy = train.on_folder(root)
    (root / "город/1.wav").rename(root / "город/1.WAV")
    for clutter in (
        ".DS_Store",
        "README.txt",
        "город/._1.wav",
        "__MACOSX/город/1.wav",
        ".git/a/b.wav",
    ):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_bytes(b"clutter")
    (root / "empty").mkdir()
    (root / "город/loop").symlink_to(root)
    assert train.on_folder(root)["folds"] == tidy["folds"]
    shutil.copy(root / "город/0.wav", root / "loose.wav")
    train.folder_run(root).fails("loose.wav", "one subfolder a class")


def folds_of(corpus):
    prints = np.random.default_rng(0).standard_normal((len(corpus), duplicates.WIDTH), np.float32)
    prints[:, -2] = 0  # no audio, so no two clips are duplicates
    split = groups.split_for_training(corpus.clips, corpus.grouped_by, prints, None, 0)
    if split.summary["folds"] != "own":
        return len(corpus), len(corpus.classes), 0, None
    straddling = len(split.summary["straddling_groups"])
    return len(corpus), len(corpus.classes), len(split.folds), straddling


@pytest.mark.real
def test_every_reader_on_the_real_lists(real, tmp_path, tut2016):
    lists = real / "lists"
    shutil.copytree(lists / "esc50", tmp_path / "meta")
    shutil.copytree(lists / "urbansound8k", tmp_path / "metadata")
    assert folds_of(read_esc50(tmp_path)) == (2000, 50, 5, 4)
    assert folds_of(read_urbansound8k(tmp_path)) == (8732, 10, 10, 5)
    assert folds_of(read_dcase(lists / "tut2017")) == (4680, 15, 0, None)
    assert folds_of(read_dcase(lists / "tau2019")) == (14400, 10, 1, 0)
    assert folds_of(tau := read_dcase(lists / "tau2020")) == (23035, 10, 1, 0)
    assert Counter((clip.trains, clip.tests) for clip in tau.clips) == {
        (("1",), ()): 13962,
        ((), ("1",)): 2968,
        ((), ()): 6105,
    }
    assert {c.tags["device"] for c in tau.clips} - {
        c.tags["device"] for c in tau.clips if c.trains
    } == {"s4", "s5", "s6"}
    assert folds_of(read_dcase(type(real)(tut2016[1].partition("=")[2]))) == (1170, 15, 4, 0)
