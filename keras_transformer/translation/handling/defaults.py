"""Which kinds of text handling suit a corpus of translations. All do, but for those that it speaks against."""

import logging
import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_transformer.decoding.options import HANDLING
from keras_transformer.translation.handling import sentences, spans

logger = logging.getLogger(__name__)

NOTICEABLE = 0.05  # rarer pairs may be noise
Pairs = Sequence[tuple[str, str]]


def handling_for(pairs: Pairs) -> dict[str, bool]:
    """The fields of `DecodingOptions` to save with a translator that is trained on such pairs."""
    pairs = [pair for pair in pairs if all(pair)]
    objections = _objections(pairs) if pairs else {}
    if chosen := [name for name in HANDLING if name not in objections]:
        logger.info(f"The task is translation. Text handling that is on: {', '.join(chosen)}.")
    for name, reason in objections.items():
        logger.info(f"{name} is off, because {reason}.")
    return {**{name: name not in objections for name in HANDLING}, "check": True}


def _objections(pairs: Pairs) -> dict[str, str]:
    sources, targets = zip(*pairs, strict=True)
    source_counts, target_counts = (sentences.count(tf.constant(side)).numpy() for side in (sources, targets))
    source_spans = spans.listed(tf.constant(sources))

    def mostly(applies: Callable[[int], object], objects: Callable[[int], object]) -> bool:
        rows = [row for row in range(len(pairs)) if applies(row)]
        return len(rows) >= NOTICEABLE * len(pairs) and sum(bool(objects(row)) for row in rows) > len(rows) / 2

    def count(pattern: str) -> int:
        return sum(bool(re.search(pattern, source)) for source in sources)

    findings = {
        "split_sentences": (
            mostly(lambda row: source_counts[row] > 1, lambda row: 2 * target_counts[row] <= source_counts[row])
            and sum(source_counts) > 1.25 * sum(target_counts),
            "sources of several sentences have targets of far fewer",
        ),
        "protect": (
            mostly(lambda row: source_spans[row], lambda row: any(s not in targets[row] for s in source_spans[row])),
            "targets do not repeat their sources' placeholders, links or tags",
        ),
        "copy_letterless": (
            mostly(lambda row: not any(map(str.isalpha, sources[row])), lambda row: sources[row] != targets[row]),
            "sources with no letters have other text as their targets",
        ),
        "match_capitals": (
            mostly(lambda row: sources[row].isupper(), lambda row: targets[row] != targets[row].upper())
            or sum(source.isupper() for source in sources) > len(pairs) / 2,
            "the model learns from sources in capitals",
        ),
        "tidy_characters": (
            count(r"\w’\w") > max(count(r"\w'\w"), NOTICEABLE * len(pairs)),
            "the model learns from sources with curly apostrophes",
        ),
    }
    return {name: reason for name, (found, reason) in findings.items() if found}
