"""All that a run decides before it trains: the tokenizer, the batches, the model's config and the length."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.config import TransformerConfig
from keras_transformer.data.batching import STATIC_ROW_MULTIPLE, make_dataset
from keras_transformer.data.corpus import Corpus
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.errors import InputError
from keras_transformer.run import presets
from keras_transformer.run.settings import MODEL_FIELDS, Recipe, Settings
from keras_transformer.training.resume import updates_in
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    recipe: Recipe  # with every choice filled in
    config: TransformerConfig
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    dataset: tf.data.Dataset
    max_length: int
    total_batches: int
    total_steps: int


def make_plan(
    recipe: Recipe, corpus: Corpus, held_out: Corpus | None, parent: Translator | None, strategy: tf.distribute.Strategy
) -> Plan:
    settings, max_length = recipe.settings, _max_length(recipe, parent)
    lender = Translator.load(settings.tokenizer_from) if settings.tokenizer_from else parent
    tokenizer, target_tokenizer = (
        (lender.tokenizer, lender.target_tokenizer) if lender else _learn_pieces(corpus, settings)
    )
    dataset = make_dataset(
        corpus,
        tokenizer,
        target_tokenizer=target_tokenizer,
        batch_tokens=settings.batch_tokens or 0,
        max_length=max_length,
        seed=settings.seed,
        token_dropout=settings.token_dropout,
        static_shapes=settings.xla or isinstance(strategy, tf.distribute.TPUStrategy),
        replicas=math.lcm(STATIC_ROW_MULTIPLE, strategy.num_replicas_in_sync),
    )
    # A checkpoint refuses a change to anything in the description.
    dataset.batches.description["validation text"] = _digest("\t".join(pair).encode() for pair in held_out or ())
    dataset.batches.description["init_from"] = parent and _digest(w.tobytes() for w in parent.model.get_weights())

    epoch_batches = len(dataset.batches)
    total_batches = _total_batches(settings, epoch_batches)
    total_steps = updates_in(total_batches, epoch_batches, settings.accumulation_steps)
    overrides = {**presets.model_defaults(settings, total_batches / epoch_batches), **recipe.model}
    config = _config(settings, overrides, tokenizer, target_tokenizer, parent)
    resolved = Recipe(
        presets.with_rate(settings, config.d_model, total_steps),
        {field.name: getattr(config, field.name) for field in MODEL_FIELDS},
        {**(vars(parent.options) if parent else {}), **recipe.decoding},
    )
    return Plan(resolved, config, tokenizer, target_tokenizer, dataset, max_length, total_batches, total_steps)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _learn_pieces(corpus: Corpus, settings: Settings) -> tuple[Tokenizer, Tokenizer]:
    logger.info("Learning the vocabulary.")
    if settings.target_vocab_size is None:
        shared = Tokenizer.train(corpus, vocab_size=settings.vocab_size)
        return shared, shared
    source = Tokenizer.train(corpus, vocab_size=settings.vocab_size, side="source")
    return source, Tokenizer.train(corpus, vocab_size=settings.target_vocab_size, side="target")


def _max_length(recipe: Recipe, parent: Translator | None) -> int:
    """Learned positions must have room for the end token too."""
    config = (
        parent.model.config
        if parent
        else TransformerConfig.preset(str(recipe.settings.preset), vocab_size=4, **recipe.model)
    )
    learned = config.positions == "learned"
    return min(recipe.settings.max_length, config.max_positions - 1) if learned else recipe.settings.max_length


def _total_batches(settings: Settings, epoch_batches: int) -> int:
    if settings.steps is None:
        return (settings.epochs or 0) * epoch_batches
    epochs, steps = divmod(settings.steps, math.ceil(epoch_batches / settings.accumulation_steps))
    return epochs * epoch_batches + steps * settings.accumulation_steps


def _config(
    settings: Settings, overrides: dict[str, Any], tokenizer: Tokenizer, target: Tokenizer, parent: Translator | None
) -> TransformerConfig:
    if parent is None:
        sizes = {
            "vocab_size": tokenizer.vocab_size,
            "target_vocab_size": None if target is tokenizer else target.vocab_size,
        }
        return TransformerConfig.preset(str(settings.preset), **sizes, **overrides)
    for name, value in overrides.items():
        if name != "dropout" and value != getattr(parent.model.config, name):
            raise InputError(f"{name} cannot change in fine-tuning: it comes from {settings.init_from}. Leave it out.")
    return dataclasses.replace(parent.model.config, **overrides)
