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
from keras_transformer.server.detection import detect
from keras_transformer.server.models import Model, by_pair, for_pair, named
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import same_language

MARK = "\ufeff"  # before a page, it overrides the encoding that the page names


async def translate(call: Call) -> dict[str, Any]:
    sources, is_list = _texts(call), isinstance(call.fields["q"], list)
    if (form := call.text("format", "text")) not in ("text", "html"):
        raise InputError(f"{form} format is not supported. The formats are text and html.")
    if not re.fullmatch(r"-?[0-9]{1,9}", asked := str(call.fields.get("alternatives") or 0)):
        raise InputError("Invalid request: alternatives parameter is not a number")
    count = max(0, int(asked))

    prose = [re.sub("<[^<>]*>", " ", text) for text in sources] if form == "html" and _is_auto(call) else sources
    chosen, detected = await _models_for(call, prose)
    answers = [{"translatedText": text, "alternatives": [], "flags": []} for text in sources]
    groups = defaultdict(list)
    for index, model in enumerate(chosen):
        groups[model].append(index)
    for model, indexes in groups.items():
        if model:
            found = await (_html if form == "html" else _plain)(call, model, [sources[at] for at in indexes], count)
            for index, answer in zip(indexes, found, strict=True):
                answers[index] = answer

    names = ["translatedText", "flags", *["alternatives"] * bool(count), *["sentences"] * _wants_sentences(call)]
    columns: dict[str, list[Any]] = {name: [answer.get(name, []) for answer in answers] for name in names}
    columns |= {"detectedLanguage": detected} if detected else {}
    return columns if is_list else {name: column[0] for name, column in columns.items()}


async def translate_file(call: Call) -> dict[str, Any]:
    upload = call.upload()._replace(encoding=call.text("encoding", "utf-8"))
    prose = (await documents.texts_of(call.scheduler, [upload], None))[0] if _is_auto(call) else []
    (model,), _ = await _models_for(call, [" ".join(reversed(prose))])  # the longest first
    document, name = documents.Document(upload.content, (), []), PurePosixPath(upload.name)
    if model:
        (document,) = await documents.translate(call.scheduler, model, [upload])
    language, ending = (model and model.languages[1]) or "translated", ".po" if name.suffix == ".pot" else name.suffix
    url = call.download_url(f"{name.stem}.{language}{ending}", document.content)
    return {"translatedFileUrl": url, "flags": document.flags, "warnings": document.warnings}


async def download(call: Call) -> Response:
    return call.downloads.response(call.request.path_params["token"])


async def detect_language(call: Call) -> list[dict[str, Any]]:
    text = " ".join(_texts(call))
    return [await call.scheduler.call(lambda: detect(text, list(_targets(call))), MAX_CHARACTERS)]


async def languages(call: Call) -> list[dict[str, Any]]:
    return [{"code": code, "name": language_name(code), "targets": own} for code, own in _targets(call).items()]


async def settings(call: Call) -> dict[str, Any]:
    """Some clients will not start without these."""
    first = [{"code": code, "name": language_name(code)} for code in next(iter(by_pair(call.models)), ())]
    return {
        **{"charLimit": -1, "frontendTimeout": 500, "suggestions": False},
        **dict.fromkeys(["apiKeys", "keyRequired"], call.request.app.state.needs_key),
        **{"filesTranslation": True, "supportedFilesFormat": documents.ENDINGS},
        "language": dict(zip(("source", "target"), first, strict=False)),
    }


def language_name(code: str) -> str:
    names, (language, _, rest) = Locale("en").languages, code.partition("-")
    return f"{names[language]}{f' ({rest})' * bool(rest)}" if language in names else code


def _targets(call: Call) -> dict[str, list[str]]:
    pairs = by_pair(call.models)
    return {code: [target for source, target in pairs if source == code] for pair in pairs for code in pair}


def _texts(call: Call) -> list[str]:
    if not (given := call.fields.get("q")):
        raise InputError("Invalid request: missing q parameter")
    check_rows(rows := given if isinstance(given, list) else [given])
    return [checked_text(text, "q") for text in rows]


def _is_auto(call: Call) -> bool:
    return call.fields.get("source") == "auto" and not call.fields.get("model")


def _wants_sentences(call: Call) -> bool:
    return call.fields.get("sentences") in (True, "true")


async def _models_for(call: Call, prose: list[str]) -> tuple[list[Model | None], list[dict[str, Any]]]:
    """Each text's model, or None if it is in the target language already. After `auto`, also its language."""
    if name := call.fields.get("model"):
        return [named(call.models, name, "text")] * len(prose), []
    source, target = call.text("source"), call.text("target")
    if not _is_auto(call):
        return [for_pair(call.models, source, target)] * len(prose), []
    samples = [" ".join(text[: 20 * MAX_CHARACTERS].split())[:MAX_CHARACTERS] for text in prose]
    sources = [own for own, other in by_pair(call.models) if same_language(other, target)]

    def detect_each() -> list[dict[str, Any]]:
        usual = detect(" ".join(samples), sources)["language"]  # it helps the short texts of a list
        return [detect(sample, [usual] if usual in sources else sources) for sample in samples]

    detected = await call.scheduler.call(detect_each, sum(64 + len(sample) for sample in samples))
    chosen = {
        code: None if sources and same_language(code, target) else for_pair(call.models, code, target)
        for code in {each["language"] for each in detected}
    }
    return [chosen[each["language"]] for each in detected], detected


async def _plain(call: Call, model: Model, sources: list[str], count: int) -> list[dict[str, Any]]:
    def described(found: texts.Translation) -> dict[str, Any]:
        best, *others = dict.fromkeys(each.text for each in found.candidates)
        return {"translatedText": best, "alternatives": others[:count], "flags": found.candidates[0].flags}

    def sentences(found: texts.Translation) -> list[dict[str, Any]]:
        return [
            {"q": each.source, "candidates": [one._asdict() for one in dict.fromkeys(each.candidates)][: count + 1]}
            for each in found.sentences or [found]
            if each.source
        ]

    wanted = _wants_sentences(call)
    found = await texts.translate(call.scheduler, model, sources, n_best=count > 0, by_sentence=wanted)
    return [{**described(each), "sentences": wanted and sentences(each)} for each in found]


async def _html(call: Call, model: Model, sources: list[str], count: int) -> list[dict[str, Any]]:
    uploads = [Upload("q.html", (MARK + text).encode()) for text in sources]
    found = await documents.translate(call.scheduler, model, uploads)
    return [{"translatedText": each.content.decode().removeprefix(MARK), "flags": each.flags} for each in found]
