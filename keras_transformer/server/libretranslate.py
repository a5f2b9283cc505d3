"""LibreTranslate's interface. Beyond it, a request may name a `model`, and an answer has `flags`."""

import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

from babel import Locale
from starlette.responses import Response

from keras_transformer.data.cleaning.language_id import MAX_CHARACTERS
from keras_transformer.server import documents, texts
from keras_transformer.server.bodies import Upload, check_rows
from keras_transformer.server.calls import Call, checked_text
from keras_transformer.server.detection import Detection, detect, detect_each
from keras_transformer.server.models import Model, by_pair, for_pair, named, sources_for
from keras_transformer.server.scheduler import ROW_BYTES
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import same_language

BYTE_ORDER_MARK = "\ufeff"  # before a page, it overrides the encoding that the page names


async def translate(call: Call) -> dict[str, Any]:
    sources = _texts(call)
    if (form := call.text("format", "text")) not in ("text", "html"):
        raise InputError(f"{form} format is not supported. The formats are text and html.")
    alternatives = _alternatives(call)

    answers: list[dict[str, Any]] = [{"translatedText": text} for text in sources]
    rows_of: dict[Model, list[int]] = defaultdict(list)
    if _is_auto(call):
        prose = [re.sub("<[^<>]*>", " ", text) for text in sources] if form == "html" else sources
        target = call.text("target")
        readable = sources_for(call.models, target)
        for row, found in enumerate(await _detected(call, prose)):
            answers[row]["detectedLanguage"] = found._asdict()
            if found.language in readable:
                rows_of[for_pair(call.models, found.language, target)].append(row)
            elif not same_language(found.language, target):
                answers[row]["flags"] = ["untranslated"]
    else:
        rows_of[_named_model(call)] = list(range(len(sources)))

    for model, rows in rows_of.items():
        batch = [sources[row] for row in rows]
        translated = await (_html(call, model, batch) if form == "html" else _plain(call, model, batch, alternatives))
        for row, answer in zip(rows, translated, strict=True):
            answers[row] |= answer

    optional = {"alternatives": alternatives, "sentences": call.flag("sentences"), "detectedLanguage": _is_auto(call)}
    names = ["translatedText", "flags", *(name for name, is_wanted in optional.items() if is_wanted)]
    columns = {name: [answer.get(name, []) for answer in answers] for name in names}
    return columns if isinstance(call.fields["q"], list) else {name: column[0] for name, column in columns.items()}


async def translate_file(call: Call) -> dict[str, Any]:
    upload = call.upload()._replace(encoding=call.text("encoding", "utf-8"))
    model = await _detected_model(call, upload) if _is_auto(call) else _named_model(call)
    document, language = documents.Document(upload.content, (), []), None
    if model:
        (document,) = await documents.translate(call.scheduler, model, [upload])
        language = model.languages[1]
    name = PurePosixPath(upload.name)
    ending = ".po" if name.suffix == ".pot" else name.suffix
    url = call.download_url(f"{name.stem}.{language or 'translated'}{ending}", document.content)
    return {"translatedFileUrl": url, "flags": document.flags, "warnings": document.warnings}


async def download(call: Call) -> Response:
    return call.downloads.response(call.request.path_params["token"])


async def detect_language(call: Call) -> list[dict[str, Any]]:
    text = " ".join(_texts(call))
    found = await call.scheduler.call(lambda: detect(text, list(_targets(call))), MAX_CHARACTERS)
    return [found._asdict()]


async def languages(call: Call) -> list[dict[str, Any]]:
    return [{"code": code, "name": language_name(code), "targets": targets} for code, targets in _targets(call).items()]


async def settings(call: Call) -> dict[str, Any]:
    """Some clients will not start without these."""
    first_pair = [{"code": code, "name": language_name(code)} for code in next(iter(by_pair(call.models)), ())]
    return {
        "charLimit": -1,
        "frontendTimeout": 500,
        "suggestions": False,
        "apiKeys": call.request.app.state.needs_key,
        "keyRequired": call.request.app.state.needs_key,
        "filesTranslation": True,
        "supportedFilesFormat": documents.ENDINGS,
        "language": dict(zip(("source", "target"), first_pair, strict=False)),
    }


def language_name(code: str) -> str:
    language, _, variant = code.partition("-")
    if not (name := Locale("en").languages.get(language)):
        return code
    return f"{name} ({variant})" if variant else name


def _targets(call: Call) -> dict[str, list[str]]:
    pairs = by_pair(call.models)
    return {code: [target for source, target in pairs if source == code] for pair in pairs for code in pair}


def _texts(call: Call) -> list[str]:
    if not (given := call.fields.get("q")):
        raise InputError("Invalid request: missing q parameter")
    rows = given if isinstance(given, list) else [given]
    check_rows(rows)
    return [checked_text(text, "q") for text in rows]


def _alternatives(call: Call) -> int:
    asked = str(call.fields.get("alternatives") or 0)
    if not re.fullmatch(r"-?[0-9]{1,9}", asked):
        raise InputError("Invalid request: alternatives parameter is not a number")
    return max(0, int(asked))


def _is_auto(call: Call) -> bool:
    return call.fields.get("source") == "auto" and not call.fields.get("model")


def _named_model(call: Call) -> Model:
    if name := call.fields.get("model"):
        return named(call.models, name, "text")
    return for_pair(call.models, call.text("source"), call.text("target"))


async def _detected_model(call: Call, upload: Upload) -> Model | None:
    """None if the document is in the target language already."""
    (prose,) = await documents.texts_of(call.scheduler, [upload], None)
    (found,) = await _detected(call, [" ".join(reversed(prose))])  # the longest first
    target = call.text("target")
    return None if same_language(found.language, target) else for_pair(call.models, found.language, target)


async def _detected(call: Call, prose: list[str]) -> list[Detection]:
    readable = sources_for(call.models, call.text("target"))
    samples = [" ".join(text[: 20 * MAX_CHARACTERS].split())[:MAX_CHARACTERS] for text in prose]
    size = sum(ROW_BYTES + len(sample) for sample in samples)
    return await call.scheduler.call(lambda: detect_each(samples, readable), size)


async def _plain(call: Call, model: Model, sources: list[str], alternatives: int) -> list[dict[str, Any]]:
    by_sentence = call.flag("sentences")

    def described_sentence(sentence: texts.Translation) -> dict[str, Any]:
        distinct = list(dict.fromkeys(sentence.candidates))
        return {"q": sentence.source, "candidates": [each._asdict() for each in distinct[: alternatives + 1]]}

    def described(found: texts.Translation) -> dict[str, Any]:
        best, *others = dict.fromkeys(each.text for each in found.candidates)
        answer = {"translatedText": best, "alternatives": others[:alternatives], "flags": found.candidates[0].flags}
        if not by_sentence:
            return answer
        return answer | {"sentences": [described_sentence(each) for each in found.sentences or [found] if each.source]}

    found = await texts.translate(call.scheduler, model, sources, n_best=alternatives > 0, by_sentence=by_sentence)
    return [described(each) for each in found]


async def _html(call: Call, model: Model, sources: list[str]) -> list[dict[str, Any]]:
    uploads = [Upload("q.html", (BYTE_ORDER_MARK + text).encode()) for text in sources]
    return [
        {"translatedText": each.content.decode().removeprefix(BYTE_ORDER_MARK), "flags": each.flags}
        for each in await documents.translate(call.scheduler, model, uploads)
    ]
