"""The page in Chromium. These share one file, so that they share one browser."""

import os
import re
import shutil
import string

import pytest
from local_server import Shouter, listener, serving, until, write_export
from tls_proxy import tls_proxy

from keras_transformer.server.loading import open_models

api = pytest.importorskip("playwright.sync_api")
expect = api.expect
expect.set_options(timeout=30_000)

PHONE = {"width": 360, "height": 640}
LONG = "\n".join(f"Line {letter}." for letter in string.ascii_letters)
SUBTITLES = "1\n00:00:01,000 --> 00:00:02,000\ncafé\n"
PROXY_ERROR = {"content_type": "text/html", "body": "<html><h1>Error</h1></html>"}


class User:
    """What a person does with the page, and sees of it."""

    def __init__(self, page, folder):
        self.page, self.folder, self.origin = page, folder, None
        self.source, self.result = page.locator("#source"), page.locator("#result")
        self.details, self.alert = page.locator("#details"), page.get_by_role("alert")
        self.candidates = page.locator("#candidates button")

    def open(self, url, wait=True):
        self.origin = url
        self.page.goto(url)
        if wait:
            expect(self.page.get_by_label("Model")).to_contain_text("English to")

    def translate(self, text):
        self.source.fill(text)
        expect(self.result).to_have_text(text.upper())

    def word(self, text):
        return self.result.get_by_text(text, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def drop(self, files):
        """As from a file manager. The content None makes a folder."""
        for name, content in files.items():
            if content is None:
                (self.folder / name).mkdir()
            else:
                (self.folder / name).write_bytes(content)
        data = {"items": [], "files": [str(self.folder / name) for name in files], "dragOperationsMask": 1}
        session = self.page.context.new_cdp_session(self.page)
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})

    def job(self, name):
        return self.page.get_by_role("listitem").filter(has=self.page.get_by_role("heading", name=name, exact=True))

    def link(self, name):
        return self.page.get_by_role("link", name=re.compile(f" of {re.escape(name)}$"))

    def download(self, name):
        """The name and the content of a file's result."""
        with self.page.expect_download() as download:
            self.link(name).click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def paste(self, read="innerHTML"):
        """What a box for rich text then holds."""
        self.page.evaluate("document.body.append(box = document.createElement('div')); box.contentEditable = true")
        self.page.evaluate("box.focus()")
        self.page.keyboard.press("ControlOrMeta+V")
        return self.page.evaluate(f"box.remove(), box.{read}")

    def waits_for(self, condition):
        """With the page's clock running fast."""

        def tick():
            self.page.clock.run_for(500)
            return condition()

        until(tick)


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        context = launched.new_context(ignore_https_errors=True)  # the proxy's certificate is self-signed
        context.clock.install()
        yield context


@pytest.fixture
def visitor(browser, tmp_path):
    """A user who has opened nothing yet. Nothing that the page does may reach another address or raise an error."""
    urls, errors = [], []
    with browser.new_page() as page:
        page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        page.on("pageerror", lambda error: errors.append(error))
        yield (user := User(page, tmp_path))
    assert ([url for url in urls if not url.startswith(user.origin)], errors) == ([], [])


@pytest.fixture
def model():
    return Shouter()


@pytest.fixture
def user(visitor, model):
    with serving(model, Shouter("<i>en-fr", ("en", "fr")), listener(), max_text_mb=1) as visitor.client:
        visitor.open(visitor.client.url)
        yield visitor


# Typing


