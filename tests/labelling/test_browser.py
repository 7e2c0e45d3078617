"""The page, in a real Chromium, on synthetic tones."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import ascgpu
from tests.helpers import read_csv, save, tone
from tests.labelling.servers import PITCHES, truth

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_tab(browser):
    """A page may not fail, break its content policy, or ask for anything but its own server."""
    context, faults = browser.new_context(), []

    def opened(server):
        page, own = context.new_page(), (server.address, "data:")
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        page.goto(server.address)
        settle(page)
        return page

    yield opened
    context.close()
    assert not faults


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def add_class(page, name):
    page.keyboard.press("+")
    page.keyboard.type(name)
    press(page, "Enter")


def shown(page):
    return page.inner_text("#name")


def label(page, count):
    for _ in range(count):
        press(page, str(1 + [*PITCHES].index(truth(shown(page)))))


def test_from_an_unlabelled_folder_through_a_killed_server_to_a_model(
    folder, serve, open_tab, tmp_path
):
    page = open_tab(server := serve(folder))
    for name in PITCHES:
        add_class(page, name)
    page.wait_for_function("() => audio.duration > 0.45 && spectrogram.naturalWidth > 0")
    label(page, 5)
    skipped = shown(page)
    press(page, "ArrowRight")
    mistaken = shown(page)
    press(page, "2" if truth(mistaken) == "low" else "1", "Backspace")
    assert shown(page) == mistaken
    label(page, 1)

    server.kill()
    with pytest.raises(ConnectionError):
        while True:  # the kill takes a moment to arrive
            server.view()
    unsaved = shown(page)
    label(page, 1)
    expect(page.locator("#error")).to_contain_text("not saved")
    assert shown(page) == unsaved

    page = open_tab(serve(folder))
    assert page.inner_text("#progress") == "6 labelled · 1 skipped · 11 left"
    assert shown(page) == unsaved
    press(page, ".")
    assert truth(shown(page)) == truth(unsaved) and shown(page) != unsaved
    press(page, "Enter", "Escape", *["Enter"] * 5)
    assert re.match(r"The guess was right before (9|10) of 11", page.inner_text("#guesses"))
    rows = read_csv(folder / "labels.csv")
    assert [row["label"] for row in rows] == [truth(row["path"]) for row in rows]
    assert [row["picked_by"] for row in rows] == ["suggestion"] * 6 + ["search"] + [
        "suggestion"
    ] * 5
    assert skipped not in [row["path"] for row in rows]

    page.click("#train")
    run = page.locator("#run code, #run .alert").inner_text()
    classifier = ascgpu.load(run)
    for name, pitch in PITCHES.items():
        assert classifier.predict(tone(pitch, 99), 16000).label == name


def test_names_stay_text_and_fifty_classes_fit_a_phone(tmp_path, serve, open_tab):
    markup = "<img src=x onerror=alert(1)>"
    for name, rate in (f"{markup}.aiff", 16000), ("=bat.flac", 384000), ("long" * 50 + ".au", 8000):
        save(tmp_path / "odd" / name, tone(900, rate=rate), rate)
    names = ["<b>", "=1+1", "x" * 100, *(f"class {number}" for number in range(47))]
    page = open_tab(serve(tmp_path / "odd", "--classes", ",".join(names)))
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator(".class bdi").all_inner_texts() == names
    files = []
    for key in "1", "2", "Shift+N":
        page.wait_for_function("() => audio.duration > 0.45")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.locator("b, img").count() == 1
        files.append(shown(page))
        assert page.is_visible("#slow") == (files[-1] == "=bat.flac")
        if page.is_visible("#slow"):
            page.check("#slowed")
            page.wait_for_function("() => audio.duration > 4.9")
            settle(page)
        press(page, key)
    expect(page.locator("#finished")).to_be_visible()

    page.once("dialog", lambda dialog: dialog.accept("@new"))
    page.get_by_label("Rename <b>").click()
    expect(page.locator(".class bdi").first).to_have_text("@new")
    table = tmp_path / "odd/labels.csv"
    assert {clip.name: clip.label for clip in ascgpu.read(table).clips} == dict(
        zip(files, ["@new", "=1+1", names[-1]], strict=True)
    )
    assert not [cell for row in read_csv(table) for cell in row.values() if cell[0] in "=@"]


def test_two_tabs_and_a_spreadsheet_that_saves_an_older_copy(folder, serve, open_tab):
    server, table = serve(folder, "--classes", ",".join(PITCHES)), folder / "labels.csv"
    one, other = open_tab(server), open_tab(server)
    press(one, "1")
    press(other, "2")  # on the same clip
    assert [row["label"] for row in read_csv(table)] == ["mid"]
    expect(other.locator("#undo")).to_contain_text("replaced “low”")
    press(other, "Backspace")
    assert [row["label"] for row in read_csv(table)] == ["low"]

    older = table.read_text()
    label(one, 3)
    table.write_text(older)
    label(one, 1)
    expect(one.locator("#lost")).to_contain_text("3 answers")
    one.click("#restore")
    expect(one.locator("#lost")).to_be_hidden()
    assert len(read_csv(table)) == 5
