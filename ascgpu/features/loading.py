"""The features of a whole corpus, through the cache, within the memory budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import torch
import xxhash
from tqdm import tqdm

from ascgpu.core.errors import BadFile
from ascgpu.core.files import require_space, size_text
from ascgpu.core.frames import Frames
from ascgpu.core.kinds import describe, plugin_files
from ascgpu.data.corpus import Clip
from ascgpu.data.recording import read
from ascgpu.data.silence import without_silence
from ascgpu.data.source import Source
from ascgpu.features.base import Input
from ascgpu.features.extraction import extract
from ascgpu.parallel import each
from ascgpu.runtime import memory
from ascgpu.runtime.console import say
from ascgpu.runtime.store import Entry, Store, code_digest, digest

_CODE = "features", "data/recording.py", "data/silence.py", "data/source.py", "solvers/linear.py"
_SMALL = 1 << 14  # bytes; an entry this small stays in memory between the two passes
_LARGE_JOB = 1e9  # bytes


@dataclass(frozen=True)
class Loaded:
    """The clips that could be read, in their order, and why the others could not."""

    clips: list[Clip]
    inputs: dict[Input, Frames]
    sounds: list[str]  # equal for clips with identical audio
    failures: dict[str, str]


class _Fetcher:
    def __init__(self, inputs: Sequence[Input], source: Source, store: Store, device: torch.device):
        self.inputs, self.source, self.store, self.device = inputs, source, store, device
        libraries = [version(name) for name in ("torch", "torchaudio", "soundfile", "soxr")]
        shared = describe(source), device.type, code_digest(*_CODE, *plugin_files()), libraries
        self.input_keys = [digest(describe(wanted), *shared) for wanted in inputs]

    def key(self, clip: Clip, index: int) -> str:
        return digest(clip.content, clip.start, clip.end, clip.skip, self.input_keys[index])

    def fetch(self, clip: Clip, indices: Sequence[int]) -> list[Entry]:
        """Some inputs of a clip. Whatever the cache lacks is computed from one decoding."""
        entries = {index: self.store.get("features", self.key(clip, index)) for index in indices}
        if missing := [index for index, entry in entries.items() if entry is None]:
            data = read(clip.path, self.source, clip.start, clip.end, clip.skip)
            data, joins = without_silence(data, self.source)
            sound = np.frombuffer(xxhash.xxh3_128_digest(data.data), np.uint8)
            results = extract(
                [self.inputs[i] for i in missing], data, self.source, self.device, joins
            )
            for index, values in zip(missing, results, strict=True):
                entry = entries[index] = {"values": values.numpy(), "sound": sound}
                self.store.put("features", self.key(clip, index), entry)
        return [entry for entry in entries.values() if entry]

    def announce_disk(self, clips: Sequence[Clip]) -> None:
        """Estimate from one clip what the rest will take, and stop now if that cannot fit."""
        new = [c for c in clips if not self.store.path("features", self.key(c, 0)).exists()]
        for clip in sorted(new, key=lambda clip: clip.seconds)[len(new) // 2 :][:5]:
            try:
                entries = self.fetch(clip, range(len(self.inputs)))
            except BadFile:
                continue
            rate = sum(entry["values"].nbytes for entry in entries) / clip.seconds
            cached, held = (int(rate * sum(c.seconds for c in some)) for some in (new, clips))
            spilled = 0 if memory.fits(held, torch.device("cpu")) else memory.LARGE_ARRAYS * held
            if cached + spilled > _LARGE_JOB:
                say(
                    f"Disk needed in {self.store.root}: about {size_text(cached)} for features"
                    + (f", and up to {size_text(spilled)} while training." if spilled else ".")
                )
            require_space(self.store.root, cached + spilled)
            return


def load(
    clips: Sequence[Clip],
    inputs: Sequence[Input],
    source: Source,
    store: Store,
    device: torch.device,
) -> Loaded:
    """Make sure that every entry is cached, which gives the sizes; then gather them."""
    fetcher = _Fetcher(inputs, source, store, device)
    fetcher.announce_disk(clips)
    failures: dict[str, str] = {}

    def prepare(clip: Clip) -> list[Entry] | None:
        try:
            entries = fetcher.fetch(clip, range(len(inputs)))
        except BadFile as error:
            failures[clip.name] = str(error)
            return None
        finally:
            progress.update()
        for entry in entries:
            entry["shape"] = np.array(entry["values"].shape)
            if entry["values"].nbytes > _SMALL:
                del entry["values"]
        return entries

    with tqdm(
        total=len(clips), desc="Features", unit="clip", disable=None, leave=False
    ) as progress:
        found = [(c, e) for c, e in zip(clips, each(prepare, clips), strict=True) if e]

    def gather(index: int) -> Frames:
        shapes = np.array([entries[index]["shape"] for _, entries in found])
        values = memory.allocate((int(shapes[:, 0].sum()), int(shapes[0, 1])), device)
        frames = Frames.packed(values, shapes[:, 0])

        def fill(place: int) -> None:
            clip, entries = found[place]
            entry = (
                entries[index] if "values" in entries[index] else fetcher.fetch(clip, [index])[0]
            )
            frames[place].copy_(torch.from_numpy(entry.pop("values")))

        each(fill, range(len(found)))
        return frames

    return Loaded(
        [clip for clip, _ in found],
        {wanted: gather(index) for index, wanted in enumerate(inputs)} if found else {},
        [entries[0]["sound"].tobytes().hex() for _, entries in found],
        failures,
    )
