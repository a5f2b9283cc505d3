"""A published model as a translator of ours: a config, a mapping of weights and a mapping of ids.

Our ids 0 to 3 are padding, unknown, start and end, so the rows of each table are reordered. Every family gives two
of those roles to one token. Its row is then copied, and a bias keeps the copy out of the softmax.
"""

import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.decoding_options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.languages import standard
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.pretrained import m2m100, marian, t5
from keras_transformer.pretrained.family import Architecture, Request, Side, Text, Weight
from keras_transformer.pretrained.hub import Repository
from keras_transformer.special_ids import END, PAD, START, UNKNOWN
from keras_transformer.storage.origin import Origin
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.tokenizer.tokenizer import Tokenizer
from keras_transformer.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary
from keras_transformer.training.weights import MismatchError, assign_by_name

logger = logging.getLogger(__name__)

FAMILIES = {"marian": marian, "t5": t5, "mt5": t5, "m2m_100": m2m100}
COPY_BIAS = -30.0  # e^-30 is lost in float32's rounding
Tensors = Mapping[str, Callable[[], np.ndarray]]


class Rows(NamedTuple):
    original: np.ndarray  # for each of our ids, the published one
    copies: list[int]  # our ids whose row another has too


def import_model(
    name: PathLike, source_language: str | None, target_language: str | None, prefix: str | None, revision: str | None
) -> Stored:
    repository = Repository(name, revision)
    published = repository.json("config.json")
    if (family := FAMILIES.get(kind := str(published.get("model_type")))) is None:
        raise InputError(
            f"{name} has the architecture {kind!r}, which cannot be imported. Those that can: {', '.join(FAMILIES)}."
        )
    if prefix is not None and family is not t5:
        raise InputError(f"Only T5 takes a prefix, but {name} is {kind}. Leave it out.")
    try:
        text = family.text(repository, published, Request(source_language, target_language, prefix))
        tokenizer = _tokenizer(text, text.source)
        target_tokenizer = tokenizer if text.target is text.source else _tokenizer(text, text.target)
        tensors = repository.tensors()
        architecture = family.architecture(published, tensors)
        model = _model(architecture, tensors, _rows(text.source), _rows(text.target))
    except KeyError as error:
        raise InputError(f"The config or the tokenizer of {name} lacks {error}. Fetch it again.") from None
    except MismatchError as error:
        raise InputError(f"The weights of {name} do not fit its config.json: {error}. Fetch it again.") from None

    licence = repository.card().get("license")
    origin = Origin(
        Path(name).resolve().name if repository.is_local else str(name),
        repository.revision,
        ", ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence),
        *text.languages,
    )
    logger.warning(str(origin))
    # T5 also summarizes and answers. Cutting such an input into sentences, or checking it as a translation, ruins it.
    translates = family is not t5 or all(text.languages) or (prefix or "").lower().startswith("translate")
    options = DecodingOptions().with_changes(text_handling=translates)
    if architecture.max_positions:
        room = architecture.max_positions - len(text.source_prefix) - 1
        options = options.with_changes(max_source_pieces=min(options.max_source_pieces, room))
    languages = source_language or standard(text.languages[0]), target_language or standard(text.languages[1])
    return Stored(model, tokenizer, target_tokenizer, options, origin, languages)


def _rows(side: Side) -> Rows:
    special = side.special_ids
    keepers = {special[role]: role for role in (PAD, START, UNKNOWN, END)}  # a later role takes a shared row
    others = np.setdiff1d(np.arange(side.rows), special)
    return Rows(np.concatenate([special, others]), [role for role in range(END + 1) if role not in keepers.values()])


def _tokenizer(text: Text, side: Side) -> Tokenizer:
    if (highest := max(*side.pieces.values(), *side.special_ids)) >= side.rows:
        raise MismatchError(f"the tokenizer has the id {highest}, but vocab_size is {side.rows}")
    spelling = {index: piece for piece, index in side.pieces.items() if piece not in side.controls}
    known = spelling | {index: piece for piece, index in side.controls.items()}
    pieces, controls = list(SPECIAL_PIECES), []
    original_ids = _rows(side).original.tolist()
    for index in original_ids[END + 1 :]:
        spare = index not in known or known[index] in SPECIAL_PIECES
        pieces.append(f"<unused_{index}>" if spare else known[index])
        if spare or index not in spelling:
            controls.append(pieces[-1])
    prefixes = [text.source_prefix if side is text.source else [], text.target_prefix if side is text.target else []]
    if unspelt := [piece for prefix in prefixes for piece in prefix if piece not in pieces]:
        raise InputError(f"The model has no piece for {unspelt[0]!r} in its prefix. Choose another.")
    vocabulary = Vocabulary(tuple(pieces), tuple(original_ids), tuple(controls), *map(tuple, prefixes))
    return Tokenizer(side.segmenter, vocabulary=vocabulary)


def _model(architecture: Architecture, tensors: Tensors, source: Rows, target: Rows) -> Transformer:
    shared = "target_embedding/table" not in architecture.weights
    weights = {f"{'' if shared else 'target_'}embedding/output_bias": Weight((), optional=True), **architecture.weights}
    sizes = {"vocab_size": len(source.original), "target_vocab_size": None if shared else len(target.original)}
    config = TransformerConfig(**{**architecture.config, **sizes}, output_bias=True)
    _check_names(weights, tensors, architecture.unused)

    def converted(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if "embedding/" not in name:
            return _read(weights[name], tensors, shape[::-1]).T  # PyTorch's matrices are [outputs, inputs]
        rows = source if name == "embedding/table" else target
        count = len(rows.original) - len(rows.copies)
        if not name.endswith("bias"):
            return _read(weights[name], tensors, (count, *shape[1:]))[rows.original]
        bias = _read(weights[name], tensors, (1, count))[0, rows.original]
        bias[rows.copies] += COPY_BIAS
        return bias

    # A wrong size in the config must fail before that much is allocated.
    converted("embedding/table", (config.vocab_size, config.d_model))
    converted("encoder/layer_0/feed_forward/expand/kernel", (config.d_model, config.d_ff))
    model = Transformer(config, dtype="float32")
    variables = named_weights(model)
    assign_by_name(variables, ((name, converted(name, tuple(each.shape))) for name, each in variables.items()))
    return model


def _check_names(weights: Mapping[str, Weight], tensors: Tensors, unused: str) -> None:
    for weight in weights.values():
        if not (weight.optional or any(name in tensors for name in weight.names)):
            raise MismatchError(f"{weight.names[0]} is missing")
    wanted = {name for weight in weights.values() for name in weight.names}
    if leftover := [name for name in tensors if name not in wanted and not re.fullmatch(unused, name)]:
        raise MismatchError(f"{leftover[0]} is left over")


def _read(weight: Weight, tensors: Tensors, shape: tuple[int, ...]) -> np.ndarray:
    if not (stored := [name for name in weight.names if name in tensors]):
        return np.zeros(shape, np.float32)
    array = tensors[stored[0]]()
    if array.shape != shape:
        raise MismatchError(f"{stored[0]} has the shape {array.shape}, where {shape} is expected")
    if twin := next((name for name in stored[1:] if not np.array_equal(tensors[name](), array)), None):
        raise InputError(
            f"The model ties {twin} to {stored[0]}, but they are stored with different values. Its files are faulty: "
            "ask its makers, or try another --revision."
        )
    return array if weight.factor == 1 else array * np.float32(weight.factor)
