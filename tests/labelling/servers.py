"""`ascgpu label` as a process of its own, and a client that calls it as the page does."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

from tests.helpers import environment, save, tone

PITCHES = {"low": 300, "mid": 1100, "high": 4000}


def unlabelled_folder(root, clips=6):
    """Synthetic tones. A file's name starts with its class, which nothing but the test knows."""
    for name, pitch in PITCHES.items():
        for number in range(clips):
            save(root / f"{name}-{number}.wav", tone(pitch, number))
    return root


def truth(name):
    return name.rpartition("/")[2].partition("-")[0]


class Refused(Exception):
    pass


class Server:
    def __init__(self, python, cwd, *arguments):
        line = [python, "-m", "ascgpu.label", *map(str, arguments), "--no-browser", "--device=cpu"]
        self.log = cwd / f"server{id(self)}.txt"
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                line, cwd=cwd, env=environment(), stdout=subprocess.PIPE, stderr=errors, text=True
            )
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.log.read_text()
        self.place = urlsplit(self.address)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def request(self, method, path, body=None, **headers):
        """The path is sent as it is written."""
        connection = http.client.HTTPConnection(self.place.hostname, self.place.port)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def __call__(self, action, **arguments):
        response = self.request("POST", self.place.path + action, json.dumps(arguments))
        if response.status == 409:
            raise Refused(json.loads(response.body)["error"])
        assert response.status == 200, self.log.read_text()
        return json.loads(response.body)

    def view(self, **search):
        return self("view", search=search)

    def answer(self, clip, label):
        picked = {"picked_by": clip["picked_by"], "guess": clip["guess"]}
        self("answer", clip=clip["stretch"], label=label, **picked)

    def label(self, count):
        """The next clips, with their true classes."""
        clips = []
        for _ in range(count):
            clips.append(clip := self.view()["clip"])
            self.answer(clip, truth(clip["name"]))
        return clips
