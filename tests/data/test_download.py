"""Only ever against a server of our own, on the loopback address."""

import hashlib
import http.server
import io
import threading
import time
import zipfile

import pytest

import ascgpu
from ascgpu import download
from ascgpu.data.archives import Part, catalogue
from tests.helpers import command


def archive(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name, text in members.items():
            file.writestr(name, text)
    return content.getvalue()


META, AUDIO = archive({"Set/meta.txt": "list"}), archive({"audio/1.wav": "sound" * 99})


def whole(body, **headers):
    """An answer that ignores any range."""
    return lambda offset: (200, {"Content-Length": len(body)} | headers, body)


def ranged(body, most=None):
    """An answer that honours a range, and whose connection drops after `most` bytes."""

    def answer(offset):
        if offset >= len(body):
            return 416, {"Content-Length": 0}, b""
        headers = {"Content-Length": len(body) - offset}
        if offset:
            headers["Content-Range"] = f"bytes {offset}-{len(body) - 1}/{len(body)}"
        return 206 if offset else 200, headers, body[offset:][:most]

    return answer


def refusal(status, **headers):
    return lambda offset: (status, {"Content-Length": 0} | headers, b"")


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Call it with the server's answers for the second archive, of which the last is repeated."""
    answers = {"meta": [whole(META)]}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.split(".")[1]
            offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=")[:-1])
            run.asked.append(name)
            run.agents.add(self.headers["User-Agent"])
            if name == "audio":
                run.offsets.append(offset)
            answer = answers[name].pop(0) if len(answers[name]) > 1 else answers[name][0]
            if answer is None:  # hang up without a word
                return
            status, headers, body = answer(offset)
            self.send_response(status)
            for header, value in headers.items():
                self.send_header(header, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def run(*audio_answers, expected=AUDIO, options=("--yes",)):
        answers["audio"] = list(audio_answers)
        facts = {
            name: (len(body), hashlib.md5(body).hexdigest())
            for name, body in (("meta", META), ("audio", expected))
        }
        monkeypatch.setattr(
            download, "catalogue", lambda: {"set": {"development": Part("Set", 1, facts)}}
        )
        mirror = f"http://127.0.0.1:{server.server_port}"
        finished = command("download", "set", tmp_path / "data", "--mirror", mirror, *options)
        sound = tmp_path / "data/Set/audio/1.wav"
        run.is_unpacked = sound.exists() and sound.read_text() == "sound" * 99
        return finished

    run.asked, run.offsets, run.agents, run.waits = [], [], set(), []
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", run.waits.append)
    yield run
    server.shutdown()
    server.server_close()


def test_size_and_licence_come_first_and_nothing_without_consent(fetch):
    finished = fetch(whole(AUDIO), options=()).fails("--yes")
    assert "MB" in finished.out
    assert "non-commercial" in finished.out
    assert fetch.asked == []


PAGE = whole(b"<html>Too many requests</html>", **{"Content-Type": "text/html"})
FAILURES = {
    "404": (refusal(404), "404"),
    "always busy": (refusal(429), "429"),
    "no answer": (None, "Could not download"),
    "a page": (PAGE, "web page"),
    "half a zip": (whole(AUDIO[:200]), "MD5"),
    "no progress": (ranged(AUDIO, 0), "Could not download"),
}


@pytest.mark.parametrize("answer,cause", FAILURES.values(), ids=FAILURES)
def test_a_failed_download_is_explained_and_then_carries_on(fetch, tmp_path, answer, cause):
    fetch(answer).fails(cause)
    assert not (tmp_path / "data/Set/audio").exists()
    assert len(fetch.offsets) <= 7
    fetch(whole(AUDIO)).ok()
    assert fetch.asked.count("meta") == 1
    assert (tmp_path / "data/Set/meta.txt").read_text() == "list"
    assert fetch.is_unpacked


def test_a_busy_server_is_given_the_time_that_it_asks_for(fetch):
    busy = refusal(429, **{"Retry-After": 37})
    assert (
        "37 s" in fetch(busy, refusal(503, **{"Retry-After": "soon"}), None, whole(AUDIO)).ok().err
    )
    assert fetch.waits == [37, 2, 4]
    assert fetch.agents == {f"ascgpu/{ascgpu.__version__}"}
    assert fetch.is_unpacked


def test_dropped_connections_are_resumed_for_as_long_as_they_bring_something(fetch):
    fetch(ranged(AUDIO, 50)).ok()
    assert fetch.offsets == list(range(0, len(AUDIO), 50))
    assert fetch.is_unpacked


def test_an_answer_without_a_length_that_ends_early_is_resumed(fetch):
    fetch(lambda offset: (200, {}, AUDIO[:99]), ranged(AUDIO)).ok()
    assert fetch.offsets == [0, 99]


@pytest.mark.parametrize("failure", [refusal(500), PAGE], ids=["500", "a page"])
@pytest.mark.parametrize("server", [ranged, whole])
def test_a_later_run_asks_only_for_the_rest(fetch, failure, server):
    fetch(ranged(AUDIO, 99), failure).fails("carries on")
    fetch.offsets.clear()
    fetch(server(AUDIO)).ok()
    assert fetch.offsets == [99]
    assert fetch.is_unpacked


@pytest.mark.parametrize(
    "left,offsets",
    [(AUDIO, []), (b"x" * 99, [99, 0]), (b"x" * 999, [999, 0])],
    ids=["whole", "wrong", "too long"],
)
def test_what_an_earlier_run_left_is_used_only_if_it_is_right(fetch, tmp_path, left, offsets):
    (tmp_path / "data/.downloads").mkdir(parents=True)
    (tmp_path / "data/.downloads/Set.audio.zip").write_bytes(left)
    fetch(ranged(AUDIO)).ok()
    assert fetch.offsets == offsets
    assert fetch.is_unpacked


@pytest.mark.parametrize("absolute", [False, True])
def test_an_archive_cannot_write_outside_its_folder(fetch, tmp_path, absolute):
    leaving = archive(
        {"fine.txt": "x", str(tmp_path / "out.txt") if absolute else "../../out.txt": "x"}
    )
    fetch(whole(leaving), expected=leaving).fails("outside")
    assert [path.name for path in tmp_path.rglob("*.txt")] == ["meta.txt"]


def test_the_catalogue_has_every_archive():
    counts = {
        (name, key): len(part.archives)
        for name, parts in catalogue().items()
        for key, part in parts.items()
    }
    assert sum(counts.values()) == 76
    assert counts["tut2016", "evaluation"] == 5
