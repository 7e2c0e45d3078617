"""Only ever against a server of our own, on the loopback address."""

import hashlib
import http.server
import io
import threading
import zipfile

import pytest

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


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Call it with what the server sends for the second archive, and what the catalogue expects."""
    served, asked = {"meta": META}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.split(".")[1])
            body = served[asked[-1]]
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(AUDIO) if body == AUDIO[:99] else len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(sent, expected=AUDIO, options=("--yes",)):
        served["audio.1"[:5]] = sent
        facts = {
            n: (len(b), hashlib.md5(b).hexdigest())
            for n, b in (("meta", META), ("audio", expected))
        }
        monkeypatch.setattr(
            download, "catalogue", lambda: {"set": {"development": Part("Set", 1, facts)}}
        )
        mirror = f"http://127.0.0.1:{server.server_port}"
        return command("download", "set", tmp_path / "data", "--mirror", mirror, *options)

    run.asked = asked
    yield run
    server.shutdown()
    server.server_close()


def test_size_and_licence_come_first_and_nothing_without_consent(fetch):
    finished = fetch(AUDIO, options=()).fails("--yes")
    assert "MB" in finished.out
    assert "non-commercial" in finished.out
    assert fetch.asked == []


@pytest.mark.parametrize(
    "sent,cause",
    [
        (b"", "404"),
        (b"<html>Too many requests</html>", "MD5"),
        (AUDIO[:200], "MD5"),
        (AUDIO[:99], "Could not download"),
    ],
    ids=["404", "a page", "half a zip", "a dropped connection"],
)
def test_a_failed_download_is_explained_and_then_carries_on(fetch, tmp_path, sent, cause):
    fetch(sent).fails(cause)
    assert not (tmp_path / "data/Set/audio").exists()
    fetch(AUDIO).ok()
    assert fetch.asked == ["meta", "audio", "audio"]
    assert (tmp_path / "data/Set/meta.txt").read_text() == "list"
    assert (tmp_path / "data/Set/audio/1.wav").read_text() == "sound" * 99


@pytest.mark.parametrize("absolute", [False, True])
def test_an_archive_cannot_write_outside_its_folder(fetch, tmp_path, absolute):
    leaving = archive(
        {"fine.txt": "x", str(tmp_path / "out.txt") if absolute else "../../out.txt": "x"}
    )
    fetch(leaving, leaving).fails("outside")
    assert [path.name for path in tmp_path.rglob("*.txt")] == ["meta.txt"]


def test_the_catalogue_has_every_archive():
    counts = {
        (name, key): len(part.archives)
        for name, own in catalogue().items()
        for key, part in own.items()
    }
    assert sum(counts.values()) == 76
    assert counts["tut2016", "evaluation"] == 5
