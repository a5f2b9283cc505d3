"""What a run says about its text before it trains, so that a mistake shows in the first minute."""

import logging
from collections.abc import Sequence

from keras_transformer.data.corpus import Corpus
from keras_transformer.experiment.reading import Findings
from keras_transformer.experiment.texts import Text, validation_sets
from keras_transformer.formats.direction import Languages, same_language
from keras_transformer.translation.storage import Stored

logger = logging.getLogger(__name__)

SHOWN_CHARACTERS = 55
SWAP = "swap --source and --target, or --source-column and --target-column"


def describe_texts(texts: Sequence[Text], findings: Findings, parent: Stored | None) -> None:
    training = [(text.corpus, text.tag) for text in texts if text.corpus]
    for (corpus, tag), pairs in zip(training, findings.first_pairs, strict=True):
        logger.info(f"{_title(corpus)}{f', with the tag {tag!r}' if tag else ''}. It starts:")
        for source, target in pairs:
            logger.info(f"  {_shown(source)} -> {_shown(target)}")
        if parent and _reversed(corpus.languages, parent.languages):
            logger.warning(
                f"The translator goes {_phrase(parent.languages)}, but {corpus.name} is read "
                f"{_phrase(corpus.languages)}. Unless you mean to turn it round, {SWAP}."
            )
        if parent and parent.tags and not tag and "" not in parent.tags:
            logger.warning(
                f"The translator was trained with the tags {', '.join(parent.tags)}, but {corpus.name} has none. "
                "To improve what one of them chooses, give it with --tag."
            )
    for text in texts:
        if text.corpus and text.validation and _reversed(text.validation.languages, text.corpus.languages):
            logger.warning(f"The validation text goes the other way: {text.validation.direction}. Swap its sides.")
    _describe_validation(texts, findings)


def describe_epoch(texts: Sequence[Text], pairs: Sequence[int], passes: Sequence[float]) -> None:
    if len(pairs) > 1:
        for corpus, count, times in zip((text.corpus for text in texts if text.corpus), pairs, passes, strict=True):
            logger.info(
                f"An epoch takes {count:,} pairs of {corpus.name}: {count / sum(pairs):.0%} of the mix, and "
                f"{times:.3g} times the corpus."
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
                "training text, so the scores will flatter. `keras-transformer clean` can remove them."
            )


def _title(corpus: Corpus) -> str:
    languages = f" ({_phrase(corpus.languages)})" if any(corpus.languages) else ""
    return f"Training on {corpus.name}: {corpus.direction}{languages}"


def _phrase(languages: Languages) -> str:
    return " to ".join(language or "an unknown language" for language in languages)


def _shown(text: str) -> str:
    """Quoted, so that no control character reaches the terminal."""
    return repr(text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 1]}…")


def _reversed(ours: Languages, theirs: Languages) -> bool:
    return any(map(same_language, ours, theirs[::-1])) and not any(map(same_language, ours, theirs))
