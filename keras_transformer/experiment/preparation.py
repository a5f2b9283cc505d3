"""All that a run reads and decides before it trains."""

import dataclasses
import json
import logging
import math
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from keras_transformer.config import TransformerConfig
from keras_transformer.data.batching.dataset import Batches
from keras_transformer.data.batching.shapes import ROW_MULTIPLE, USUAL_SHAPES, BatchShapes
from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.experiment import presets
from keras_transformer.experiment.corpus_summary import describe_epoch
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.settings import MODEL_NAMES, SPEECH_SCORES, Recipe, Settings
from keras_transformer.experiment.task_options import suited_to_corpus
from keras_transformer.experiment.texts import (
    Text,
    ValidationSet,
    digest_of,
    digest_of_bytes,
    open_texts,
    validation_sets,
)
from keras_transformer.experiment.tokenization import Tokenized, tokenize
from keras_transformer.experiment.training_pairs import TrainingPairs
from keras_transformer.model import Transformer
from keras_transformer.speech.batches import ClipBatches
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.storage import translator_folder
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.storage.weight_files import FREE_TO_EDIT
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path
from keras_transformer.support.languages import Languages
from keras_transformer.training.resume import updates_in
from keras_transformer.training.strategies import Strategy, always_compiles, check_reads_python_batches, devices_of
from keras_transformer.training.tf_data import BatchDataset

logger = logging.getLogger(__name__)


class Inputs(NamedTuple):
    texts: list[Text]
    parent: Stored | None  # the translator that is fine-tuned
    same_task: bool = False  # whether the task is known to be its parent's, as a student's is

    @property
    def tags(self) -> tuple[str, ...]:
        """The parent's, and then the corpora's. "" stands for text with none, and only beside others."""
        inherited = (self.parent.tags or ("",)) if self.parent else ()
        tags = tuple(dict.fromkeys([*inherited, *(text.tag for text in self.texts if text.corpus)]))
        return tags if any(tags) else ()

    @property
    def languages(self) -> Languages:
        """On each side, the one that all corpora agree on. One that states none is taken to be in its parent's."""
        inherited = self.parent.languages if self.parent else (None, None)
        stated = [text.corpus.languages for text in self.texts if text.corpus]
        stated += [inherited] if self.parent and len(self.tags) > 1 else []  # its tags still choose its languages
        sides = [{each[side] or inherited[side] for each in stated} for side in (0, 1)]
        source, target = (side.pop() if len(side) == 1 else None for side in sides)
        return source, target


class Speech(NamedTuple):
    """What only a run on clips has."""

    setup: SpeechSetup
    original: Transcriber | None  # the model that is fine-tuned
    validation: ClipBatches | None


class Plan(NamedTuple):
    recipe: Recipe  # with every choice filled in
    inputs: Inputs
    config: TransformerConfig
    tokenizers: tuple[Tokenizer, Tokenizer]
    dataset: BatchDataset
    validation: list[ValidationSet]
    max_length: int
    total_batches: int
    total_steps: int
    fixed: dict[str, Any]  # what must not change during the run, beyond what `fit` checks
    tokenized: Tokenized | None = None  # of a run on text
    speech: Speech | None = None

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def signer(self) -> str:
        """What tells this run's translators from others."""
        return json.dumps([self.dataset.batches.description, self.fixed], sort_keys=True)

    def with_model(self, model: Transformer, trained: bool = True) -> Stored:
        """A speech model is stored with the windows of this run, unless its weights are still its parent's."""
        inputs, options = self.inputs, DecodingOptions().with_changes(**self.recipe.decoding)
        origin = inputs.parent.origin if inputs.parent else None
        if self.speech:
            setup = inputs.parent.speech if inputs.parent and not trained else vars(self.speech.setup)
            language = self.settings.language
            return Stored(model, *self.tokenizers, options, origin, (language, language), speech=setup)
        return Stored(model, *self.tokenizers, options, origin, languages=inputs.languages, tags=inputs.tags)


