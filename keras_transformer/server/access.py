"""Who may call the server."""

import hmac
import ipaddress
import os
import re
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from keras_transformer.server.options import KEY_VARIABLE, ServerOptions
from keras_transformer.support.errors import InputError
from keras_transformer.support.lines import read_lines


def read_key(path: Path | None) -> str | None:
    key = ("\n".join(read_lines(path)) if path else os.environ.get(KEY_VARIABLE, "")).strip()
    if (path or key) and not re.fullmatch("[!-~]+", key):
        raise InputError(f"{path or KEY_VARIABLE} must hold the API key alone: one word of ASCII characters.")
    return key or None


def check_address(address: str, key: str | None) -> None:
    if not (key or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"Other computers can reach {address}, so the server needs an API key. "
            f"Give --api-key-file, or set {KEY_VARIABLE}."
        )


def check_sender(headers: Headers, options: ServerOptions) -> None:
    """Any site can make its visitor's browser call this computer, directly or by pointing its own name here."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    name = re.sub(r":\d*$", "", host).strip("[]")
    if not _is_address(name) and name not in map(str.lower, ("localhost", options.host, *options.allow_host)):
        raise HTTPException(403, f"The server does not answer to the name {name!r:.100}. Start it with --allow-host.")
    if origin is None or origin in options.allow_origin or "*" in options.allow_origin:
        return
    # A proxy may rewrite the host. The browser then still tells us that the page is our own.
    if origin.partition("://")[2] != host and headers.get("sec-fetch-site") != "same-origin":
        raise HTTPException(403, f"Pages of {origin!r:.100} may not call the server. Start it with --allow-origin.")


def bearer_key(headers: Headers) -> str | None:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def check_key(key: str | None, given: object) -> None:
    if key and not (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, key)):
        message = "Invalid API key. Send it as api_key, or in the header Authorization: Bearer KEY."
        raise HTTPException(403, message, {"WWW-Authenticate": "Bearer"})  # 403, as LibreTranslate answers


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False
