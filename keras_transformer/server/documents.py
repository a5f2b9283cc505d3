"""Uploaded documents. Each is rewritten twice: to learn its texts, and later with their translations."""

import logging
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from keras_transformer.documents.job import Translated
from keras_transformer.documents.translate_file import FORMATS, translate_file
from keras_transformer.server import texts
from keras_transformer.server.bodies import Upload
from keras_transformer.server.models import Model
from keras_transformer.server.scheduler import Scheduler
from keras_transformer.support.errors import EncodingError, InputError, listed
from keras_transformer.support.lines import open_bytes

ENDINGS = [ending for each in FORMATS for ending in each.endings]


class Document(NamedTuple):
    content: bytes
    flags: tuple[str, ...]
    warnings: list[str]  # those that `translate-file` would print


async def texts_of(scheduler: Scheduler, uploads: list[Upload], language: str | None) -> list[list[str]]:
    def read(upload: Upload) -> list[str]:
        found: dict[str, Translated] = {}
        _rewritten(upload, language, lambda text: found.setdefault(text, Translated(text)))
        return list(found)

    return await scheduler.call(lambda: list(map(read, uploads)), _size(uploads))


async def translate(scheduler: Scheduler, model: Model, uploads: list[Upload]) -> list[Document]:
    if not model.for_documents:
        raise InputError(f"{model.name} would lose the markup of a document. Export or serve it with --protect.")
    language = model.languages[1]
    sources = await texts_of(scheduler, uploads, language)
    found = await texts.translate(scheduler, model.for_documents, list(chain.from_iterable(sources)))
    known = {each.source: each for each in found}

    def write(upload: Upload, its_texts: list[str]) -> Document:
        content, warnings = _rewritten(upload, language, lambda text: known[text].candidates[0])
        return Document(content, texts.flags_of(known[text] for text in its_texts), warnings)

    return await scheduler.call(lambda: list(map(write, uploads, sources)), _size(uploads))


def _size(uploads: list[Upload]) -> int:
    return sum(256 + len(upload.content) for upload in uploads)  # each costs two files


def _rewritten(upload: Upload, language: str | None, look_up: Callable[[str], Translated]) -> tuple[bytes, list[str]]:
    if not (ending := next((each for each in ENDINGS if upload.name.lower().endswith(each)), None)):
        raise InputError(f"Invalid request: file format not supported. The formats are {listed(ENDINGS, 30)}.")
    with tempfile.TemporaryDirectory() as folder, _warnings() as warnings:
        source, result = Path(folder, f"source{ending}"), Path(folder, f"result{ending}")

        def renamed(message: str) -> str:
            return message.replace(str(result), "The result").replace(str(source), upload.name)

        source.write_bytes(upload.content)
        try:
            with open_bytes(source) as file:
                if file.read(len(upload.content) + 1) != upload.content:  # unpacked, it could be far over the limit
                    raise InputError(f"{source} is compressed. Unpack it first.")
            translate_file(
                lambda batch: list(map(look_up, batch)),
                source,
                result,
                target_language=language,
                encoding=upload.encoding,
            )
        except EncodingError as error:
            message = re.sub("name it with --encoding.*", "save it as UTF-8, or send the field encoding.", str(error))
            raise EncodingError(renamed(message)) from None
        except InputError as error:
            raise InputError(renamed(str(error))) from None
        return result.read_bytes(), list(map(renamed, warnings))


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """What this thread's work on a document logs. It is for the client, and not for the server's log."""
    messages, thread, handler = list[str](), threading.get_ident(), logging.Handler(logging.WARNING)
    handler.addFilter(lambda record: record.thread == thread)
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    logger = logging.getLogger("keras_transformer.documents")
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