def test_the_keyboard_reaches_flags_candidates_and_each_words_source(user):
    user.page.keyboard.insert_text("It rains. The 😀 has 2 legs.")
    expect(user.result.locator(".flagged")).to_have_text("THE 😀 HAS 2 LEGS.")
    expect(user.details).to_contain_text("Its numbers differ from those of the source.")
    for key in ["Tab", "Tab", *["ArrowRight"] * 6]:
        user.page.keyboard.press(key)
    expect(user.details).to_contain_text("“LEGS” comes from “legs”.")
    expect(user.page.locator("mark")).to_have_text("legs")
    for key in ("Tab", "Tab", "Enter"):
        user.page.keyboard.press(key)
    expect(user.result).to_have_text("IT RAINS. tHE 😀 HAS 2 LEGS.?")
    expect(user.details).to_contain_text("The model is unsure of it.")
    user.page.keyboard.press("Escape")
    expect(user.details).to_be_hidden()
    expect(user.result).to_be_focused()


def test_text_stays_text_and_fits_a_phones_width(user):
    user.page.set_viewport_size({"width": 320, "height": 640})
    user.page.get_by_label("Model").select_option("<i>en-fr")
    user.translate("<img src=x onerror=alert(1)> " + "w" * 200)
    user.drop({(name := f"<i>{'w' * 99}.md"): b"# page 1"})
    assert user.download(name)[1] == b"# PAGE 1"
    expect(user.job(name)).to_contain_text("numbers on line 1")
    assert user.page.locator("img, i").count() == 0
    assert user.page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_slow_answer_never_replaces_a_newer_one(user, model):
    user.source.fill("Hold. " + "And so on. " * 40)
    assert model.holding.wait(60)
    user.translate("newer")
    model.go.set()
    user.client.wait_for_requests(0)
    assert 'route="/translate",status="499"} 1.0' in user.client.get("/metrics").text
    assert user.result.text_content() == "NEWER"


def test_a_chosen_candidate_stays_while_other_sentences_change(user):
    user.translate("It rains. It rains. We stay.")
    user.word("RAINS").nth(1).click()
    user.button("iT RAINS.?").click()
    user.source.fill("It rains. It rains. We stay home.")
    expect(user.result).to_have_text("IT RAINS. iT RAINS.? WE STAY HOME.")
    user.source.fill("Look. It rains. It rains.")
    expect(user.result).to_have_text("LOOK. IT RAINS. iT RAINS.?")


@pytest.mark.parametrize("text", ["It has 2 legs.", "It rains."], ids=["in place", "a new flag moves the buttons"])
def test_a_double_click_chooses_a_candidate(user, text):
    user.translate(text)
    user.button(candidate := f"{text.swapcase()}?").dblclick()
    expect(user.result).to_have_text(candidate)


@pytest.mark.parametrize("has_clipboard_api", [True, False], ids=["localhost", "as over plain HTTP"])
def test_copy_waits_for_the_translation_of_the_new_text(user, model, has_clipboard_api):
    if not has_clipboard_api:
        user.page.evaluate("delete Navigator.prototype.clipboard")
    user.translate("Pay 100 euros.")
    user.source.fill(text := f"Hold 900 euros, {has_clipboard_api}.")
    user.button("Copy").click()
    assert model.holding.wait(60)
    model.go.set()
    expect(user.result).to_have_text(text.upper())
    user.waits_for(lambda: user.button("Copy").is_visible())
    assert user.paste("textContent") == text.upper()


def test_a_copy_in_dark_mode_is_plain_text_and_says_that_it_was_made(user):
    user.page.emulate_media(color_scheme="dark")
    user.translate("It has 2 legs.")
    user.page.clock.pause_at(user.page.evaluate("Date.now()") / 1000 + 60)
    try:
        user.button("Copy").click()
        assert user.paste() == "IT HAS 2 LEGS."
        expect(user.button("Copied")).to_be_visible()
    finally:
        user.page.clock.resume()
    user.word("LEGS").dblclick()
    user.page.keyboard.press("ControlOrMeta+C")
    assert user.paste() == "LEGS"


