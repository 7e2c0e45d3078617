import unicodedata

import pytest

from ascgpu.core.errors import UserError
from ascgpu.data.readers import table
from ascgpu.data.readers.dcase import read_dcase
from ascgpu.data.readers.folder import read_folder


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


@pytest.fixture
def root(tmp_path):
    write(tmp_path, dict.fromkeys(["a/1.wav", "b/1.WAV", ".DS_Store", "__MACOSX/a/2.txt"], ""))
    return tmp_path


def test_what_is_passed_over_is_named_but_clutter_is_not(root):
    (root / "a/loop").symlink_to(root)
    assert read_folder(root, "audio").notes == ()
    write(root, dict.fromkeys(["a/2.xyz", "c/1.xyz", "c/take"], ""))
    (root / "a/link").symlink_to(root / "b")
    corpus = read_folder(root, "audio")
    assert [clip.name for clip in corpus.clips] == ["a/1.wav", "b/1.WAV"]
    files, links, folders = corpus.notes
    assert files.endswith("(2 .xyz, 1 no extension): a/2.xyz, c/1.xyz, c/take.")
    assert links.endswith(": a/link.")
    assert folders.endswith(": c.")


@pytest.mark.parametrize("name", ["c", "st.james", "a/site"])
def test_a_dangling_link_to_a_folder_is_an_error(root, name):
    (root / name).symlink_to("unmounted")
    with pytest.raises(UserError, match=rf"lead nowhere: {name} \(to unmounted\)"):
        read_folder(root, "audio")


def test_a_dangling_link_to_a_recording_is_left_to_be_reported_as_missing(root):
    (root / "a/2.wav").symlink_to("gone.wav")
    assert read_folder(root, "audio").clips[1].name == "a/2.wav"


@pytest.mark.parametrize("on_disk,listed", [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_in_either_encoding(tmp_path, on_disk, listed):
    stored, name = (unicodedata.normalize(form, "café/año.wav") for form in (on_disk, listed))
    lists = {
        "clips.csv": f"path,label\n{name},x",
        "meta.txt": f"{name}\tx",
        "evaluation_setup/fold1_train.txt": f"{stored}\tx",
        "evaluation_setup/fold1_evaluate.txt": "",
    }
    write(tmp_path, {stored: "", **lists})
    (from_table,) = table.read_table(tmp_path / "clips.csv", None, {}).clips
    (from_lists,) = read_dcase(tmp_path).clips
    assert from_table.path.is_file()
    assert (from_lists.path, from_lists.trains) == (from_table.path, ("1",))


def test_too_many_rows_are_refused_as_such(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MOST_CLIPS", 1000)
    text = "Title\npath,label\n" + "a.wav,x\n\n" * 1000
    write(tmp_path, {"full.csv": text, "over.csv": text + "b.wav,x"})
    assert len(table.read_table(tmp_path / "full.csv", None, {}).clips) == 1000
    with pytest.raises(UserError, match="more than 1,000 rows"):
        table.read_table(tmp_path / "over.csv", None, {})


@pytest.mark.parametrize(
    "scored,mapped",
    [
        ("audio/{n}.wav\tbus\t{first}", None),
        ("audio/{n}.wav\tbus", "audio/{n}.wav\t{first}"),
        ("audio/{n}.wav\tbus", "{first}\taudio/{n}.wav"),
    ],
)
def test_evaluation_clips_get_their_recordings(tmp_path, scored, mapped):
    firsts = "audio/a042_53_83.wav", "audio/b007_0_30.wav", "audio/a042_83_113.wav"
    for name, row in {"evaluate": scored, "map": mapped}.items():
        if row:
            rows = [row.format(n=n, first=first) for n, first in enumerate(firsts)]
            write(tmp_path, {f"evaluation_setup/{name}.txt": "\r\n".join(rows)})
    assert [clip.group for clip in read_dcase(tmp_path).clips] == ["a042", "b007", "a042"]
