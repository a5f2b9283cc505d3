"""What a run says about its text before it trains, so that a mistake shows in the first minute."""

import logging
import re
from collections.abc import Sequence

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.corpus.direction import warn_if_reversed
from keras_transformer.experiment.task import differ
from keras_transformer.experiment.texts import Text, validation_sets
from keras_transformer.experiment.training_pairs import Findings
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.languages import Languages

logger = logging.getLogger(__name__)

SHOWN_CHARACTERS = 55


def describe_texts(texts: Sequence[Text], findings: Findings, parent: Stored | None) -> None:
    training = [(text.corpus, text.tag) for text in texts if text.corpus]
    for number, ((corpus, tag), pairs) in enumerate(zip(training, findings.first_pairs, strict=True), start=1):
        title = f"Corpus {number}" if len(training) > 1 else "The corpus"
        logger.info(f"{title}{f' has the tag {tag!r} and' if tag else ''} is read {_direction(corpus)}. It starts:")
        for source, target in pairs:
            logger.info(f"  {_shown(source)} -> {_shown(target)}")
        if parent:
            warn_if_reversed(corpus.languages, parent.languages)
        if parent and parent.tags and not tag and "" not in parent.tags:
            logger.warning(
                f"The translator was trained with the tags {', '.join(parent.tags)}, but {corpus.name} has none. "
                "To improve what one of them chooses, give it with --tag."
            )
    for text in texts:
        if text.corpus and text.validation and differ(ours := text.corpus.languages, text.validation.languages):
            logger.warning(
                f"The validation text is read {_direction(text.validation)}, but its corpus goes from "
                f"{_phrase(ours)}. Check that both are the right way round."
            )
    _describe_validation(texts, findings)


def describe_epoch(pairs: Sequence[int], passes: Sequence[float]) -> None:
    for number, (count, times) in enumerate(zip(pairs, passes, strict=True) if len(pairs) > 1 else (), start=1):
        logger.info(
            f"Corpus {number} gives {count / sum(pairs):.0%} of an epoch: {count:,} pairs, or {times:,.2f} passes."
        )


def _describe_validation(texts: Sequence[Text], findings: Findings) -> None:
    if held := sum(map(len, findings.held_out)):
        logger.info(
            f"Held out {held:,} pairs for validation. {findings.removed - held:,} more have their sources, and do "
            "not train either."
        )
    for each, seen in zip(validation_sets(texts, findings.held_out), findings.seen, strict=True):
        if seen:
            logger.warning(
                f"{seen:,} of the {len(each.pairs):,} validation sources in {each.corpus.name} are also in the "
                "training text, which raises the scores. `keras-transformer clean` can remove them."
            )


def _direction(corpus: Corpus) -> str:
    """With the corpus's name, which a table's direction leaves out, and its languages."""
    name = [] if re.split(", | and ", corpus.name)[0] in corpus.direction else [corpus.name]
    details = "; ".join([*name, *([_phrase(corpus.languages)] if any(corpus.languages) else [])])
    return f"{corpus.direction} ({details})" if details else corpus.direction


def _phrase(languages: Languages) -> str:
    return " to ".join(language or "an unknown language" for language in languages)


def _shown(text: str) -> str:
    """Quoted, so that no control character reaches the terminal."""
    return repr(text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 1]}…")
