"""What a route's function is given."""

from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from keras_transformer.server.bodies import Upload
from keras_transformer.server.downloads import Downloads
from keras_transformer.server.models import Model
from keras_transformer.server.options import ServerOptions
from keras_transformer.server.scheduler import Scheduler
from keras_transformer.support.errors import InputError


@dataclass
class Call:
    request: Request
    fields: dict[str, Any]
    models: list[Model]
    scheduler: Scheduler
    downloads: Downloads
    options: ServerOptions

    def text(self, name: str, default: str | None = None, max_length: int = 200) -> str:
        if not (value := self.fields.get(name) or default):
            raise InputError(f"Invalid request: missing {name} parameter")
        if not isinstance(value, str) or len(value) > max_length:
            raise InputError(f"Invalid request: {name} must be a text of at most {max_length:,} characters")
        return checked_text(value, name)

    def flag(self, name: str) -> bool:
        return self.fields.get(name) in (True, "true")

    def upload(self) -> Upload:
        if not isinstance(upload := self.fields.get("file"), Upload):
            raise InputError("Invalid request: missing file parameter")
        return upload

    def download_url(self, name: str, content: bytes) -> str:
        return str(self.request.url_for("download", token=self.downloads.add(name, content)))


def checked_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"Invalid request: {name} must be a text or a list of texts")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"Invalid request: {name} is not valid Unicode. Send it as UTF-8.") from None
    return text
