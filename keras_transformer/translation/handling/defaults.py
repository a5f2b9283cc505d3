"""Which kinds of text handling suit a corpus of translations. All do, unless its pairs show otherwise."""

import logging
import re
from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.decoding.options import HANDLING
from keras_transformer.translation.handling import sentences, spans

logger = logging.getLogger(__name__)

NOTICEABLE = 0.05  # rarer pairs may be noise
Pairs = Sequence[tuple[str, str]]


def handling_for(pairs: Pairs) -> dict[str, bool]:
    """The fields of `DecodingOptions` to save with a translator that is trained on such pairs."""
    pairs = [pair for pair in pairs if all(pair)]
    reasons = _reasons_against(pairs) if pairs else {}
    if chosen := [name for name in HANDLING if name not in reasons]:
        logger.info(f"The task is translation. Text handling that is on: {', '.join(chosen)}.")
    for name, reason in reasons.items():
        logger.info(f"{name} is off, because {reason}.")
    return {**{name: name not in reasons for name in HANDLING}, "check": True}


def _reasons_against(pairs: Pairs) -> dict[str, str]:
    sources, targets = zip(*pairs, strict=True)
    source_counts, target_counts = (sentences.count(tf.constant(side)).numpy() for side in (sources, targets))
    source_spans = spans.listed(tf.constant(sources))

    def mostly(are_concerned: Sequence[object], are_against: Sequence[bool]) -> bool:
        """Whether enough pairs are concerned, and most of those are against."""
        votes = [against for concerned, against in zip(are_concerned, are_against, strict=True) if concerned]
        return len(votes) >= NOTICEABLE * len(pairs) and sum(votes) > len(votes) / 2

    def sources_with(pattern: str) -> int:
        return sum(bool(re.search(pattern, source)) for source in sources)

    reasons = {}
    have_far_fewer = 2 * target_counts <= source_counts
    if mostly(source_counts > 1, have_far_fewer) and sum(source_counts) > 1.25 * sum(target_counts):
        reasons["split_sentences"] = "sources of several sentences have targets of far fewer"

    lose_spans = [any(span not in target for span in own) for own, target in zip(source_spans, targets, strict=True)]
    if mostly(source_spans, lose_spans):
        reasons["protect"] = "targets do not repeat their sources' placeholders, links or tags"

    are_letterless = [not any(map(str.isalpha, source)) for source in sources]
    if mostly(are_letterless, [source != target for source, target in pairs]):
        reasons["copy_letterless"] = "sources with no letters have other text as their targets"

    in_capitals = [source.isupper() for source in sources]
    if mostly(in_capitals, [target != target.upper() for target in targets]) or sum(in_capitals) > len(pairs) / 2:
        reasons["match_capitals"] = "the model learns from sources in capitals"

    if sources_with(r"\w’\w") > max(sources_with(r"\w'\w"), NOTICEABLE * len(pairs)):
        reasons["tidy_characters"] = "the model learns from sources with curly apostrophes"
    return reasons