def test_the_details_are_of_one_sentence_which_is_marked(user):
    user.translate("It has 2 legs. It rains.")
    user.word("RAINS").hover()
    expect(user.details).to_contain_text("“RAINS” comes from “rains”.")
    expect(user.details).not_to_contain_text(re.compile("numbers|LEGS"))
    expect(user.candidates).to_have_text(["IT RAINS.", "iT RAINS.?"])
    expect(user.result.locator(".current-sentence")).to_have_text("IT RAINS.")

    user.word("LEGS").click()
    user.word("RAINS").hover()  # on the way to the candidates
    user.details.hover()
    expect(user.details).to_contain_text(re.compile("“LEGS” comes from “legs”.*numbers differ.*iT HAS", re.DOTALL))
    expect(user.result.locator(".current-sentence")).to_have_text("IT HAS 2 LEGS.")


def test_a_text_runs_in_the_direction_of_the_models_language(user):
    user.translate("مرحبا is how you say hello in Arabic.")
    for part in (user.result, user.source, user.candidates.first):
        expect(part).to_have_css("direction", "ltr")
    assert user.word("مرحبا").bounding_box()["x"] < user.word("IS").bounding_box()["x"]


# Files


def test_each_dropped_file_has_its_own_result_or_error(user, model):
    user.drop({"slow.txt": b"Hold. " + b"So on. " * 400})
    assert model.holding.wait(60)
    user.drop({"a.txt": b"one", "b.json": b"{", "c.md": b"# three", "d.exe": b"four"})
    model.go.set()
    assert user.download("c.md") == ("c.de.md", b"# THREE")
    assert user.download("a.txt") == ("a.de.txt", b"ONE")
    assert user.download("slow.txt")[1].startswith(b"HOLD. SO ON.")
    expect(user.job("b.json")).to_contain_text("JSON")
    expect(user.job("d.exe")).to_contain_text("not supported")
    user.job("a.txt").get_by_role("button", name="Remove").dblclick()
    expect(user.page.get_by_role("listitem")).to_have_count(4)


def test_stop_ends_the_servers_work_on_a_file(user, model):
    user.page.locator("#file").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"hold"})
    assert model.holding.wait(60)
    user.button("Stop").click()
    user.client.wait_for_requests(0)
    expect(user.page.get_by_role("listitem")).to_have_count(0)


def test_a_transcript_follows_the_format_that_is_chosen_after_it(user):
    user.drop({"talk.wav": b"good morning"})
    assert user.download("talk.wav") == ("talk.txt", b"good morning")
    user.sees("It may hold words that were not said.")
    user.page.get_by_label("Format").select_option("srt")
    name, content = user.download("talk.wav")
    assert (name, content.endswith(b"2\n00:00:01,000 --> 00:00:02,000\nmorning\n\n")) == ("talk.srt", True)
    user.job("talk.wav").get_by_role("button", name="Copy").click()
    assert user.paste().count("--&gt;") == 2


def test_a_transcript_stays_under_its_own_files_name_and_the_typed_text_stays_too(user):
    user.translate("It rains.")
    user.drop({"talk.wav": b"good morning"})
    user.sees("good morning")
    user.drop({"damaged.wav": b""})
    user.sees("damaged.wav is empty.")
    expect(user.result).to_have_text("IT RAINS.")
    expect(user.job("talk.wav")).to_contain_text("good morning")
    expect(user.job("damaged.wav")).not_to_contain_text(re.compile("morning|Download"), use_inner_text=True)


def test_a_link_outlives_a_restart_of_the_server(visitor):
    with serving(Shouter()) as client:
        visitor.open(client.url)
        visitor.drop({"a.txt": b"one"})
        expect(visitor.link("a.txt")).to_be_visible()
    with serving(Shouter(), port=client.port):
        assert visitor.download("a.txt") == ("a.de.txt", b"ONE")


def test_silence_is_said_to_hold_no_speech(user):
    user.drop({"silence.wav": b"- - -"})
    user.sees("No speech was found")
    expect(user.link("silence.wav")).to_be_hidden()


