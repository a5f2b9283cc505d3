"""From a run's text to its tokenizers and tokenized pairs, or from its folder if that has kept them."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from keras_transformer.data.batching.shapes import BatchShapes
from keras_transformer.data.batching.store import PairStore
from keras_transformer.data.batching.store_cache import kept
from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.tokenizer.growth import is_grown_from
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.experiment import presets
from keras_transformer.experiment.corpus_summary import describe_texts
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.growing import grown_tokenizers
from keras_transformer.experiment.settings import Settings
from keras_transformer.experiment.training_pairs import VOCABULARY_PAIRS, Findings, TrainingPairs
from keras_transformer.storage import migrations, translator_folder
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.files import local_path

logger = logging.getLogger(__name__)


class Tokenized(NamedTuple):
    tokenizers: tuple[Tokenizer, Tokenizer]
    batch_tokens: int
    store: PairStore
    findings: Findings
    key: str | None  # to keep the store under, unless the folder has it


def tokenize(
    settings: Settings,
    training_pairs: TrainingPairs,
    parent: Stored | None,
    folder: RunFolder,
    max_length: int,
    shapes_of: Callable[[int], BatchShapes],
) -> Tokenized:
    """`shapes_of` takes the batch's tokens, which may be chosen only here."""
    fingerprints = [text.fingerprint() for text in training_pairs.texts]

    def key(tokenizers: tuple[Tokenizer, Tokenizer], batch_tokens: int) -> str:
        row_multiple = shapes_of(batch_tokens).row_multiple or False
        recipe = json.dumps([fingerprints, settings.seed, max_length, batch_tokens, row_multiple]).encode()
        return hashlib.sha256(recipe + b"".join(each.identity for each in tokenizers)).hexdigest()

    given, batch_tokens = _given_tokenizers(settings, parent, folder), settings.batch_tokens
    if given and batch_tokens and (found := kept(folder.text.tokenized, key(given, batch_tokens))):
        logger.info(f"The text is unchanged, so its tokenized pairs come from {folder.text.tokenized}.")
        describe_texts(training_pairs.texts, findings := Findings(*found[1]), parent)
        return Tokenized(given, batch_tokens, found[0], findings, None)

    describe_texts(training_pairs.texts, findings := training_pairs.findings(), parent)
    batch_tokens = batch_tokens or presets.batch_tokens(settings, training_pairs.target_bytes())
    if parent and not given:
        given = grown_tokenizers(parent, list(chain.from_iterable(training_pairs.sample(VOCABULARY_PAIRS))), settings)
    tokenizers = given or _learnt_tokenizers(settings, training_pairs.for_vocabulary(), folder)
    store = PairStore.of(
        training_pairs.corpora(),
        tokenizers,
        max_length,
        shapes_of(batch_tokens).plan,
        weights=training_pairs.weights,
        by_word=not given,
        truncate=settings.truncate,
    )
    return Tokenized(tokenizers, batch_tokens, store, findings, key(tokenizers, batch_tokens))


def _given_tokenizers(
    settings: Settings, parent: Stored | None, folder: RunFolder
) -> tuple[Tokenizer, Tokenizer] | None:
    if parent and folder.checkpoints.paths():
        # Those of another parent will not do. The checkpoint then says that it has changed.
        old, stored = (parent.tokenizer, parent.target_tokenizer), folder.tokenizers()
        return stored if stored and all(map(is_grown_from, stored, old)) else old
    if settings.tokenizer_from:
        return translator_folder.load_tokenizers(local_path(settings.tokenizer_from))
    return folder.tokenizers()


def _learnt_tokenizers(settings: Settings, pairs: Iterable[Pair], folder: RunFolder) -> tuple[Tokenizer, Tokenizer]:
    assert settings.vocab_size  # the preset has filled it in
    logger.info("Learning the vocabulary.")
    begun = folder.checkpoints.paths()
    learn = partial(migrations.tokenizer_of_format_1, Tokenizer.train) if begun else Tokenizer.train
    if settings.target_vocab_size is None:
        shared = learn(pairs, vocab_size=settings.vocab_size)
        return shared, shared
    source = learn(pairs, side="source", vocab_size=settings.vocab_size)
    return source, learn(pairs, side="target", vocab_size=settings.target_vocab_size)
