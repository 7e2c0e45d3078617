import json
import shutil
import socket

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import soxr
import torch

import ascgpu
from ascgpu import UserError
from ascgpu.core.frames import Frames
from ascgpu.core.plain import checksum, describe
from ascgpu.features import Pretrained, checkpoints
from ascgpu.features import pretrained as embedding
from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.fusion import Fusion
from ascgpu.systems.gmm import Gmm
from ascgpu.systems.hierarchy import Hierarchy
from ascgpu.systems.mlp import Mlp
from ascgpu.systems.svm import Svm
from tests.helpers import command, python, tone
from tests.tiny_clap import clap, clap_inputs, saved

transformers = pytest.importorskip("transformers")

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
COMMIT = "a" * 40


def ast():
    shape = {"max_length": 100, "num_mel_bins": 36}
    config = transformers.ASTConfig(**LAYERS, **shape, intermediate_size=16)
    return transformers.ASTForAudioClassification(config), transformers.ASTFeatureExtractor(**shape)


def wav2vec2():
    convolutions = {"conv_dim": [8] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [5, 8, 8]}
    config = transformers.Wav2Vec2Config(**LAYERS, **convolutions, intermediate_size=16)
    return transformers.Wav2Vec2ForCTC(config), transformers.Wav2Vec2FeatureExtractor()


def whisper(seconds=2):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(
        d_model=16, vocab_size=8, max_source_positions=50 * seconds, **halves, **tokens
    )
    processor = transformers.WhisperFeatureExtractor(chunk_length=seconds)
    return transformers.WhisperForConditionalGeneration(config), processor


BUILDERS = {"ast": ast, "clap": clap, "fused_clap": lambda: clap(True)}
BUILDERS |= {"wav2vec2": wav2vec2, "whisper": whisper}


@torch.no_grad()
def reference(model, processor, samples):
    """The frames of one window, padding included, by transformers alone."""
    if model.config.model_type == "clap":
        return model.audio_model(**clap_inputs(processor, samples)).last_hidden_state[0].mean(1).T
    inputs = processor(samples, sampling_rate=processor.sampling_rate, return_tensors="pt")
    match model.config.model_type:
        case "whisper":
            return model.get_encoder()(**inputs).last_hidden_state[0]
        case "wav2vec2":
            return model.base_model(**inputs).last_hidden_state[0]
    return model.base_model(**inputs).last_hidden_state[0, 2:].view(3, -1, 16).mean(0)


def sound(seconds, rate=16000, pitch=440):
    return tone(pitch, seconds=seconds, rate=rate)[:, 0]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name in "socket.connect", "getaddrinfo":
        monkeypatch.setattr(f"{socket.__name__}.{name}", lambda *_: pytest.fail("went online"))
    monkeypatch.delenv(checkpoints.ELSEWHERE, raising=False)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """For each architecture a folder, with the random model and the processor that it holds."""
    return {name: saved(build, tmp_path_factory.mktemp(name)) for name, build in BUILDERS.items()}


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny["whisper"][0], tmp_path / "weights")


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """An empty local cache, and a hub that has the tiny Whisper. Lists the names asked for."""
    cache, asked = tmp_path / "hub", []

    def snapshot_download(name, **_):
        asked.append(name)
        if name != "some/whisper":
            raise RuntimeError("404 Not Found\nand many more lines")
        shutil.copytree(tiny["whisper"][0], cache / "models--some--whisper/snapshots" / COMMIT)
        (cache / "models--some--whisper/refs").mkdir()
        (cache / "models--some--whisper/refs/main").write_text(COMMIT)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return asked


def change_weights(folder, change):
    tensors = safetensors.torch.load_file(path := folder / "model.safetensors")
    path.write_bytes(safetensors.torch.save(change(tensors)))


def doubled(tensors):
    return {name: 2 * tensor for name, tensor in tensors.items()}


def change_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    "name,frames", [("ast", 6), ("clap", 32), ("fused_clap", 32), ("wav2vec2", 29), ("whisper", 30)]
)
def test_equals_the_models_own_processor_without_the_padding(tiny, name, frames):
    folder, model, processor = tiny[name]
    samples = sound(0.6, 22050)
    expected = reference(model, processor, soxr.resample(samples, 22050, processor.sampling_rate))
    assert_close(Pretrained(model=folder)(samples, 22050), expected[:frames])


@pytest.mark.parametrize("name,trim", [*((name, False) for name in BUILDERS), ("whisper", True)])
def test_a_clips_values_do_not_depend_on_its_batch(tiny, name, trim, monkeypatch):
    monkeypatch.setattr(embedding, "_CPU_BATCH", 4)
    feature = Pretrained(model=tiny[name][0], trim=trim)
    clips = [sound(0.5), sound(0.005), sound(2.5), 1e-3 * sound(0.5, pitch=900), 0 * sound(0.7)]
    signals = Frames.of([torch.from_numpy(clip)[:, None] for clip in clips])
    for clip, frames in zip(clips, feature.compute_batch(signals, 16000), strict=True):
        assert len(frames)
        assert_close(frames, feature(clip, 16000))


