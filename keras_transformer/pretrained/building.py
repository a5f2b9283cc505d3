"""A tokenizer and a model of ours, from what a family's file says of a published one.

Our ids 0 to 3 are padding, unknown, start and end, so the rows of each table are reordered. Most families give two
of those roles to one token. Its row is then copied, and a bias keeps the copy out of the softmax.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary
from keras_transformer.layers.blank import blank_weights
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.pretrained.family import Architecture, Side, Text, Weight
from keras_transformer.pretrained.hub import Repository
from keras_transformer.storage.origin import Origin
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import Languages
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN
from keras_transformer.training.weights import MismatchError, assign_by_name

logger = logging.getLogger(__name__)

FIRST_TOKEN = "<bos>"  # a published "<s>" that is not the decoder's start, as ours is
COPY_BIAS = -30.0  # e^-30 is lost in float32's rounding
BY_PIECE = re.compile(r"(target_)?embedding/(table|output_table|output_bias)")  # weights with a row for each id
BY_POSITION = re.compile(r"(\w+|front_end/.+)/positions/table")  # not the attention's own, which T5 has
Tensors = Mapping[str, Callable[[], np.ndarray]]


def copied_roles(original_ids: Sequence[int]) -> list[int]:
    """Our ids whose row another has too."""
    keepers = {original_ids[role]: role for role in (PAD, START, UNKNOWN, END)}  # a later role takes a shared row
    return [role for role in range(END + 1) if role not in keepers.values()]


def origin_of(repository: Repository, languages: Languages) -> Origin:
    """It also tells the user the licence."""
    licence = repository.card().get("license")
    origin = Origin(
        Path(repository.name).resolve().name if repository.is_local else repository.name,
        repository.revision,
        ", ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence),
        *languages,
        repository.json("config.json")["model_type"],
    )
    logger.warning(str(origin))
    return origin


def build_tokenizer(text: Text, side: Side) -> Tokenizer:
    spelling = {index: piece for piece, index in side.pieces.items() if piece not in side.controls}
    if (highest := max(*spelling, *side.special_ids)) >= side.rows:
        raise MismatchError(f"the tokenizer has the id {highest}, but vocab_size is {side.rows}")
    known = spelling | {index: piece for piece, index in side.controls.items()}
    pieces, controls = list(SPECIAL_PIECES), []
    original_ids = side.original_ids
    for index in original_ids[END + 1 :]:
        piece = FIRST_TOKEN if known.get(index) == "<s>" else known.get(index, "<pad>")
        pieces.append(f"<unused_{index}>" if piece in SPECIAL_PIECES else piece)
        if pieces[-1] != spelling.get(index):
            controls.append(pieces[-1])
    renamed = {known[index]: piece for index, piece in zip(original_ids, pieces, strict=True) if index in known}

    def framing(wanted: Sequence[str], of: Side) -> tuple[str, ...]:
        if side is of and (unspelt := [piece for piece in wanted if piece not in renamed]):
            raise InputError(f"The model has no piece for {unspelt[0]!r} in its prefix. Choose another.")
        return tuple(renamed[piece] for piece in wanted if side is of)

    prefixes = framing(text.source_prefix, text.source), framing(text.target_prefix, text.target)
    suffix = framing(text.source_suffix, text.source)
    with_an_id = set(pieces[END + 1 :])
    added = tuple(token for token in side.added if token in with_an_id)
    vocabulary = Vocabulary(tuple(pieces), tuple(original_ids), tuple(controls), *prefixes, suffix, added)
    return Tokenizer(side.segmenter, vocabulary=vocabulary)


def build_model(architecture: Architecture, tensors: Tensors, text: Text, **arguments: Any) -> Transformer:
    """`arguments` are for `Transformer`."""
    source, target = text.source.original_ids, text.target.original_ids
    shared = "target_embedding/table" not in architecture.weights
    sizes = {"vocab_size": len(source), "target_vocab_size": None if shared else len(target)}
    config = TransformerConfig(**{**architecture.config, **sizes}, output_bias=True, train_output_bias=False)
    weights = architecture.weights
    _check_names(weights, tensors, architecture.unused)

    def converted(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if BY_POSITION.fullmatch(name):
            skipped = weights[name].first_row
            return _read(weights[name], tensors, (skipped + shape[0], *shape[1:]))[skipped:]
        if not BY_PIECE.fullmatch(name):
            return _read(weights[name], tensors, shape[::-1]).T  # PyTorch's matrices are [outputs, inputs]
        ids, rows = (source, text.source.rows) if name == "embedding/table" else (target, text.target.rows)
        if not name.endswith("bias"):
            return _read(weights[name], tensors, (rows, *shape[1:]))[ids]
        bias = _read(weights.get(name, Weight(())), tensors, (1, rows))[0, ids]
        bias[copied_roles(ids)] += COPY_BIAS
        return bias

    # A wrong size in the config must fail before that much is allocated.
    converted("embedding/table", (config.vocab_size, config.d_model))
    converted("encoder/layer_0/feed_forward/expand/kernel", (config.d_model, config.d_ff))
    with blank_weights():
        model = Transformer(config, dtype="float32", **arguments)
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