def test_the_encoding_of_a_file_that_is_not_utf8_can_be_chosen_and_corrected(user):
    user.drop({"film.srt": SUBTITLES.encode("latin-1")})
    user.page.get_by_label("Encoding").select_option("windows-1251")
    expect(user.link("film.srt")).to_be_visible()
    user.page.get_by_label("Encoding").select_option(label="Western (Latin-1, Windows-1252)")
    assert user.download("film.srt")[1] == SUBTITLES.upper().encode("latin-1")


@pytest.mark.parametrize(
    ("name", "size", "cause"), [("notes.txt", None, "is a folder"), ("book.txt", 2**21, "at most 1 MiB")]
)
def test_a_folder_or_a_file_past_the_limit_is_refused_at_once_by_its_name(user, model, name, size, cause):
    user.drop({"a.txt": b"hold a", "b.txt": b"hold b"})
    assert model.holding.wait(60)
    user.drop({name: None if size is None else b"a" * size})
    user.sees(cause)
    expect(user.job(name)).to_contain_text(cause)


# Outages and access


@pytest.mark.parametrize("size", [{"width": 1000, "height": 600}, PHONE], ids=["laptop", "phone"])
def test_errors_and_links_are_on_screen_at_the_end_of_a_long_text(user, size):
    user.page.set_viewport_size(size)
    user.translate(LONG)
    user.word("Z").last.click()
    user.drop({"a.txt": b"one"})
    expect(user.link("a.txt")).to_be_in_viewport(ratio=1)
    user.source.focus()
    user.page.keyboard.press("ControlOrMeta+End")
    user.page.keyboard.insert_text(" It is endless.")
    expect(user.alert).to_contain_text("too long")
    expect(user.alert).to_be_in_viewport(ratio=1)


def test_work_goes_on_by_itself_after_an_outage_and_its_message_goes(visitor):
    with serving(Shouter()) as client:
        visitor.open(client.url)
    visitor.source.fill("It rains.")
    visitor.drop({"a.txt": b"one"})
    expect(visitor.alert).to_contain_text("The server does not answer")
    with serving(Shouter(), port=client.port):
        visitor.waits_for(visitor.alert.is_hidden)
        expect(visitor.result).to_have_text("IT RAINS.")
        assert visitor.download("a.txt")[1] == b"ONE"


@pytest.mark.parametrize("status", [404, 502])
def test_the_models_are_asked_for_again(visitor, status):
    visitor.page.route("**/models", lambda route: route.fulfill(status=status, **PROXY_ERROR), times=1)
    with serving(Shouter()) as client:
        visitor.open(client.url, wait=False)
        visitor.source.fill("a")
        visitor.waits_for(lambda: visitor.result.text_content() == "A")
        expect(visitor.alert).to_be_hidden()


def test_an_alignment_that_failed_is_asked_for_again(user):
    user.page.route("**/align", lambda route: route.fulfill(status=500, json={"error": "It failed."}), times=1)
    user.translate("It rains.")
    with user.page.expect_response("**/align"):
        user.word("IT").hover()

    def is_aligned():
        user.word("IT").hover()
        user.word("RAINS").hover()
        return "rains" in user.details.inner_text()

    user.waits_for(is_aligned)


@pytest.mark.parametrize(("status", "words"), [(413, "too large"), (504, "takes too long")])
def test_a_proxys_error_is_explained_and_can_be_tried_again(user, status, words):
    user.page.route("**/translate", lambda route: route.fulfill(status=status, **PROXY_ERROR))
    user.source.fill("a")
    expect(user.alert).to_contain_text(f"HTTP {status}")
    user.waits_for(user.button("Try again").is_visible)
    expect(user.alert).to_contain_text(words)
    user.page.unroute("**/translate")
    user.button("Try again").click()
    expect(user.result).to_have_text("A")
    expect(user.alert).to_be_hidden()


