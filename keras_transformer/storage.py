"""A translator's folder: `translator.json`, and the tokenizer and weight files that it lists.

A file's name holds the start of its checksum, and the list is replaced last. So a save that is cut
short leaves the previous translator whole. Nothing in the folder is code, and nothing is unpickled.
"""

import dataclasses
import hashlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import write_bytes
from keras_transformer.model import Transformer

FORMAT_VERSION = 1
MANIFEST = "translator.json"
_OUR_FILE = re.compile(r"\.?(weights|tokenizer|target_tokenizer)-[0-9a-f]{12}\.(npz|model)(\.partial)?")


class Stored(NamedTuple):
    model: Transformer
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    options: DecodingOptions


def save(folder: Path, stored: Stored) -> None:
    weights = io.BytesIO()
    np.savez(weights, **{name: weight.numpy() for name, weight in named_weights(stored.model).items()})
    contents = {"weights.npz": weights.getvalue(), "tokenizer.model": stored.tokenizer.model}
    if stored.target_tokenizer.model != stored.tokenizer.model:
        contents["target_tokenizer.model"] = stored.target_tokenizer.model

    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for name, content in contents.items():
        role, suffix = name.split(".")
        checksum = hashlib.sha256(content).hexdigest()
        files[role] = {"name": f"{role}-{checksum[:12]}.{suffix}", "sha256": checksum}
        write_bytes(folder / files[role]["name"], content)
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": dataclasses.asdict(stored.model.config),
        "decoding": dataclasses.asdict(stored.options),
        "files": files,
    }
    write_bytes(folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
    for path in folder.iterdir():
        if _OUR_FILE.fullmatch(path.name) and path.name not in {file["name"] for file in files.values()}:
            path.unlink()


def load(folder: Path) -> Stored:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{path} is missing. Give a folder that a finished `train` or `Translator.save` wrote.")
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format_version"]
        if version <= FORMAT_VERSION:
            config, options = TransformerConfig(**manifest["model"]), DecodingOptions(**manifest["decoding"])
            roles = ["weights", "tokenizer", *({"target_tokenizer"} & set(manifest["files"]))]
            files = {
                role: (Path(manifest["files"][role]["name"]).name, manifest["files"][role]["sha256"]) for role in roles
            }
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). Copy or save it again.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade keras-transformer-nmt."
        )
    contents = {role: _read_checked(folder / name, checksum) for role, (name, checksum) in files.items()}

    tokenizer = Tokenizer(contents["tokenizer"])
    target_tokenizer = Tokenizer(contents["target_tokenizer"]) if "target_tokenizer" in contents else tokenizer
    model = Transformer(config, dtype="float32")
    try:
        with np.load(io.BytesIO(contents["weights"]), allow_pickle=False) as arrays:
            weights = named_weights(model)
            if set(arrays) != set(weights):
                raise ValueError("they name different weights")
            for name, weight in weights.items():
                weight.assign(arrays[name])
    except (ValueError, zipfile.BadZipFile):
        raise InputError(f"The model in {path} does not fit {files['weights'][0]}. Undo any edit to it.") from None
    return Stored(model, tokenizer, target_tokenizer, options)


def named_weights(model: Transformer) -> dict[str, Any]:
    """Each weight under a name such as "encoder/layer_0/self_attention/query/kernel"."""
    parts = (model.source_embedding, model.target_embedding, model.encoder, model.decoder)
    # A path starts with the scopes that the model was made in, which must not reach the file.
    return {f"{part.name}{weight.path.removeprefix(part.path)}": weight for part in parts for weight in part.weights}


def _read_checked(path: Path, checksum: Any) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole folder.")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != checksum:
        raise InputError(f"{path} is truncated or changed: its checksum is not the listed one. Copy it again.")
    return content
