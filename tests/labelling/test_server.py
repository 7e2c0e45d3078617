"""`ascgpu label` through its own requests: the guards, the table, and what a folder may hold."""

import csv
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import psutil
import pytest

import ascgpu
from ascgpu.labelling.history import Answer
from ascgpu.labelling.records import Records
from ascgpu.labelling.search import search
from ascgpu.labelling.trainer import with_earlier_labels
from ascgpu.systems import Detector
from tests.helpers import command, read_csv, save, tone
from tests.labelling.servers import PITCHES, Refused, truth
from tests.spans.recordings import labelled_folder, week_folder

CLASSES = "--classes", ",".join(PITCHES)


def test_only_its_own_page_gets_in(folder, serve, tmp_path):
    save(tmp_path / "private.wav", tone(500))
    server = serve(folder, *CLASSES)
    home, host = server.place.path, server.place.netloc
    clip = server.view()["clip"]["stretch"]
    body = json.dumps({"clip": clip, "label": "low", "picked_by": "search"})

    listening = [c.laddr for c in psutil.net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == server.place.port] == [
        "127.0.0.1"
    ]
    for path in "/", "/page.js", "/answer", "/x/answer", f"{home[:-2]}/answer", "/%C3%A9/":
        assert (
            server.request("GET", path).status == server.request("POST", path, body).status == 403
        )
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
    ):
        assert server.request("GET", home, **headers).status == 403
        assert server.request("POST", home + "answer", body, **headers).status == 403
    assert server.request("POST", home + "answer", body, Content_Type="text/plain").status == 415
    for path in "answer", "labels.csv", clip[0], "../server.py", "..%2Fserver.py":
        assert server.request("GET", home + path).status in (404, 405)
    for wrong in (
        "{",
        "[]",
        "{}",
        '{"clip": 1}',
        body.replace("search", "=1"),
        body[:-1] + ',"x":1}',
    ):
        assert server.request("POST", home + "answer", wrong).status == 400
    for file in "../private.wav", str(tmp_path / "private.wav"), "labels.csv":
        with pytest.raises(Refused, match="none of this folder's clips"):
            server("sound", clip=[file, 0, None])
        with pytest.raises(Refused, match="none of this folder's clips"):
            server("answer", clip=[file, 0, None], label="low", picked_by="search")
    with pytest.raises(Refused, match="--pretrained"):
        server.view(text="a dog")
    assert not (folder / "labels.csv").exists()

    assert "default-src 'none'" in server.request("GET", home).headers["Content-Security-Policy"]
    assert server.request("POST", home + "answer", body, Origin=f"http://{host}").status == 200
    assert serve(folder).place.path != home


