"""All that a run reads and decides before it trains."""

import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.config import TransformerConfig
from keras_transformer.data.batching import STATIC_ROW_MULTIPLE, make_dataset
from keras_transformer.data.corpus import Corpus
from keras_transformer.data.position import BatchDataset
from keras_transformer.errors import InputError
from keras_transformer.experiment import presets
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.settings import MODEL_FIELDS, Recipe, Settings
from keras_transformer.files import local_path
from keras_transformer.model import Transformer
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.resume import updates_in
from keras_transformer.training.strategies import on_remote_tpu, on_tpu
from keras_transformer.translation import storage
from keras_transformer.translation.options import DecodingOptions
from keras_transformer.translation.storage import Stored

logger = logging.getLogger(__name__)

FREE_IN_FINE_TUNING = ("dropout", "attention_dropout")


class Inputs(NamedTuple):
    corpus: Corpus
    held_out: Corpus | None
    parent: Stored | None  # the translator that is fine-tuned


class Plan(NamedTuple):
    recipe: Recipe  # with every choice filled in
    inputs: Inputs
    config: TransformerConfig
    tokenizers: tuple[Tokenizer, Tokenizer]
    dataset: BatchDataset
    max_length: int
    total_batches: int
    total_steps: int
    fixed: dict[str, Any]  # what must not change during the run, beyond what `fit` checks

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def signer(self) -> str:
        """What tells this run's translators from others."""
        return json.dumps([self.dataset.batches.description, self.fixed], sort_keys=True)

    def with_model(self, model: Transformer) -> Stored:
        origin = self.inputs.parent.origin if self.inputs.parent else None
        return Stored(model, *self.tokenizers, DecodingOptions(**self.recipe.decoding), origin)


def read_inputs(settings: Settings, corpus: Corpus | None, held_out: Corpus | None) -> Inputs:
    if corpus and any((settings.source, settings.target, settings.table, settings.dataset)):
        raise InputError("Name the text in one way: corpus, source with target, table, or dataset.")
    corpus, held_out = corpus or settings.open("train"), held_out or settings.open_validation()
    if held_out is None and (settings.patience or settings.validate_every):
        raise InputError("patience and validate_every need validation text. Give --valid-source and --valid-target.")
    return Inputs(corpus, held_out, storage.load(local_path(settings.init_from)) if settings.init_from else None)


def make_plan(recipe: Recipe, inputs: Inputs, folder: RunFolder, strategy: tf.distribute.Strategy) -> Plan:
    parent = inputs.parent.model if inputs.parent else None
    settings = presets.with_preset(recipe.settings, parent.config.d_model if parent else 0)
    settings = presets.with_batch_size(settings, inputs.corpus)
    max_length = _max_length(settings, recipe.model, parent)
    tokenizers = _tokenizers(settings, inputs, folder)
    dataset = _dataset(settings, inputs.corpus, tokenizers, max_length, strategy)

    epoch_batches = len(dataset.batches)
    total_batches = _total_batches(settings, epoch_batches)
    total_steps = updates_in(total_batches, epoch_batches, settings.accumulation_steps)
    overrides = {**presets.model_defaults(settings, total_batches / epoch_batches), **recipe.model}
    config = _config(settings, overrides, *tokenizers, parent)
    options = (inputs.parent.options if inputs.parent else DecodingOptions()).with_changes(**recipe.decoding)
    resolved = Recipe(
        presets.with_rate(settings, config.d_model, total_steps, presets.typical_weight(parent) if parent else None),
        {field.name: getattr(config, field.name) for field in MODEL_FIELDS},
        vars(options) if parent else recipe.decoding,
    )
    fixed = {
        "validation text": _digest("\t".join(pair).encode() for pair in inputs.held_out or ()),
        "init_from": parent and _digest(weight.numpy().tobytes() for weight in parent.weights),
        "lora_rank": settings.lora_rank,
    }
    return Plan(resolved, inputs, config, tokenizers, dataset, max_length, total_batches, total_steps, fixed)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _tokenizers(settings: Settings, inputs: Inputs, folder: RunFolder) -> tuple[Tokenizer, Tokenizer]:
    if inputs.parent:
        return inputs.parent.tokenizer, inputs.parent.target_tokenizer
    if settings.tokenizer_from:
        return storage.load_tokenizers(local_path(settings.tokenizer_from))
    if stored := folder.tokenizers():
        return stored
    logger.info("Learning the vocabulary.")
    if settings.target_vocab_size is None:
        shared = Tokenizer.train(inputs.corpus, vocab_size=settings.vocab_size)
        return shared, shared
    source = Tokenizer.train(inputs.corpus, vocab_size=settings.vocab_size, side="source")
    return source, Tokenizer.train(inputs.corpus, vocab_size=settings.target_vocab_size, side="target")


def _dataset(
    settings: Settings,
    corpus: Corpus,
    tokenizers: tuple[Tokenizer, Tokenizer],
    max_length: int,
    strategy: tf.distribute.Strategy,
) -> BatchDataset:
    if on_remote_tpu(strategy):
        raise InputError("A remote TPU cannot read this process's batches. Train on its own VM, with TPU_NAME=local.")
    return make_dataset(
        corpus,
        tokenizers[0],
        target_tokenizer=tokenizers[1],
        batch_tokens=settings.batch_tokens or 0,
        max_length=max_length,
        seed=settings.seed,
        token_dropout=settings.token_dropout,
        static_shapes=settings.xla or on_tpu(strategy),
        replicas=math.lcm(STATIC_ROW_MULTIPLE, strategy.num_replicas_in_sync),
    )


def _max_length(settings: Settings, overrides: dict[str, Any], parent: Transformer | None) -> int:
    """Learned positions must have room for the end token too."""
    config = parent.config if parent else TransformerConfig.preset(str(settings.preset), vocab_size=4, **overrides)
    return min(settings.max_length, config.max_positions - 1) if config.positions == "learned" else settings.max_length


def _total_batches(settings: Settings, epoch_batches: int) -> int:
    if settings.steps is None:
        return (settings.epochs or 0) * epoch_batches
    epochs, steps = divmod(settings.steps, math.ceil(epoch_batches / settings.accumulation_steps))
    return epochs * epoch_batches + steps * settings.accumulation_steps


def _config(
    settings: Settings, overrides: dict[str, Any], source: Tokenizer, target: Tokenizer, parent: Transformer | None
) -> TransformerConfig:
    if parent is None:
        own_target = target is not source or (settings.target_vocab_size and not settings.tokenizer_from)
        sizes = {"vocab_size": source.vocab_size, "target_vocab_size": target.vocab_size if own_target else None}
        return TransformerConfig.preset(str(settings.preset), **sizes, **overrides)
    for name, value in overrides.items():
        if name not in FREE_IN_FINE_TUNING and value != getattr(parent.config, name):
            raise InputError(f"{name} cannot change in fine-tuning: it comes from {settings.init_from}. Leave it out.")
    return dataclasses.replace(parent.config, **overrides)