@pytest.mark.parametrize(
    "name,seconds", [("ast", 1.015), ("clap", 1), ("wav2vec2", 20), ("whisper", 2)]
)
def test_a_long_clip_is_its_windows_end_to_end(tiny, name, seconds):
    folder, model, processor = tiny[name]
    feature, rate = Pretrained(model=folder), processor.sampling_rate
    samples = sound(2 * seconds + 0.001, rate)  # too little more for a third window
    windows = np.split(samples[: round(2 * seconds * rate)], 2)
    expected = torch.cat([reference(model, processor, window) for window in windows])
    assert_close(feature(samples, rate), expected)


def test_trimmed_whisper_is_the_model_with_a_shorter_window(tiny):
    (folder, model, _), (shorter, processor) = tiny["whisper"], whisper(seconds=1)
    positions = "model.encoder.embed_positions.weight"
    shorter.load_state_dict(model.state_dict() | {positions: model.state_dict()[positions][:50]})
    expected = reference(shorter.eval(), processor, sound(0.4))[:20]
    assert_close(Pretrained(model=folder, trim=True)(sound(0.4), 16000), expected)


@pytest.mark.parametrize("name", ["clap", "whisper"])
def test_a_whole_processor_as_transformers_5_saves_it_is_read(tiny, name, tmp_path):
    folder, model, extractor = tiny[name]
    kind = transformers.ClapProcessor if name == "clap" else transformers.WhisperProcessor
    model.save_pretrained(tmp_path)
    tokenizer = (
        transformers.RobertaTokenizer() if name == "clap" else transformers.WhisperTokenizer()
    )
    kind(extractor, tokenizer).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    found, expected = (Pretrained(model=place)(sound(0.6), 16000) for place in (tmp_path, folder))
    assert_close(found, expected)


@pytest.mark.cuda
@pytest.mark.parametrize("name", BUILDERS)
def test_cuda_equals_the_cpu(tiny, name):
    feature, samples = Pretrained(model=tiny[name][0]), torch.from_numpy(sound(2.5, 22050))
    found = feature(samples.cuda(), 22050).cpu()
    torch.testing.assert_close(found, feature(samples, 22050), atol=2e-2, rtol=0)


def test_whisper_tiny_equals_its_own_processor():
    if not (feature := Pretrained(model="openai/whisper-tiny")).hash:
        pytest.skip("needs weights, which no test downloads: hf download openai/whisper-tiny")
    folder = checkpoints.named(feature.model, None).folder
    model = transformers.WhisperModel.from_pretrained(folder)
    processor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    expected = reference(model, processor, sound(1))[:50]
    torch.testing.assert_close(feature(sound(1), 16000), expected, atol=2e-3, rtol=0)