def read_inputs(recipe: Recipe, corpus: Corpus | None, validation: Corpus | None) -> Inputs:
    if recipe.settings.language or recipe.settings.best_by in SPEECH_SCORES:
        raise InputError("language, wer and cer are for speech. Leave them out, or give a table with audio and text.")
    texts, init_from = open_texts(recipe.settings, corpus, validation), recipe.settings.init_from
    inputs = Inputs(texts, translator_folder.load(local_path(init_from)) if init_from else None)
    if inputs.tags and inputs.parent and inputs.parent.tokenizer.is_byte_level:  # the tag's space would join a word
        raise InputError(f"{init_from} has byte-level pieces, which take no tags. Put a word before each source.")
    if texts[0].validation and texts[0].tag not in (inputs.tags or [""]):
        raise InputError(
            "The validation text must have a tag that the model trains with. Give it with --tag, or name the text "
            "inside its corpus's --mix, with valid_source and valid_target."
        )
    if (tag := recipe.decoding.get("tag")) and tag not in inputs.tags:
        raise InputError(f"[decoding] chooses the tag {tag!r}, which no corpus has. Give it to one, or leave it out.")
    return inputs


def make_plan(recipe: Recipe, inputs: Inputs, folder: RunFolder, strategy: Strategy) -> Plan:
    check_reads_python_batches(strategy)
    settings = presets.with_preset(recipe.settings, inputs.parent.model.config.d_model if inputs.parent else 0)
    max_length = _max_length(settings, recipe.model, inputs.parent)
    shapes_of = partial(batch_shapes, settings, folder, strategy)
    training_pairs = TrainingPairs(inputs.texts, settings.seed)
    tokenized = tokenize(settings, training_pairs, inputs.parent, folder, max_length, shapes_of)
    settings, store = presets.fill(settings, batch_tokens=tokenized.batch_tokens), tokenized.store
    shapes = shapes_of(tokenized.batch_tokens)
    if always_compiles(strategy) and not shapes.are_fixed:
        logger.warning("This run began with batches of many shapes. Here each is compiled, so its first epoch is slow.")
    batches = Batches(store, tokenized.tokenizers, shapes, settings.seed, settings.token_dropout)
    store.warn_of_losses(max_length)
    describe_epoch(batches.pairs_by_corpus, store.contents.passes)

    decoding, inputs = _for_the_task(recipe, inputs, training_pairs, tokenized, folder, max_length)
    recipe = dataclasses.replace(recipe, settings=settings, decoding=decoding)
    validation = validation_sets(inputs.texts, tokenized.findings.held_out)
    fixed = {"validation text": digest_of(chain.from_iterable(each.corpus for each in validation))}
    plan = plan_for_batches(recipe, inputs, tokenized.tokenizers, batches, validation, max_length, fixed)
    return plan._replace(tokenized=tokenized)


def batch_shapes(settings: Settings, folder: RunFolder, strategy: Strategy, batch_tokens: int) -> BatchShapes:
    """A run keeps the batches that it began with, so that it can go on with other devices or another back end."""
    if state := folder.checkpoints.latest_state():
        begun = state["settings"]
        return BatchShapes(batch_tokens, begun.get("static_shapes"), begun.get("number of batch shapes", USUAL_SHAPES))
    if settings.xla or always_compiles(strategy):
        return BatchShapes(batch_tokens, math.lcm(ROW_MULTIPLE, devices_of(strategy).replicas))
    return BatchShapes(batch_tokens)


