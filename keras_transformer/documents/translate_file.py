"""Translating a whole file, so that only its text changes."""

import logging
import math
import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from keras_transformer.documents import html_pages, po, xml_units
from keras_transformer.documents.flag_summary import FlagSummary
from keras_transformer.documents.job import Existing, Job, Translated
from keras_transformer.documents.json_strings import translate_json
from keras_transformer.documents.markdown import translate_markdown
from keras_transformer.documents.plain_text import translate_plain_text
from keras_transformer.documents.po import translate_po
from keras_transformer.documents.saved_text import SavedText
from keras_transformer.documents.subtitles import translate_srt, translate_vtt
from keras_transformer.documents.target_language import choose_language
from keras_transformer.documents.xliff import translate_xliff
from keras_transformer.support.errors import InputError, TextError, listed
from keras_transformer.support.files import atomic_write, local_path
from keras_transformer.support.progress import counting_lines

logger = logging.getLogger(__name__)

CHUNK = 128  # texts for each move of the progress bar
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # XML forbids them, and CR ends a line


class Format(NamedTuple):
    endings: tuple[str, ...]
    rewrite: Callable[[str, Job], str]
    declaration: re.Pattern[str] | None = None  # of its encoding
    is_catalogue: bool = False  # its entries have keys, so an existing translation can be filled in


FORMATS = (
    Format((".txt", ".text"), translate_plain_text),
    Format((".md", ".markdown"), translate_markdown),
    Format((".html", ".htm", ".xhtml"), html_pages.translate_html, html_pages.DECLARATION),
    Format((".srt",), translate_srt),
    Format((".vtt",), translate_vtt),
    Format((".po", ".pot"), translate_po, po.DECLARATION, is_catalogue=True),
    Format((".xliff", ".xlf", ".sdlxliff"), translate_xliff, xml_units.DECLARATION, is_catalogue=True),
    Format((".json", ".arb"), translate_json, is_catalogue=True),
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
    form = check_paths(source, destination, overwrite=overwrite)
    language = choose_language(target_language, own_language, tag)
    saved = SavedText(source, form.declaration, encoding)
    version = _version(destination)
    old = _read_output(destination, form, encoding) if version and not overwrite else None
    existing = Existing(str(destination), old.text) if old and old.text.strip() else None
    known: dict[str, Translated] = {}

    def look_up(text: str) -> Translated:
        return known.setdefault(text, Translated(text))

    try:
        rehearsal = form.rewrite(saved.text, Job(str(source), look_up, language, existing))
    except RecursionError:
        names = f"{source} or {destination}" if existing else source
        raise InputError(f"{names} is nested too deeply. Look for brackets or tags that are never closed.") from None
    if existing and (known or rehearsal != existing.text) and _is_read_only(destination):
        raise InputError(f"{destination} lacks some translations, but is read-only. Make it writable, or name a copy.")

    job = Job(str(source), look_up, language, existing)
    known.update(_translations(translate, list(known), job))
    text = form.rewrite(saved.text, job)
    if not overwrite and _version(destination) != version:
        raise InputError(f"Something else wrote {destination} meanwhile, so it is left as it is. Run this again.")
    if not existing or text != existing.text:
        _write(destination, (old if old and existing else saved).encode(text, str(destination)))
    if not known and text == (existing or saved).text:
        logger.warning(f"{source} has no text that needs translating.")
    _report(job)


def check_paths(source: Path, destination: Path, *, overwrite: bool) -> Format:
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
    if _version(destination) and not (overwrite or form.is_catalogue):
        raise InputError(
            f"{destination} exists already. Name another file, or replace it with --overwrite (overwrite= in Python)."
        )
    if not (folder := destination.resolve().parent).is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write in {folder}. Make that folder, or name another.")
    return form


def _version(path: Path) -> tuple[int, int] | None:
    """What changes when the file is written. None if it holds nothing."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() and path.stat().st_size else None


def _is_read_only(path: Path) -> bool:
    return not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)  # root may write anything


def _read_output(path: Path, form: Format, encoding: str) -> SavedText:
    """An earlier run wrote it in the source's encoding, or in UTF-8 if that one lacked a character."""
    try:
        return SavedText(path, form.declaration, "utf-8")
    except InputError:
        return SavedText(path, form.declaration, encoding)


def _write(path: Path, content: bytes) -> None:
    """A file that is there keeps its permissions, and a link goes on pointing at it."""
    with atomic_write(path.resolve()) as file:
        if path.exists():
            os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
        file.write(content)


def _translations(
    translate: Callable[[list[str]], list[Translated]], texts: list[str], job: Job
) -> dict[str, Translated]:
    texts.sort(key=len)  # so that a batch needs little padding
    found = {}
    with counting_lines(len(texts)) as count:
        for start in range(0, len(texts), CHUNK):
            chunk = texts[start : start + CHUNK]
            try:
                outputs = translate(chunk)
            except TextError as error:
                raise InputError(f"In {job.name}, the text {chunk[error.line - 1]!r:.60} {error.problem}") from None
            for text, (output, flags) in zip(chunk, outputs, strict=True):
                if strays := set(_CONTROLS.findall(output)) - set(text):
                    job.note("texts with a space in place of the model's control characters")
                    output = output.translate(dict.fromkeys(map(ord, strays), " "))
                if not output.strip():
                    job.note("texts left untranslated, because the model gave nothing for them")
                    output, flags = text, ("untranslated",)
                found[text] = Translated(output.strip(), flags)
            count(len(chunk))
    return found


def _report(job: Job) -> None:
    if job.notes:
        notes = (
            f"{len(lines):,} {what}" + (f" ({_lines(lines, 10)})" if all(lines) else "")
            for what, lines in job.notes.items()
        )
        logger.warning(f"The translation of {job.name} has {'; '.join(notes)}.")
    summary = FlagSummary(f"the translation of {job.name}", math.inf)  # most formats have no other record of the lines
    for flag, line in sorted(dict.fromkeys(job.flags), key=lambda each: each[1]):
        summary.add(line, [flag])
    summary.warn()


def _lines(lines: Iterable[int], most: int) -> str:
    numbers = sorted(set(lines))
    return f"line{'s' * (len(numbers) > 1)} {listed(numbers, most)}"
