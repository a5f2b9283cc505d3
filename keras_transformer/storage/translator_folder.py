"""A translator's folder: `translator.json`, and the tokenizer and weight files that it lists.

A file's name holds the start of its checksum, and the list is replaced last. So a save that is cut
short leaves the previous translator whole. Nothing in the folder is code, and nothing is unpickled.
"""

import dataclasses
import hashlib
import json
import operator
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_transformer.config import TransformerConfig
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import Vocabulary
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.layers.blank import blank_weights
from keras_transformer.layers.subclasses import UnknownClassError, find_subclass
from keras_transformer.model import Transformer
from keras_transformer.storage import migrations, weight_files
from keras_transformer.storage.migrations import FORMAT_VERSION
from keras_transformer.storage.model_copy import plain_arguments, plain_copy
from keras_transformer.storage.origin import Origin
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import locked_folder, sha256_of, write_bytes
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.weights import MismatchError, merged_weights

MANIFEST = "translator.json"
CHECKPOINTS = "checkpoints"  # a run keeps a translator there too, whose weights are those of the last checkpoint
_ROLES = "|".join(["weights", "(target_)?(tokenizer|vocabulary)", *migrations.RETIRED_FILES])
_OUR_FILE = re.compile(rf"({_ROLES})-[0-9a-f]{{12}}\.(npz|model|json)|\.+({_ROLES}|translator\.json)[-.\w]*\.partial")


class Stored(NamedTuple):
    model: Transformer
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    options: DecodingOptions
    origin: Origin | None = None
    languages: tuple[str | None, str | None] = (None, None)
    tags: tuple[str, ...] = ()
    speech: dict[str, Any] | None = None  # what only a `Transcriber` has


def save(folder: Path, stored: Stored, *, signer: str | None = None, with_weights: bool = True) -> None:
    """`signer` names the run that writes, so that `signed_by` can tell its translator from a user's."""
    model = stored.model
    if type(model) is not Transformer or model.has_own_layers:
        model = plain_copy(model)
    weights, arguments = merged_weights(model), plain_arguments(model)
    manifest = {"format_version": FORMAT_VERSION, "model": arguments.pop("config")}
    if type(model) is not Transformer:
        arguments["class"] = keras.saving.get_registered_name(type(model))
    manifest.update(classes=arguments, decoding=vars(stored.options), origin=stored.origin and vars(stored.origin))
    manifest.update(languages=stored.languages, tags=stored.tags)
    if stored.speech is not None:
        manifest["speech"] = stored.speech

    folder.mkdir(parents=True, exist_ok=True)
    with locked_folder(folder):
        _refuse_foreign_manifest(folder)
        files = manifest["files"] = _write_tokenizers(folder, stored)
        if with_weights:
            name, checksum = weight_files.write(folder, weights, _description(manifest))
            files["weights"] = {"name": name, "sha256": checksum}
        if signer:
            manifest["run_signature"] = _signature(manifest, signer)
        _publish(folder, manifest)


def load(folder: Path) -> Stored:
    folder = _with_manifest(folder)
    with _opened(folder) as (manifest, files):
        with _reading(folder / MANIFEST):
            config, options = TransformerConfig(**manifest["model"]), DecodingOptions(**manifest["decoding"])
            origin = Origin(**manifest["origin"]) if manifest["origin"] else None
            (source_language, target_language), tags = manifest["languages"], tuple(manifest["tags"])
            classes = dict(manifest["classes"])
        description = {**dataclasses.asdict(config), "classes": classes}

        @blank_weights()
        def build() -> Transformer:
            arguments = {**classes, "config": dataclasses.asdict(config), "dtype": "float32"}
            return find_subclass(Transformer, arguments.pop("class", None)).from_config(arguments)

        try:
            if "weights" in files:
                model = weight_files.read(files["weights"], description, build)
            else:
                model = weight_files.read_checkpoint(Checkpoints(folder), description, build)
        except MismatchError as error:
            raise InputError(f"{folder / MANIFEST} does not fit its weights: {error}. Undo any edit to it.") from None
        except UnknownClassError as error:
            raise InputError(f"{folder}: {error}") from None
        languages = source_language, target_language
        return Stored(model, *_read_tokenizers(files), options, origin, languages, tags, manifest.get("speech"))


def load_tokenizers(folder: Path) -> tuple[Tokenizer, Tokenizer]:
    with _opened(_with_manifest(folder)) as (_, files):
        return _read_tokenizers(files)