def plan_for_batches(
    recipe: Recipe,
    inputs: Inputs,
    tokenizers: tuple[Tokenizer, Tokenizer],
    batches: Batches | ClipBatches,
    validation: list[ValidationSet],
    max_length: int,
    fixed: dict[str, Any],
) -> Plan:
    """The run's length, its model and its rate, for text and for speech alike."""
    settings, parent = recipe.settings, inputs.parent.model if inputs.parent else None
    total_batches = _total_batches(settings, len(batches))
    total_steps = updates_in(total_batches, len(batches), settings.accumulation_steps)
    defaults = presets.model_defaults(settings, total_batches / len(batches)) if isinstance(batches, Batches) else {}
    config = _model_config(settings, defaults | recipe.model, *tokenizers, parent)
    weight = presets.typical_weight(parent) if parent and settings.learning_rate is None else 0.0
    recipe = dataclasses.replace(
        recipe,
        settings=presets.with_rate(settings, config.d_model, total_steps, weight),
        model={name: getattr(config, name) for name in MODEL_NAMES},
    )
    start = None if parent is None else digest_of_bytes(weight.numpy().tobytes() for weight in parent.weights)
    fixed = {**fixed, "init_from": start, "lora_rank": settings.lora_rank}
    dataset = BatchDataset(batches)
    return Plan(recipe, inputs, config, tokenizers, dataset, validation, max_length, total_batches, total_steps, fixed)


def _for_the_task(
    recipe: Recipe, inputs: Inputs, pairs: TrainingPairs, tokenized: Tokenized, folder: RunFolder, max_length: int
) -> tuple[dict[str, Any], Inputs]:
    """The user's decoding options, over those that suit the corpus, over the parent's. A run decides only once."""
    parent, chosen = inputs.parent, recipe.decoding
    suited: dict[str, Any] = {}
    languages = parent.languages if parent else (None, None)
    if folder.has_begun:  # `chosen` has what it decided, but TOML cannot say that something is unset
        suited = {"max_length": None, "no_repeat_ngram": None, "keep": (), "glossary": ()} if parent else {}
        languages = folder.languages() or languages
    elif not inputs.same_task:
        truncate = recipe.settings.truncate
        suited, languages = suited_to_corpus(pairs, tokenized.tokenizers, parent, chosen, max_length, truncate)
    if parent is None:
        return {**suited, **chosen}, inputs
    options = parent.options.with_changes(**suited).with_changes(**chosen)
    return vars(options), inputs._replace(parent=parent._replace(languages=languages))


def _max_length(settings: Settings, overrides: dict[str, Any], parent: Stored | None) -> int:
    """Learned positions must have room for the end token too, and for what an imported model puts around a text."""
    if parent:
        config, source = parent.model.config, parent.tokenizer
        added = max(len(source.source_prefix) + len(source.source_suffix), len(parent.target_tokenizer.target_prefix))
    else:
        config, added = TransformerConfig.preset(str(settings.preset), vocab_size=4, **overrides), 0
    room = config.max_positions - added - 1
    return min(settings.max_length, room) if config.positions == "learned" else settings.max_length


def _total_batches(settings: Settings, epoch_batches: int) -> int:
    if settings.steps is None:
        return (settings.epochs or 0) * epoch_batches
    epochs, steps = divmod(settings.steps, math.ceil(epoch_batches / settings.accumulation_steps))
    return epochs * epoch_batches + steps * settings.accumulation_steps


def _model_config(
    settings: Settings, overrides: dict[str, Any], source: Tokenizer, target: Tokenizer, parent: Transformer | None
) -> TransformerConfig:
    if parent is None:
        own_target = target is not source or (settings.target_vocab_size and not settings.tokenizer_from)
        sizes = {"vocab_size": source.vocab_size, "target_vocab_size": target.vocab_size if own_target else None}
        return TransformerConfig.preset(str(settings.preset), **sizes, **overrides)
    for name, value in overrides.items():
        if name not in FREE_TO_EDIT and value != getattr(parent.config, name):
            raise InputError(f"{name} cannot change in fine-tuning: it comes from {settings.init_from}. Leave it out.")
    target_size = None if parent.config.target_vocab_size is None else target.vocab_size
    return dataclasses.replace(parent.config, **overrides, vocab_size=source.vocab_size, target_vocab_size=target_size)
