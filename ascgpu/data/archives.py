"""Fetching and unpacking the public sets' archives, one at a time."""

import hashlib
import shutil
import time
import tomllib
import zipfile
import zlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, InvalidHeader

from ascgpu.core import __version__, files
from ascgpu.core.errors import UserError
from ascgpu.runtime.console import say

ZENODO = "https://zenodo.org/records"
LICENCE = "Tampere University's, for non-commercial research only."

# Zenodo has refused the default agent of `requests`. Byte ranges need the file uncompressed.
_HEADERS = {"User-Agent": f"ascgpu/{__version__}", "Accept-Encoding": "identity"}
_RETRIES = 6  # in a row, without any progress
_BACKOFF_SECONDS = 1
_TIMEOUT_SECONDS = 60
_PIECE_BYTES = 1 << 20
_ADVICE = "The same command carries on from here."


@dataclass(frozen=True)
class Part:
    title: str  # the archives' common name, and the folder that they unpack to
    record: int
    archives: dict[str, tuple[int, str]]  # the end of each name: bytes and MD5

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.archives.values())


def catalogue() -> dict[str, dict[str, Part]]:
    sets = tomllib.loads(Path(__file__).with_name("archives.toml").read_text(encoding="utf-8"))
    return {
        name: {key: Part(**part) for key, part in parts.items()} for name, parts in sets.items()
    }


class _AnnouncedRetry(Retry):
    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        """A server may ask for minutes, which would look like a hang."""
        try:
            seconds = None if response is None else self.get_retry_after(response)
        except InvalidHeader:
            seconds = response = None  # wait as if it had named no time
        if seconds:
            say(f"The server is busy. Waiting {seconds:.0f} s, as it asks.")
        super().sleep(response)


class _Dropped(Exception):
    """The answer began, but did not end."""


def _session() -> requests.Session:
    """It repeats a request until an answer begins, and waits as long as `Retry-After` says."""
    retry = _AnnouncedRetry(
        total=_RETRIES,
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=(408, 429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers.update(_HEADERS)
    for scheme in "http://", "https://":
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _bytes_on_disk(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _has_md5(path: Path, md5: str) -> bool:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() == md5


def _request_rest(session: requests.Session, url: str, path: Path, size: int) -> None:
    """One request for the bytes that `path` lacks."""
    offset = _bytes_on_disk(path)
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # there is no more, and the MD5 will tell whether that is right
        response.raise_for_status()
        is_range = response.status_code == HTTPStatus.PARTIAL_CONTENT
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise UserError(f"{url} sent a web page in place of the archive. {_ADVICE}")
        if not is_range:
            offset = 0  # the server ignores ranges
        with (
            path.open("ab" if offset else "wb") as file,
            tqdm(total=size, initial=offset, unit="B", unit_scale=True, disable=None) as progress,
        ):
            try:
                # `iter_content` would lose the bytes of a piece that breaks off.
                while piece := response.raw.read1(_PIECE_BYTES, decode_content=True):
                    progress.update(file.write(piece))
            except HTTPError as error:
                raise _Dropped(error) from error
        # A server may send a shorter range than was asked for, or end by hanging up.
        is_open_ended = is_range or "Content-Length" not in response.headers
        if is_open_ended and _bytes_on_disk(path) < size:
            raise _Dropped("the answer ended early")


def _complete(url: str, path: Path, size: int) -> bool:
    """Request until the file has ended. Returns whether it may consist of several answers."""
    furthest, stalls = _bytes_on_disk(path), 0
    with _session() as session:
        while True:
            is_resumed = _bytes_on_disk(path) > 0
            try:
                _request_rest(session, url, path, size)
                return is_resumed
            except _Dropped:
                stalls = 0 if _bytes_on_disk(path) > furthest else stalls + 1
                furthest = max(furthest, _bytes_on_disk(path))
                if stalls > _RETRIES:
                    raise
                time.sleep(_BACKOFF_SECONDS * (2**stalls - 1))


def _download(url: str, path: Path, size: int, md5: str) -> None:
    """Make `path` the file with that MD5, carrying on from whatever part of it is there."""
    if _bytes_on_disk(path) >= size and _has_md5(path, md5):
        return
    # Where the result was resumed, its earlier bytes may be at fault: start afresh, once.
    for _ in range(2):
        try:
            is_resumed = _complete(url, path, size)
        except (requests.RequestException, _Dropped) as error:
            raise UserError(f"Could not download {url}: {error}. {_ADVICE}") from error
        if _has_md5(path, md5):
            return
        path.unlink()
        if not is_resumed:
            break
    raise UserError(f"{url} sent something else than the archive: its MD5 is wrong. {_ADVICE}")


def _unpack(path: Path, target: Path) -> None:
    """Into `target`, whether or not the archive has that folder at its top."""
    try:
        with zipfile.ZipFile(path) as archive:
            places = {}
            for member in archive.infolist():
                place = (target / member.filename.removeprefix(f"{target.name}/")).resolve()
                if not place.is_relative_to(target.resolve()):
                    raise UserError(f"{path.name} would write {member.filename} outside {target}.")
                if not member.is_dir():
                    places[place] = member
            files.require_space(target, sum(member.file_size for member in places.values()))
            for place, member in places.items():
                with (
                    archive.open(member) as inside,
                    files.atomic(place) as partial,
                    partial.open("wb") as file,
                ):
                    shutil.copyfileobj(inside, file)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path.name} is not a whole zip archive: {error}.") from error


def fetch(part: Part, folder: Path, mirror: str = ZENODO) -> None:
    """Archives that an earlier call finished are skipped. Each is deleted once it is unpacked."""
    work = folder / ".downloads"
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        if not (folder / part.title).exists():
            for marker in work.glob(f"{part.title}.*.done"):
                marker.unlink()
        names = {f"{part.title}.{ending}.zip": facts for ending, facts in part.archives.items()}
        todo = {
            name: facts for name, facts in names.items() if not (work / f"{name}.done").exists()
        }
        sizes = [size for size, _ in todo.values()]
        downloaded = sum(_bytes_on_disk(work / name) for name in todo)
        files.require_space(folder, sum(sizes) + max(sizes, default=0) - downloaded)
        for name, (size, md5) in todo.items():
            say(name)
            _download(f"{mirror}/{part.record}/files/{name}", work / name, size, md5)
            _unpack(work / name, folder / part.title)
            files.write(work / f"{name}.done", md5)
            (work / name).unlink()