def test_two_servers_at_once_lose_no_answer(folder, serve, train):
    servers = [serve(folder, *CLASSES) for _ in range(2)]
    names = sorted(path.name for path in folder.glob("*.wav"))

    def answer(number):
        clip = {"stretch": [names[number], 0, None], "picked_by": "search", "guess": None}
        servers[number % 2].answer(clip, truth(names[number]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(answer, range(len(names))))
    assert sorted(row["path"] for row in read_csv(folder / "labels.csv")) == names
    assert [(s.view()["clip"], s.view()["lost"]) for s in servers] == [(None, 0)] * 2
    assert train("data=table", f"data.path={folder / 'labels.csv'}")["classes"] == sorted(PITCHES)


def test_a_spreadsheets_table_keeps_its_form_and_its_own_columns(folder, serve, tmp_path):
    table = tmp_path / "tables/mine.csv"
    table.parent.mkdir()
    theirs = (
        "\ufeffMy survey;;;\r\nSite;Class;File;Notes\r\n"
        'north;low;..\\recordings\\low-0.wav;"é; ""=2""\nsecond line"\r\n'
        "south;;../recordings/./mid-0.wav;=SUM(A1)\r\n"
    ).encode()
    table.write_bytes(theirs)
    table.chmod(0o640)
    server = serve(folder, "--labels", table, *CLASSES)
    assert (server.view()["labelled"], server.view()["left"]) == (1, 17)
    assert table.read_bytes() == theirs
    assert "low-0.wav" not in [clip["name"] for clip in server.label(17)]

    wider = theirs.replace(b"\r\n", b";\r\n").replace(b"Notes;", b"Notes;picked_by")
    assert table.read_bytes().startswith(wider.replace(b"south;;", b"south;mid;"))
    assert table.read_bytes().endswith(b";suggestion\r\n") and table.stat().st_mode & 0o777 == 0o640
    clips = ascgpu.read(table).clips
    assert len(clips) == 18 and all(c.path.is_file() and c.label == truth(c.name) for c in clips)
    assert {clip.group for clip in clips} == {"north", "south", None}
    assert ascgpu.fit(ascgpu.read(table)).classes == tuple(sorted(PITCHES))

    server("undo", stretch=["../recordings/mid-0.wav", 0, None], label="mid")
    assert b"south;;../recordings/./mid-0.wav;=SUM(A1)" in table.read_bytes()


def test_a_table_that_is_broken_or_locked_is_left_alone_until_it_is_mended(folder, serve):
    server, table = serve(folder, *CLASSES), folder / "labels.csv"
    server.label(3)
    good, clip = table.read_bytes(), server.view()["clip"]
    for broken, message in (
        (good + b'x.wav,low,"note\ny.wav,low,\n', "line 5.*quote"),
        (good + b"x.wav,low,search,more\n", "line 5: more cells"),
        (good.partition(b"\n")[2], "no header"),
        (good + "é.wav,low\n".encode("cp1252"), "UTF-8"),
        (b"path,label,start,end\nlow-0.wav,low,soon,2\n", "line 2 has 'soon'"),
    ):
        table.write_bytes(broken)
        with pytest.raises(Refused, match=message):
            server.answer(clip, "low")
        command("label", folder).fails("labels.csv")
        assert table.read_bytes() == broken
    table.write_bytes(good)
    server.answer(clip, "low")
    assert len(read_csv(table)) == 4


def test_a_locked_table_refuses_an_answer_and_takes_it_later(tmp_path, monkeypatch):
    """As on Windows, where a file that a spreadsheet has open cannot be replaced."""
    records = Records(tmp_path / "labels.csv")
    answer = Answer(stretch=("a.wav", 0, None), label="dog", picked_by="search")

    def refuse(path, target):
        raise PermissionError(13, "Access is denied", str(path))

    with records.current():
        records.add_classes(["dog"])
    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "replace", refuse)
        with pytest.raises(ascgpu.UserError, match=r"labels\.csv is locked"), records.current():
            records.add(answer)
    with records.current():
        assert not records.table.labels and not records.history.answers
        records.add(answer)
    assert [row["label"] for row in read_csv(tmp_path / "labels.csv")] == ["dog"]


def test_edits_by_hand_are_believed(folder, serve):
    server, table = serve(folder, *CLASSES), folder / "labels.csv"
    deleted, changed, _ = server.label(3)
    header, _, second, third = csv.reader(table.read_text().splitlines())
    table.write_text("\n".join(map(",".join, [header, third, [second[0], "hum", second[2]]])))
    view = server.view()
    assert (view["lost"], view["classes"][-1]) == (1, {"name": "hum", "count": 1})
    with pytest.raises(Refused, match="changed since"):
        server("undo", stretch=changed["stretch"], label=truth(changed["name"]))
    server("forget_lost")
    assert server.view()["lost"] == 0
    assert deleted["name"] in [clip["name"] for clip in server.label(16)]