def test_a_file_and_a_text_wait_for_the_key(visitor):
    with serving(Shouter(), key="sesame") as client:
        visitor.open(client.url, wait=False)
        expect(visitor.alert).to_have_text("This server needs its API key.")
        visitor.source.fill("a")
        visitor.drop({"a.txt": b"one"})
        visitor.page.get_by_label("API key").fill("wrong")
        visitor.page.keyboard.press("Enter")
        expect(visitor.alert).to_have_text("That is not this server's API key.")
        visitor.page.get_by_label("API key").fill("sesame")
        visitor.button("Use key").click()
        assert visitor.download("a.txt")[1] == b"ONE"
        expect(visitor.result).to_have_text("A")
        expect(visitor.alert).to_be_hidden()


def test_a_files_name_never_asks_for_the_key(user):
    with user.page.expect_response("**/translate_file"):
        user.drop({"API key tutorial.json": b"{"})
    user.sees(re.compile(r"API key tutorial\.json.* JSON"))
    expect(user.page.get_by_label("API key", exact=True)).to_be_hidden()


def test_on_a_phone_the_details_open_by_a_tap_and_close_again(user):
    user.page.set_viewport_size(PHONE)
    user.translate("It rains.")
    expect(user.details).to_be_hidden()
    user.word("RAINS").click()
    expect(user.button("iT RAINS.?")).to_be_in_viewport()
    user.button("Close").click()
    expect(user.details).to_be_hidden()


# Other set-ups


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_behind_a_tls_proxy_the_page_lives_through_a_restart_of_the_server(visitor, tmp_path):
    with serving(Shouter()) as client:
        pass  # which finds a free port
    with tls_proxy(client.port, tmp_path) as url:
        with serving(Shouter(), listener(), port=client.port):
            visitor.open(url)
            visitor.translate("It rains.")
            visitor.drop({"before.txt": b"one"})
            assert visitor.download("before.txt")[1] == b"ONE"
        visitor.source.fill("It snows.")
        visitor.drop({"during.wav": b"two"})
        expect(visitor.alert).to_contain_text("The server does not answer (HTTP 502)")
        assert visitor.download("before.txt")[1] == b"ONE"
        with serving(Shouter(), listener(), port=client.port, key="sesame"):
            visitor.waits_for(visitor.button("Use key").is_visible)
            visitor.page.get_by_label("API key").fill("sesame")
            visitor.button("Use key").click()
            expect(visitor.result).to_have_text("IT SNOWS.")
            assert visitor.download("during.wav") == ("during.txt", b"two")
            expect(visitor.alert).to_be_hidden()


def test_a_saved_model_translates_on_the_page_and_says_what_it_cannot_do(visitor, tmp_path):
    write_export(tmp_path / "en-de/1")
    with serving(*open_models([tmp_path / "en-de"])) as client:
        visitor.open(client.url)
        visitor.translate("It rains.\n\nWe stay.")
        visitor.word("RAINS").click()
        expect(visitor.candidates).to_have_count(0)
        visitor.drop({"a.md": b"# one", "talk.wav": b"two"})
        expect(visitor.job("a.md")).to_contain_text("--protect")
        expect(visitor.job("talk.wav")).to_contain_text("no speech model")
        assert "/align" not in client.get("/metrics").text


def test_a_model_that_writes_right_to_left_is_shown_and_walked_that_way(visitor):
    letters = str.maketrans(string.ascii_lowercase, "".join(map(chr, range(ord("א"), ord("ת")))))
    with serving(Shouter("en-he", ("en", "he"), write=lambda text: text.translate(letters))) as client:
        visitor.open(client.url)
        visitor.source.fill("IBM sells chips.")
        words = [visitor.word(each.translate(letters)) for each in ("IBM", "sells", "chips")]
        lefts = [word.bounding_box()["x"] for word in words]
        assert lefts == sorted(lefts, reverse=True)
        expect(visitor.source).to_have_css("direction", "ltr")
        expect(visitor.candidates.first).to_have_css("direction", "rtl")
        words[1].click()
        visitor.page.keyboard.press("ArrowLeft")
        expect(visitor.page.locator("mark")).to_have_text("chips")