def signed_by(folder: Path, signer: str) -> bool | None:
    """Whether that run wrote the folder's translator as it now is, if it has one. None if it is too old to tell."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if not migrations.tells_its_writer(manifest):
            return None
        return manifest.pop("run_signature", None) == _signature(manifest, signer)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (ValueError, KeyError, TypeError, AttributeError):
        return False


def holds_speech(folder: Path) -> bool:
    try:
        return "speech" in json.loads((_with_manifest(folder) / MANIFEST).read_bytes())
    except (OSError, ValueError, TypeError, RecursionError):  # `load` names the fault
        return False


def is_our_file(name: str) -> bool:
    return name == MANIFEST or bool(_OUR_FILE.fullmatch(name))


def has_weights(folder: Path) -> bool:
    return any(_OUR_FILE.fullmatch(path.name) for path in folder.glob("weights-*"))


def move(folder: Path, destination: Path) -> None:
    """Move a translator, and leave what else the folder holds."""
    destination.mkdir()
    with locked_folder(folder):
        for path in folder.iterdir():
            if is_our_file(path.name):
                path.rename(destination / path.name)


def _with_manifest(folder: Path) -> Path:
    unfinished = not (folder / MANIFEST).is_file() and (folder / CHECKPOINTS / MANIFEST).is_file()
    return folder / CHECKPOINTS if unfinished else folder


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[dict[str, Any], dict[str, Path]]]:
    """The manifest in today's format, and its checked files by role, which no save removes meanwhile."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{path} is missing. Give a folder that `train`, `import` or `Translator.save` wrote.")
    with locked_folder(folder, shared=True):
        with _reading(path):
            manifest = json.loads(path.read_bytes())
            version = operator.index(manifest["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
                "Upgrade keras-transformer-nmt."
            )
        with _reading(path):
            manifest = migrations.current_manifest(manifest)
            roles = {"tokenizer", *manifest["files"], *([] if folder.resolve().name == CHECKPOINTS else ["weights"])}
            listed = {
                role: (Path(manifest["files"][role]["name"]).name, manifest["files"][role]["sha256"]) for role in roles
            }
        yield manifest, {role: _checked(folder / name, checksum) for role, (name, checksum) in listed.items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). Copy or save it again.") from None


def _refuse_foreign_manifest(folder: Path) -> None:
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):  # saving again is the remedy for a damaged one
        return
    if not (isinstance(content, dict) and "format_version" in content):
        raise InputError(f"{folder / MANIFEST} belongs to something else. Move it, or save to another folder.")


def _write_tokenizers(folder: Path, stored: Stored) -> dict[str, dict[str, str]]:
    sides = {"": stored.tokenizer}
    if stored.target_tokenizer.identity != stored.tokenizer.identity:
        sides["target_"] = stored.target_tokenizer
    contents = {(f"{side}tokenizer", "model"): each.model for side, each in sides.items()}
    contents |= {
        (f"{side}vocabulary", "json"): each.vocabulary.to_json() for side, each in sides.items() if each.vocabulary
    }
    return {role: _write_file(folder, role, suffix, content) for (role, suffix), content in contents.items()}


def _write_file(folder: Path, role: str, suffix: str, content: bytes) -> dict[str, str]:
    checksum = hashlib.sha256(content).hexdigest()
    write_bytes(folder / (name := f"{role}-{checksum[:12]}.{suffix}"), content)
    return {"name": name, "sha256": checksum}


def _publish(folder: Path, manifest: Mapping[str, Any]) -> None:
    write_bytes(folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
    for path in folder.iterdir():
        if _OUR_FILE.fullmatch(path.name) and path.name not in {file["name"] for file in manifest["files"].values()}:
            path.unlink()


def _read_tokenizers(files: Mapping[str, Path]) -> tuple[Tokenizer, Tokenizer]:
    def read(side: str) -> Tokenizer:
        path = files.get(f"{side}vocabulary")
        vocabulary = Vocabulary.from_json(path.read_bytes()) if path else None
        return Tokenizer(files[f"{side}tokenizer"].read_bytes(), vocabulary=vocabulary)

    source = read("")
    return source, read("target_") if "target_tokenizer" in files else source


def _description(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {**manifest["model"], "classes": manifest["classes"]}


def _signature(manifest: Mapping[str, Any], signer: str) -> str:
    files = migrations.without_retired(manifest["files"])  # a run signed before they were added
    return hashlib.sha256((signer + json.dumps({**manifest, "files": files}, sort_keys=True)).encode()).hexdigest()


def _checked(path: Path, checksum: Any) -> Path:
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole folder.")
    if sha256_of(path) != checksum:
        raise InputError(f"{path} is truncated or changed: its checksum is not the listed one. Copy it again.")
    return path
