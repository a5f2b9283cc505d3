import os
import shutil

import pytest
from local_server import Shouter, listener, serving

api = pytest.importorskip("playwright.sync_api")
expect = api.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@pytest.fixture
def model():
    return Shouter()


@pytest.fixture
def page(tab, model):
    """Nothing that it does reaches another host or raises an error."""
    urls, errors = [], []
    tab.on("request", lambda request: urls.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    with serving(model, Shouter("<i>en-he", ("en", "he"), " שלום"), listener()) as tab.client:
        tab.goto(tab.client.url)
        expect(tab.get_by_label("Model")).to_contain_text("en-de: English to German")
        yield tab
        tab.goto("about:blank")
        assert ([url for url in urls if not url.startswith(tab.client.url)], errors) == ([], [])


def test_the_keyboard_reaches_flags_candidates_and_each_words_source(page):
    page.keyboard.insert_text("It rains. The 😀 has 2 legs.")
    expect(page.locator("#result")).to_have_text("IT RAINS. THE 😀 HAS 2 LEGS.")
    expect(page.locator("#result .flagged")).to_have_text("THE 😀 HAS 2 LEGS.")
    expect(page.locator("#flags")).to_have_text("Its numbers differ from those of the source.")
    for key in ["Tab", "Tab", *["ArrowRight"] * 6]:
        page.keyboard.press(key)
    expect(page.locator("#origin")).to_have_text("“LEGS” comes from “legs”.")
    expect(page.locator("mark")).to_have_text("legs")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#result")).to_have_text("IT RAINS. tHE 😀 HAS 2 LEGS.?")
    expect(page.locator("#flags")).to_have_text("The model is unsure of it.")
    page.get_by_text("RAINS", exact=True).click()
    expect(page.locator("mark")).to_have_text("rains")
    expect(page.locator("#candidates button")).to_have_text(["iT RAINS.?"])


def test_text_stays_text_and_runs_its_own_way_at_a_phones_width(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("Model").select_option("<i>en-he")
    page.locator("#source").fill(text := "<img src=x onerror=alert(1)> " + "w" * 200)
    expect(page.locator("#result")).to_have_text(f"{text.upper()} שלום")
    assert page.locator("img, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("#result")).to_have_css("direction", "rtl")
    expect(page.locator("#source")).to_have_css("direction", "ltr")
    page.locator("#source").fill("مرحبا")
    expect(page.locator("#source")).to_have_css("direction", "rtl")


def test_a_slow_answer_never_replaces_a_newer_one(page, model):
    page.locator("#source").fill("Hold. " + "And so on. " * 40)
    assert model.holding.wait(60)
    page.locator("#source").fill("newer")
    expect(page.locator("#result")).to_have_text("NEWER")
    model.go.set()
    page.client.wait_for_requests(0)
    assert 'route="/translate",status="499"} 1.0' in page.client.get("/metrics").text
    assert page.locator("#result").text_content() == "NEWER"


def test_a_dropped_document_is_downloaded_and_a_bad_one_is_explained(page):
    drop = """() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["# page 1"], "<b>.md"));
        document.querySelector("#source").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the translation of <b>.md").click()
    assert download.value.path().read_text() == "# PAGE 1"
    expect(page.locator("#warnings")).to_contain_text("numbers on line 1")
    page.locator("#file").set_input_files({"name": "a.exe", "mimeType": "application/x-exe", "buffer": b"a"})
    expect(page.locator("#warnings")).to_contain_text("format not supported")


def test_a_recording_goes_to_the_speech_model_and_comes_back_as_subtitles(page):
    recording = {"name": "talk.wav", "mimeType": "audio/wav", "buffer": b"good morning"}
    page.locator("#file").set_input_files(recording)
    expect(page.locator("#result")).to_have_text("good morning")
    expect(page.locator("#warnings")).to_have_text("It may hold words that were not said.")
    page.get_by_label("Format").select_option("srt")
    page.locator("#file").set_input_files(recording)
    expect(page.locator("#result")).to_contain_text("00:00:01,000 --> 00:00:02,000")
    with page.expect_download() as download:
        page.get_by_role("link").click()
    assert (download.value.suggested_filename, download.value.path().read_text().split()[-1]) == ("talk.srt", "morning")


def test_it_asks_for_the_key(tab):
    with serving(Shouter(), key="sesame") as client:
        tab.goto(client.url)
        expect(tab.get_by_role("alert")).to_have_text("This server needs its API key.")
        tab.get_by_label("API key").fill("sesame")
        tab.locator("#source").fill("a")
        expect(tab.locator("#result")).to_have_text("A")
        expect(tab.get_by_role("alert")).to_be_hidden()
