"""Finding, identifying and downloading a pretrained model's files. Nothing here imports torch."""

import json
import os
import re
import shlex
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ascgpu.core.errors import UserError
from ascgpu.runtime.console import log
from ascgpu.runtime.store import digest, file_digest

CLAP = "laion/clap-htsat-fused"
CONFIG, TOKENIZER = "config.json", "tokenizer.json"
# The second is where transformers 5 saves a whole processor, such as CLAP's or Whisper's.
_PROCESSORS = "preprocessor_config.json", "processor_config.json"
ARCHITECTURES = "audio-spectrogram-transformer", "clap", "clap_audio_model", "wav2vec2", "whisper"
ELSEWHERE = "ASCGPU_WEIGHTS"  # a variable that lists further folders in which weights may lie
_WEIGHTS = "model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin"  # the best first
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_NEEDS_EXTRA = "Pretrained features need transformers: pip install transformers"


class NotDownloaded(UserError):
    """A name that may well exist on the hub."""


@dataclass(frozen=True)
class Checkpoint:
    name: str  # on the hub, or the absolute path of a folder
    revision: str | None  # the hub's commit
    folder: Path
    processor: str  # the name of its file
    weights: tuple[Path, ...]
    hash: str  # of every file that is read for audio

    def settings(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.folder / file} is damaged. Fetch it again.") from error

    @property
    def processor_settings(self) -> dict[str, Any]:
        settings = self.settings(self.processor)
        return settings.get("feature_extractor", settings)

    @property
    def architecture(self) -> str:
        return str(self.settings(CONFIG).get("model_type"))


def require_extra() -> None:
    if not find_spec("transformers"):
        raise UserError(_NEEDS_EXTRA)


@lru_cache(256)
def _remembered_digest(path: Path, *stamp: int) -> str:
    return file_digest(path)


def _digest(path: Path) -> str:
    """A file is read again only once it has changed."""
    status = path.stat()
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _remembered_digest(path, *stamp)


def _in_folder(folder: Path, name: str, revision: str | None = None) -> Checkpoint | None:
    """None if a file is missing."""
    weights = next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])
    processor = min(_PROCESSORS, key=lambda file: not (folder / file).is_file())
    files = [folder / CONFIG, folder / processor, *weights]
    shards = re.search(r"-of-(\d+)", weights[0].name) if weights else None
    if len(weights) != (int(shards[1]) if shards else 1) or not all(map(Path.is_file, files)):
        return None
    hash = digest([*map(_digest, files)])
    return Checkpoint(name, revision, folder, processor, tuple(weights), hash)


def _in_hub_cache(name: str, revision: str | None) -> Checkpoint | None:
    if not (_HUB_NAME.fullmatch(name) and find_spec("huggingface_hub")):
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, CONFIG, revision=revision)
    except ValueError:  # a name that the hub does not allow
        return None
    if not isinstance(config, str):
        return None
    snapshot = Path(config).parent
    return _in_folder(snapshot, name, snapshot.name)


def _supported(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.architecture not in ARCHITECTURES:
        raise UserError(
            f"{checkpoint.name} has the architecture {checkpoint.architecture}. "
            "Choose an AST, CLAP, Whisper or wav2vec 2.0 model."
        )
    return checkpoint


def _incomplete(model: str) -> UserError:
    return UserError(f"{model} must hold {CONFIG}, {_PROCESSORS[0]} and {_WEIGHTS[0]}.")


def named(model: str, revision: str | None) -> Checkpoint:
    """What a folder holds now, or else what the hub's local cache has under that name."""
    folder = Path(os.path.expanduser(model))  # noqa: PTH111, as pathlib fails on an unknown user
    if folder.is_dir():
        if revision:
            raise UserError(f"revision would be ignored: {model} is a folder.")
        if not (checkpoint := _in_folder(folder, str(folder.absolute()))):
            raise _incomplete(model)
    elif not _HUB_NAME.fullmatch(model):
        raise UserError(f"There is no folder {model}, and it is no name like openai/whisper-tiny.")
    elif not (checkpoint := _in_hub_cache(model, revision)):
        raise NotDownloaded(
            f"{model} is neither a folder nor downloaded. To fetch it from huggingface.co, add "
            "features.download=true, or in Python use Pretrained(...).downloaded()."
            if find_spec("transformers")
            else _NEEDS_EXTRA
        )
    return _supported(checkpoint)


def matching(model: str, revision: str | None, hash: str) -> Checkpoint:
    """The weights with this hash: where they were, or in a folder that `ELSEWHERE` lists."""
    require_extra()
    original = _in_hub_cache(model, revision) if revision else _in_folder(Path(model), model)
    if original and original.hash == hash:
        return _supported(original)
    for folder in filter(None, os.environ.get(ELSEWHERE, "").split(os.pathsep)):
        if (copy := _in_folder(Path(folder), model, revision)) and copy.hash == hash:
            return _supported(copy)
    problem = "differ from those that this model was made with" if original else "are not here"
    advice = f"Set {ELSEWHERE} to a folder with the original files"
    if revision and _HUB_NAME.fullmatch(model):
        command = ["hf", "download", model, f"--revision={revision}"]
        command += ["--force-download"] if original else []
        raise UserError(
            f"The weights of {model} {problem}. {advice}, or run: {shlex.join(command)}"
        )
    raise UserError(f"The weights of {model} {problem}. {advice}, or train again.")


def download(name: str, revision: str | None) -> None:
    """Into the hub's local cache: the settings, and the weights in one format."""
    require_extra()
    from huggingface_hub import snapshot_download

    log.info(f"Downloading {name} from huggingface.co")
    for weights in _WEIGHTS:
        files = [CONFIG, *_PROCESSORS, TOKENIZER, weights]
        try:
            snapshot_download(name, revision=revision, allow_patterns=files)
        except Exception as error:  # the hub's errors and its HTTP client's share no other base
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot download {name} ({cause}). Check the name and the connection."
            ) from error
        if _in_hub_cache(name, revision):
            return
    raise _incomplete(name)
