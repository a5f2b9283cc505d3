"""Translating a whole file, so that only its text changes."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from keras_transformer.documents import html_pages, po, xml_units
from keras_transformer.documents.job import Job, has_letters
from keras_transformer.documents.json_strings import translate_json
from keras_transformer.documents.markdown import translate_markdown
from keras_transformer.documents.plain_text import translate_plain_text
from keras_transformer.documents.po import translate_po
from keras_transformer.documents.saved_text import SavedText
from keras_transformer.documents.subtitles import translate_srt, translate_vtt
from keras_transformer.documents.xliff import translate_xliff
from keras_transformer.errors import InputError, TextError, listed
from keras_transformer.files import local_path, write_bytes
from keras_transformer.languages import language_of
from keras_transformer.notes import told
from keras_transformer.progress import counting_lines

logger = logging.getLogger(__name__)

CHUNK = 128  # texts for each move of the progress bar
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # XML forbids them, and CR ends a line


class Translated(NamedTuple):
    text: str
    flags: tuple[str, ...] = ()  # the checks that object to it


class Format(NamedTuple):
    endings: tuple[str, ...]
    rewrite: Callable[[str, Job], str]
    declaration: re.Pattern[str] | None = None  # of its encoding


FORMATS = (
    Format((".txt", ".text"), translate_plain_text),
    Format((".md", ".markdown"), translate_markdown),
    Format((".html", ".htm", ".xhtml"), html_pages.translate_html, html_pages.DECLARATION),
    Format((".srt",), translate_srt),
    Format((".vtt",), translate_vtt),
    Format((".po", ".pot"), translate_po, po.DECLARATION),
    Format((".xliff", ".xlf"), translate_xliff, xml_units.DECLARATION),
    Format((".json",), translate_json),
)


def translate_file(
    translate: Callable[[list[str]], list[Translated]],
    source: Path,
    destination: Path,
    *,
    target_language: str | None,
    own_language: str | None = None,
    tag: str | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """Rewrites the file twice: to learn its texts, which finds any fault early, and then with their translations."""
    form, target_language = check_paths(source, destination), target_language or own_language
    language = language_of(target_language, surely=True) if target_language else None
    if target_language and not language:
        logger.warning(f"{target_language!r} is not a language code such as de or pt-BR, so the file will not name it.")
    saved = SavedText(source, form.declaration, encoding)
    known: dict[str, str] = {}

    def look_up(text: str) -> str:
        if not has_letters(bare := text.strip()):
            return text
        return text.replace(bare, known.setdefault(bare, bare), 1)

    try:
        form.rewrite(saved.text, Job(str(source), look_up, language))
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Look for brackets or tags that are never closed.") from None
    job = Job(str(source), look_up, language)
    known.update(_translations(translate, list(known), job))
    write_bytes(destination, saved.encode(form.rewrite(saved.text, job), str(destination)))
    if not known:
        logger.warning(f"{source} has no text that needs translating.")
    if job.notes:
        logger.warning(f"{destination} has {told(job.notes)}.")


def check_paths(source: Path, destination: Path) -> Format:
    """The format of both files, if the one can be read and the other written."""
    source, destination = local_path(source), local_path(destination)
    form = next((each for each in FORMATS if source.suffix.lower() in each.endings), None)
    if form is None:
        endings = listed((ending for each in FORMATS for ending in each.endings), 20)
        raise InputError(f"The ending of {source} gives no format. Rename it to end in one of {endings}.")
    if destination.suffix.lower() not in form.endings:
        raise InputError(
            f"The translation keeps the format of {source}. Give {destination} the ending {form.endings[0]}."
        )
    if not source.is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    if destination.exists() and not destination.is_file():
        raise InputError(f"{destination} is a folder or a pipe. Name a file.")
    if destination.exists() and destination.samefile(source):
        raise InputError(f"The translation would replace {source}. Name another file for it.")
    if not destination.parent.is_dir() or not os.access(destination.parent, os.W_OK):
        raise InputError(f"Cannot write in {destination.parent}. Make that folder, or name another.")
    return form


def _translations(translate: Callable[[list[str]], list[Translated]], texts: list[str], job: Job) -> dict[str, str]:
    texts.sort(key=len)  # so that a batch needs little padding
    found = {}
    with counting_lines(len(texts)) as count:
        for start in range(0, len(texts), CHUNK):
            chunk = texts[start : start + CHUNK]
            try:
                outputs = translate(chunk)
            except TextError as error:
                raise InputError(f"In {job.name}, the text {chunk[error.line - 1]!r:.60} {error.problem}") from None
            for text, (output, _) in zip(chunk, outputs, strict=True):
                if strays := set(_CONTROLS.findall(output)) - set(text):
                    job.notes["texts with a space in place of the model's control characters"] += 1
                    output = output.translate(dict.fromkeys(map(ord, strays), " "))
                if not output.strip():
                    job.notes["texts left untranslated, because the model gave nothing for them"] += 1
                found[text] = output.strip() or text
            count(len(chunk))
    return found
