"""Fetching and unpacking the public sets' archives, one at a time."""

import shutil
import tomllib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.runtime.console import say

ZENODO = "https://zenodo.org/records"
LICENCE = "Tampere University's, for non-commercial research only."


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
    import pooch

    pooch.get_logger().setLevel("WARNING")
    work = folder / ".downloads"
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        for leftover in work.glob("tmp*"):  # pooch's, from a killed download
            leftover.unlink()
        if not (folder / part.title).exists():
            for marker in work.glob(f"{part.title}.*.done"):
                marker.unlink()
        names = {f"{part.title}.{ending}.zip": facts for ending, facts in part.archives.items()}
        todo = {
            name: facts for name, facts in names.items() if not (work / f"{name}.done").exists()
        }
        sizes = [size for size, _ in todo.values()]
        files.require_space(folder, sum(sizes) + max(sizes, default=0))
        for name, (_, md5) in todo.items():
            say(name)
            url, again = (
                f"{mirror}/{part.record}/files/{name}",
                "The same command carries on from here.",
            )
            try:
                pooch.retrieve(url, f"md5:{md5}", name, work, progressbar=True)
            except OSError as error:
                if error.errno:  # the disk's, not the network's
                    raise
                raise UserError(f"Could not download {url}: {error}. {again}") from error
            except ValueError as error:
                raise UserError(
                    f"{url} sent something else than the archive: its MD5 is wrong. {again}"
                ) from error
            _unpack(work / name, folder / part.title)
            files.write(work / f"{name}.done", md5)
            (work / name).unlink()
