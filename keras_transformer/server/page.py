"""The page's files, which are in `static/`, and the two routes that only it needs."""

from importlib import resources
from pathlib import PurePosixPath
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from keras_transformer.documents.target_language import is_right_to_left
from keras_transformer.server.calls import Call
from keras_transformer.server.documents import ENDINGS
from keras_transformer.server.libretranslate import language_name
from keras_transformer.server.models import Model, named
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import language_of

MAX_ALIGNED = 4000  # characters, as the cost grows with their square
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Only the page's own scripts and style run, and they reach only this server.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; frame-ancestors 'none'; form-action 'none'"
)


async def static_file(call: Call) -> Response:
    name = call.request.path_params.get("name", "index.html")
    files = {file.name: file for file in resources.files(__package__).joinpath("static").iterdir()}
    media_type = _MEDIA_TYPES.get(PurePosixPath(name).suffix)
    if name not in files or not media_type:
        raise HTTPException(404, "The page has no such file.")
    return Response(files[name].read_bytes(), headers={"Content-Security-Policy": _POLICY}, media_type=media_type)


async def models(call: Call) -> list[dict[str, Any]]:
    def described(model: Model) -> dict[str, Any]:
        source, target = model.languages
        return {
            "name": model.name,
            "reads": model.reads,
            "aligns": model.align is not None,
            "source": _described_language(source),
            "target": _described_language(target),
            "maxBytes": call.options.max_bytes(model.reads),
            "endings": ENDINGS if model.reads == "text" else [],
        }

    return [described(model) for model in call.models]


async def align(call: Call) -> dict[str, Any]:
    model = named(call.models, call.text("model"), "text")
    source = call.text("q", max_length=MAX_ALIGNED).encode()
    target = call.text("translatedText", max_length=MAX_ALIGNED).encode()
    if not (links := model.align):
        raise InputError(f"{model.name} is a SavedModel, which cannot tell its attention. Serve its translator.")
    return {"alignment": await call.scheduler.call(lambda: links(source, target), len(source) + len(target))}


def _described_language(code: str | None) -> dict[str, str] | None:
    if not (code and language_of(code, surely=True)):
        return None
    return {"code": code, "name": language_name(code), "direction": "rtl" if is_right_to_left(code) else "ltr"}
