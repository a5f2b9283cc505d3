"""A published model as a translator of ours: a config, a mapping of weights and a mapping of ids."""

from types import ModuleType
from typing import Any

from keras_transformer.pretrained import bart, m2m100, marian, mbart, t5, whisper
from keras_transformer.pretrained.building import build_model, build_tokenizer, origin_of
from keras_transformer.pretrained.family import Request
from keras_transformer.pretrained.generation import default_options
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.tokenizer_checks import check_class, check_ids
from keras_transformer.storage import translator_folder
from keras_transformer.storage.translator_folder import MANIFEST, Stored
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import Languages, related, standard
from keras_transformer.training.weights import MismatchError

FAMILIES = {"marian": marian, "t5": t5, "mt5": t5, "m2m_100": m2m100, "bart": bart, "mbart": mbart, "whisper": whisper}


def import_model(
    name: PathLike, source_language: str | None, target_language: str | None, prefix: str | None, revision: str | None
) -> Stored:
    repository, request = Repository(name, revision), Request(source_language, target_language, prefix)
    if repository.has(MANIFEST):
        return _one_of_ours(repository, request)
    published = repository.json("config.json")
    if (family := FAMILIES.get(kind := str(published.get("model_type")))) is None:
        raise InputError(
            f"{name} has the architecture {kind!r}, which cannot be imported. Those that can: {', '.join(FAMILIES)}."
        )
    if prefix is not None and family is not t5:
        raise InputError(f"Only T5 takes a prefix, but {name} is {kind}. Leave it out.")
    try:
        if family is whisper:
            return whisper.import_whisper(repository, published)
        return _import_family(family, repository, published, request)
    except KeyError as error:
        raise InputError(f"The config or the tokenizer of {name} lacks {error}. Fetch it again.") from None
    except MismatchError as error:
        raise InputError(f"The weights of {name} do not fit its config.json: {error}. Fetch it again.") from None


def _one_of_ours(repository: Repository, request: Request) -> Stored:
    repository.download(["*.npz"])
    stored = translator_folder.load(repository.folder)
    asked = zip(request[:2], stored.languages, strict=True)
    if request.prefix is not None or any(wanted and not (own and related(wanted, own)) for wanted, own in asked):
        raise InputError(f"{repository.name} is a translator whose languages and prefix are fixed. Leave them out.")
    return stored


def _import_family(family: ModuleType, repository: Repository, published: dict[str, Any], request: Request) -> Stored:
    check_class(repository, family.TOKENIZER_CLASSES)
    text = family.text(repository, published, request)
    check_ids(repository, {**text.source.pieces, **text.source.controls})
    tokenizer = build_tokenizer(text, text.source)
    target_tokenizer = tokenizer if text.target is text.source else build_tokenizer(text, text.target)
    tensors = repository.tensors()
    architecture = family.architecture(published, tensors)
    model = build_model(architecture, tensors, text)
    options = default_options(repository.generation(), text, architecture.max_positions)
    languages: Languages = None, None
    if text.translates:
        source, target = map(standard, text.languages)
        languages = request.source_language or source, request.target_language or target
    return Stored(model, tokenizer, target_tokenizer, options, origin_of(repository, text.languages), languages)