def test_a_label_that_is_cleared_is_asked_again_and_does_not_stop_training(folder, serve):
    server, table = serve(folder, *CLASSES), folder / "labels.csv"
    *_, last = server.label(9)
    header, *rows, _ = table.read_text().replace("picked_by", "Picked by").splitlines()
    table.write_text("\n".join([header, *rows, f"{last['name']},,suggestion"]))
    assert [clip.is_picked for clip in ascgpu.read(table).clips] == [True] * 8
    assert server.label(2)[0] == last
    assert [[*row] for row in read_csv(table)] == [["path", "label", "Picked by"]] * 10


def test_classes_are_renamed_merged_and_removed_for_good(folder, serve):
    server = serve(folder, "--classes", "low,mid,high,typo")
    stale = server.view()["clip"]
    server.label(6)
    for old, new in ("low", "deep"), ("mid", "deep"), ("typo", ""):
        server("rename", old=old, new=new)
    with pytest.raises(Refused, match="needs a name"):
        server("rename", old="high", new=" ")
    with pytest.raises(Refused, match="renamed or removed"):
        server.answer(stale, "mid")
    server.kill()
    classes = serve(folder, "--classes", "low,mid,high,typo").view()["classes"]
    rows = read_csv(folder / "labels.csv")
    assert [row["label"] == "high" for row in rows] == [truth(r["path"]) == "high" for r in rows]
    assert [entry["name"] for entry in classes] == ["deep", "high"]
    assert sum(entry["count"] for entry in classes) == 6


def test_bad_and_silent_files_are_named_and_never_offered(folder, serve):
    (folder / "broken.wav").write_text("no audio")
    save(folder / "silent.wav", np.zeros(8000, "f4"))
    save(folder / "back\\slash.wav", tone(300))
    server = serve(folder, *CLASSES)
    assert (server.view()["left"], server.view()["unusable"]) == (18, 3)
    assert all(name in server.log.read_text() for name in ("broken.wav", "slash.wav"))
    clip = server.view()["clip"]
    (folder / clip["name"]).unlink()
    with pytest.raises(Refused, match="cannot be read any more"):
        server("sound", clip=clip["stretch"])
    server.answer(clip, None)
    assert len(server.label(17)) == len(ascgpu.read(folder / "labels.csv"))
    server("forget_skips")
    assert server.view()["clip"]["name"] == clip["name"]


