"""The decoding options that a run takes from its corpus: text handling, and how long sources and outputs may be."""

import logging
import math
from itertools import chain
from typing import Any

import numpy as np

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import HANDLING, NO_HANDLING, SENTENCE_BYTES, DecodingOptions
from keras_transformer.experiment.task import differ, is_translation, not_contradicted
from keras_transformer.experiment.training_pairs import TrainingPairs
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.languages import Languages
from keras_transformer.translation.handling.defaults import handling_for

logger = logging.getLogger(__name__)

SAMPLED_PAIRS = 4000
COVERED = 0.999  # of the pairs, by the output limit. The rest may be noise
HEADROOM, SPARE_PIECES = 1.5, 20  # for text that is unlike the sample
NOTICEABLE = 0.01
BYTES_PER_PIECE = 16  # more than text ever has on average


def suited_to_corpus(
    training_pairs: TrainingPairs,
    tokenizers: tuple[Tokenizer, Tokenizer],
    parent: Stored | None,
    chosen: dict[str, Any],
    max_length: int,
    truncate: bool,
) -> tuple[dict[str, Any], Languages]:
    """Changes to the parent's options or to the defaults, and those of the parent's languages that still hold."""
    samples = training_pairs.sample(SAMPLED_PAIRS)
    pairs = [pair for pair in chain.from_iterable(samples) if all(pair)]
    stated = [text.corpus.languages for text in training_pairs.training if text.corpus]
    shown = {is_translation(sample, languages) for sample, languages in zip(samples, stated, strict=True) if sample}
    before, inherited = (parent.options, parent.languages) if parent else (DecodingOptions(), (None, None))
    translated = all(inherited) or before.retry
    translates = False not in shown and (True in shown or translated)

    languages = not_contradicted(inherited, pairs) if translates and any(inherited) else (None, None)
    same_task = translates == translated and languages == inherited and not any(differ(inherited, s) for s in stated)
    if parent:
        _tell_of_prefix(parent, same_task)
    options: dict[str, Any] = {**NO_HANDLING} if not translates else {} if same_task else {"glossary": ()}
    is_open = not chosen.keys() >= set(HANDLING)
    if is_open and translates:
        options |= handling_for(pairs)
    elif is_open:
        logger.info(
            "The corpus does not show that the task is translation, so there is no text handling, and outputs are "
            "not checked. If it is, give --text-handling (text_handling=True in Python)."
        )

    if truncate:  # the model has never read more
        options |= {"truncate": True, "max_source_pieces": max_length}
    elif max_length > before.max_source_pieces:
        options["max_source_pieces"] = max_length
    if not translates and BYTES_PER_PIECE * max_length > SENTENCE_BYTES:
        options["max_source_bytes"] = BYTES_PER_PIECE * max_length
    if pairs:
        options |= _for_outputs(pairs, tokenizers, before, translates, max_length if truncate else None)
    return options, languages


def output_limit(sources: np.ndarray, targets: np.ndarray, translates: bool) -> dict[str, Any]:
    """From lengths in pieces. Translation keeps the paper's limit if it is enough."""
    ratio, extra = DecodingOptions.length_ratio, DecodingOptions.extra_length
    if not (translates and np.mean(targets < ratio * sources + extra) >= COVERED):
        slope = max(np.cov(sources, targets, bias=True)[0, 1] / sources.var(), 0) if sources.var() else 0
        rest = max(np.quantile(targets - slope * sources, COVERED), 0)
        ratio, extra = min(math.ceil(100 * HEADROOM * slope) / 100, 64), math.ceil(HEADROOM * rest) + SPARE_PIECES
    return {"max_length": None, "length_ratio": ratio, "extra_length": min(extra, 16384)}


def _for_outputs(
    pairs: list[Pair],
    tokenizers: tuple[Tokenizer, Tokenizer],
    before: DecodingOptions,
    translates: bool,
    cut: int | None,
) -> dict[str, Any]:
    """The limit, and an end to those of the parent's rules that would keep the model from writing these targets."""
    sources, targets = (each.tokenize(side) for each, side in zip(tokenizers, zip(*pairs, strict=True), strict=True))
    lengths = targets.row_lengths().numpy()
    options = output_limit(sources.row_lengths().numpy().clip(0, cut), lengths, translates)
    if np.mean(lengths < before.min_length) > NOTICEABLE:
        options["min_length"] = DecodingOptions.min_length
    if (size := before.no_repeat_ngram) and np.mean([_repeats(ids, size) for ids in targets.to_list()]) > NOTICEABLE:
        options["no_repeat_ngram"] = None
    return options


def _repeats(ids: list[int], size: int) -> bool:
    runs = [tuple(ids[at : at + size]) for at in range(len(ids) - size + 1)]
    return len(set(runs)) < len(runs)


def _tell_of_prefix(parent: Stored, same_task: bool) -> None:
    """It is part of the tokenizer, so it stays. Language tokens spell no text, and have only their names."""
    words = parent.tokenizer.detokenize([parent.tokenizer.source_prefix]).numpy()[0].decode()
    if same_task:
        if words:
            logger.info(f"The model reads {words!r} before each source, as it did.")
    elif words or any(parent.languages):
        task = " to ".join(code or "?" for code in parent.languages) if any(parent.languages) else "another task"
        logger.warning(
            f"The model was set up for {task}, and this corpus is not"
            + (f". It still reads {words!r} before each source" if words else "")
            + ". It can learn the new task, but an import with a prefix or languages that suit it is a better start."
        )