SYSTEMS = {
    "gmm": lambda feature: Gmm(features=feature, components=2),
    "mlp": lambda feature: Mlp(features=feature, epochs=30),
    "fusion": lambda feature: Fusion(branches={"a": Svm(features=feature, inner_folds=2)}),
    "hierarchy": lambda feature: Hierarchy(
        inner=Svm(features=feature), groups={"a": ["low"], "b": ["high"]}
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_other_systems_train_and_predict(tones, tiny, name):
    system = SYSTEMS[name](Pretrained(model=tiny["whisper"][0]))
    classifier = ascgpu.fit(ascgpu.read(tones), system, folds=2)
    assert classifier.predict(tones / "high/0.wav").label == "high"


def test_loading_is_silent_and_leaves_transformers_as_it_was(folder, capfd):
    verbosity = transformers.logging.get_verbosity()
    Pretrained(model=folder)(sound(0.1), 16000)
    assert capfd.readouterr() == ("", "")
    assert transformers.logging.get_verbosity() == verbosity


def test_the_cache_follows_the_weights(tones, folder, monkeypatch):
    calls, embed = [], embedding.embed
    monkeypatch.setattr(embedding, "embed", lambda *given: calls.append(1) or embed(*given))

    def computes():
        calls.clear()
        system = Gmm(features=Pretrained(model=folder), components=1)
        ascgpu.cross_validate(ascgpu.read(tones), system, folds=2)
        return bool(calls)

    assert computes()
    assert not computes()
    change_weights(folder, doubled)
    assert computes()


def test_a_saved_model_needs_the_same_weights(tones, folder, tmp_path, monkeypatch):
    system = Ensemble(use=["percentiles"], pretrained=Pretrained(model=folder))
    classifier, path = ascgpu.fit(ascgpu.read(tones), system, folds=2), tmp_path / "model"
    classifier.save(path)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    assert weights["model.encoder.conv1.bias"].numpy().tobytes() not in path.read_bytes()
    expected = classifier.predict(tones / "low/0.wav")
    copy = shutil.copytree(folder, tmp_path / "copy")
    change_weights(folder, doubled)
    with pytest.raises(UserError, match=r"differ .* ASCGPU_WEIGHTS"):
        ascgpu.load(path)
    shutil.rmtree(folder)
    with pytest.raises(UserError, match=r"are not here.* ASCGPU_WEIGHTS"):
        ascgpu.load(path)
    monkeypatch.setenv("ASCGPU_WEIGHTS", str(copy))
    assert ascgpu.load(path).predict(tones / "low/0.wav") == expected


def test_one_setting_joins_it_and_no_model_file_can_download(train, tones, hub, tmp_path):
    with pytest.raises(UserError, match=r"features\.download=true"):
        Pretrained(model="some/whisper")(sound(0.1), 16000)
    assert not hub
    chosen = "features=pretrained", "features.model=some/whisper", "features.download=true"
    small = "data.folds=2", "system.use=[percentiles]"
    results = train("data=folder", f"data.path={tones}", *small, *chosen)
    assert {"pretrained", "robust"} <= results["parts"].keys()
    stored = results["config"]["system"]["pretrained"]
    assert stored == describe(Pretrained(model="some/whisper", revision=COMMIT))
    assert stored["revision"] == COMMIT

    predict = "predict", train.out, tones / "low/0.wav"
    assert command(*predict).ok().rows[0]["label"] == "low"
    shutil.rmtree(tmp_path / "hub")
    command(*predict).fails(f"hf download some/whisper --revision={COMMIT}")
    with safetensors.safe_open(path := train.out / "model.safetensors", "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load(path.read_bytes())
    text = metadata["ascgpu"].replace(f'"hash": "{stored["hash"]}"', '"download": true')
    metadata |= {"ascgpu": text, "checksum": checksum(text, tensors)}
    safetensors.torch.save_file(tensors, path, metadata)
    command(*predict).fails("no setting 'download'")
    assert hub == ["some/whisper"]


def test_a_failed_download_is_one_line(hub):
    with pytest.raises(UserError, match=r"^Cannot download no/such \(404 Not Found\)"):
        Pretrained(model="no/such").downloaded()


def test_the_ensemble_does_not_drop_the_view_in_silence(tmp_path, folder):
    for label, clip in np.ndindex(2, 5):
        (tmp_path / f"mels/{label}").mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"mels/{label}/{clip}.npy", np.random.default_rng(clip).random((50, 40)))
    data = ascgpu.read(tmp_path / "mels", input="logmel")
    with pytest.raises(UserError, match="needs audio"):
        ascgpu.cross_validate(data, Ensemble(pretrained=Pretrained(model=folder)))


class Intruder:
    def __reduce__(self):
        return pytest.fail, ("a pickle ran",)


def test_other_formats_load_but_no_code_runs(tiny, folder):
    expected = Pretrained(model=folder)(sound(0.1), 16000)
    (folder / "model.safetensors").unlink()
    tiny["whisper"][1].save_pretrained(folder, max_shard_size="40KB")
    shards = [*folder.glob("model-*")]
    assert len(shards) > 1
    assert_close(Pretrained(model=folder)(sound(0.1), 16000), expected)

    for shard in shards:
        shard.unlink()
    torch.save(tiny["whisper"][1].state_dict(), folder / "pytorch_model.bin")
    (folder / "code.py").write_text("raise SystemExit")
    change_config(folder, auto_map={"AutoModel": "code.Model"}, attn_implementation="some/kernel")
    assert_close(Pretrained(model=folder)(sound(0.1), 16000), expected)
    torch.save({"encoder.x": Intruder()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Cannot load"):
        Pretrained(model=folder)(sound(0.1), 16000)


FAULTS = {
    "There is no folder": shutil.rmtree,
    "must hold": lambda folder: (folder / "preprocessor_config.json").unlink(),
    "architecture bert": lambda folder: change_config(folder, model_type="bert"),
    "is damaged": lambda folder: (folder / "config.json").write_text("{"),
    "Cannot load": lambda folder: (folder / "model.safetensors").write_bytes(b"half"),
    "another shape: conv1": lambda folder: change_config(folder, num_mel_bins=9),
    "tensors missing": lambda folder: change_config(folder, encoder_layers=2),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_folder_gets_one_line(folder, words):
    FAULTS[words](folder)
    with pytest.raises(UserError, match=words) as raised:
        Pretrained(model=folder)(sound(0.1), 16000)
    assert "\n" not in str(raised.value)


def test_a_setting_that_would_be_ignored_is_an_error(tiny):
    for setting, words in ({"trim": True}, "for Whisper"), ({"revision": "v2"}, "is a folder"):
        with pytest.raises(UserError, match=words):
            Pretrained(model=tiny["ast"][0], **setting)


def test_a_missing_folder_or_library_is_explained(warm_python):
    program = """
import sys
from tests.helpers import command
def train(*settings):
    return command("train", "features=pretrained", *settings)
train("features.model=/no/such").fails("There is no folder")
sys.modules["transformers"] = None
train("features.model=no/such", "features.download=true").fails("pip install transformers")
"""
    python("-c", program, program=warm_python).ok()