def test_long_recordings_are_labelled_in_windows_that_train(tmp_path, serve, train):
    order = [*PITCHES] * 4
    for seed in range(2):
        parts = [tone(PITCHES[name], 20 * seed + n, seconds=5) for n, name in enumerate(order)]
        save(tmp_path / f"long/{seed}.flac", np.concatenate(parts))
    server, table = serve(tmp_path / "long", *CLASSES), tmp_path / "long/labels.csv"
    for _ in range(12):
        clip = server.view()["clip"]
        assert server("sound", clip=clip["stretch"])["seconds"] == 5
        server.answer(clip, order[int(clip["stretch"][1]) // 5])
    assert train("data=table", f"data.path={table}", "system=ensemble")["accuracy"] == 100

    server = serve(tmp_path / "long", "--window=3")  # other windows keep clear of those
    while clip := server.view()["clip"]:
        server.answer(clip, "low")
    spans = sorted((r["path"], float(r["start"]), float(r["end"])) for r in read_csv(table))
    assert len(spans) > 12 and all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(spans))


def test_the_button_trains_from_one_clip_a_class_and_says_why_not_before(folder, serve):
    server, outcomes = serve(folder, *CLASSES), []
    for count in 0, 1, 2:
        server.label(count)
        server("train")
        while (status := server("training")).get("running"):
            time.sleep(0.05)
        outcomes.append(status)
    assert "two or more classes" in outcomes[1]["error"] and "error" in outcomes[0]
    assert ascgpu.load(outcomes[2]["folder"]).classes == tuple(sorted(PITCHES))
    assert "too few" in " ".join(outcomes[2]["lines"]).lower()


def test_a_model_gives_the_first_guesses(folder, serve, tmp_path):
    paths = sorted(folder.glob("*.wav"))
    ascgpu.train_into(tmp_path / "run", ascgpu.read(paths, [truth(p.name) for p in paths]))
    server = serve(folder, "--model", tmp_path / "run")
    assert [clip["guess"] == truth(clip["name"]) for clip in server.label(4)] == [True] * 4


def test_a_detectors_events_are_confirmed_relabelled_or_rejected(serve, tmp_path):
    quick = Detector(steps=60, channels=8, units=16)
    ascgpu.train_into(
        tmp_path / "run", ascgpu.read(labelled_folder(tmp_path / "a"), folds=1), quick
    )
    week_folder(tmp_path / "week")
    survey, table = (
        ascgpu.load(tmp_path / "run").survey(tmp_path / "week"),
        tmp_path / "week/labels.csv",
    )
    found = {
        (f.name, round(e.start, 3), round(e.end, 3)): e.label
        for f in survey.files
        for e in f.events
    }
    server, given = serve(tmp_path / "week", "--model", tmp_path / "run"), {}
    assert server.view()["left"] == len(found) >= 10
    for label in ["bat", server.view()["rejection"], *[None] * 6]:
        clip = server.view()["clip"]
        stretch = tuple(clip["stretch"])
        assert clip["guess"] == found[stretch]
        sound = server("sound", clip=stretch)
        assert np.ptp(sound["marked"]) * sound["seconds"] == pytest.approx(
            stretch[2] - stretch[1], abs=1e-3
        )
        given[stretch] = label or clip["guess"]
        server("add_classes", names=[given[stretch]])
        server.answer(clip, given[stretch])
    assert {row["picked_by"] for row in read_csv(table)} == {"model"}
    # Nothing but the answers trains: the rest of each file is unheard.
    data = ascgpu.read(table)
    assert {(c.name, c.start, c.end): c.label for c in data.clips} == given
    assert ascgpu.fit(data, quick, folds=1).detects_events and "background" in data.classes
    assert serve(tmp_path / "week", "--model", tmp_path / "run").view()["left"] == len(found) - 8

    # The button adds the recordings that the detector was trained on.
    both = with_earlier_labels(table, tmp_path / "run/labels.csv", "background")
    earlier = ascgpu.read(tmp_path / "a").clips
    calls = [clip for clip in (*data.clips, *earlier) if clip.label != "background"]
    assert sum(clip.label != "background" for clip in both.clips) == len(calls)
    assert ascgpu.fit(both, replace(quick, steps=2), folds=1).held_out


@pytest.mark.real
def test_clap_guesses_from_names_and_searches_by_text(real, clap, serve, tmp_path):
    paths = sorted(real.glob("esc10/*/*.ogg"))[::8]
    classes = {path.name: path.parent.name[6:] for path in paths}
    (tmp_path / "esc").mkdir()
    for path in paths:
        (tmp_path / "esc" / path.name).symlink_to(path)
    server = serve(
        tmp_path / "esc", "--pretrained", "--classes", ",".join(sorted({*classes.values()}))
    )
    assert classes[server.view(text="a cock crows at dawn")["clip"]["name"]] == "Rooster"
    for _ in range(10):
        server.answer(clip := server.view()["clip"], classes[clip["name"]])
    assert server.view()["guesses"]["right"] >= 9
    found = search("a dog barking", paths, 5, pretrained=True)
    assert [classes[paths[place].name] for place in found] == ["Dog bark"] * 5


def test_mistakes_at_the_start_are_explained(folder, tmp_path, monkeypatch):
    command("label", tmp_path / "absent").fails("not a folder")
    command("label", folder, "--labels", tmp_path).fails("is a folder")
    command("label", folder, "--model", tmp_path / "absent").fails("absent")
    (tmp_path / "empty").mkdir()
    command("label", tmp_path / "empty").fails("No audio files")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command("label", folder, "--port", taken.getsockname()[1]).fails("Cannot listen")
    monkeypatch.setitem(sys.modules, "flask", None)
    command("label", folder).fails('pip install ".[label]"')
