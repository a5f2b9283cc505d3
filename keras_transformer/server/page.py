"""The page, and the two routes that only it needs."""

import base64
import hashlib
import re
from importlib import resources
from typing import Any

from starlette.responses import HTMLResponse, Response

from keras_transformer.documents.target_language import is_right_to_left
from keras_transformer.server.calls import Call
from keras_transformer.server.libretranslate import language_name
from keras_transformer.server.models import named
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import language_of

LONGEST_ALIGNED = 4000  # characters, as the cost grows with their square


async def page(call: Call) -> Response:
    """Its policy lets only its own script and style run, and lets it reach only this server."""
    html = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    own = "".join(
        f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'; "
        for kind, code in re.findall(r"(?s)<(script|style)>(.*?)</\1>", html)
    )
    policy = f"default-src 'none'; {own}connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


async def models(call: Call) -> list[dict[str, Any]]:
    def described(code: str | None) -> dict[str, Any] | None:
        if not (code and language_of(code, surely=True)):
            return None
        return {"code": code, "name": language_name(code), "direction": "rtl" if is_right_to_left(code) else "ltr"}

    return [
        {"name": model.name, "reads": model.reads, "aligns": bool(model.align)}
        | dict(zip(("source", "target"), map(described, model.languages), strict=True))
        for model in call.models
    ]


async def align(call: Call) -> dict[str, Any]:
    model = named(call.models, call.text("model"), "text")
    source, target = (call.text(name, longest=LONGEST_ALIGNED).encode() for name in ("q", "translatedText"))
    if not (links := model.align):
        raise InputError(f"{model.name} is a SavedModel, which cannot tell its attention. Serve its translator.")
    return {"alignment": await call.scheduler.call(lambda: links(source, target), len(source) + len(target))}
