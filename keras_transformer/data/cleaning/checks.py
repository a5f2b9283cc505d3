"""The checks of `clean`. Most learn what is usual from the pairs that are still kept, and reject what is far off."""

import hashlib
import logging
import zlib
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import compress
from typing import Any

import numpy as np
import regex

from keras_transformer.data.cleaning.language_id import UsualLanguage
from keras_transformer.data.cleaning.lexicon import Lexicon
from keras_transformer.data.cleaning.sieve import Sieve
from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.support.languages import Languages

logger = logging.getLogger(__name__)

SAMPLE = 1000
SMALL_EDIT = 0.75  # the share of characters that it leaves
LENGTH_FACTOR = 2.0  # the least departure from the usual ratio that is absurd
LENGTH_DEVIATIONS = 5.0
LENGTH_SLACK = 10  # characters that are added to each side, since the ratio of short texts is wild
LEXICON_PAIRS = 250, 50_000  # the fewest and the most to learn from
FOLDS = 4
_NOT_WORDS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def wording(text: str) -> str:
    """What is left when case, spaces and punctuation do not count. A text with nothing else stays as it is."""
    return _NOT_WORDS.sub("", text.casefold()) or text


def reject_empty(sieve: Sieve) -> None:
    sieve.reject_each("empty", lambda source, target: not (source and target))


def reject_duplicates(sieve: Sieve) -> None:
    def digests(pairs: list[Pair]) -> np.ndarray:
        hashes = (hashlib.blake2b("\t".join(pair).encode(), digest_size=8).digest() for pair in pairs)
        return np.frombuffer(b"".join(hashes), "uint64")

    repeated = np.ones(sieve.kept, bool)
    repeated[np.unique(sieve.measure("duplicate", digests, "uint64"), return_index=True)[1]] = False
    sieve.reject("duplicate", repeated)


def reject_overlap(sieve: Sieve, excluded: Iterable[str]) -> None:
    if known := set(map(wording, excluded)):
        sieve.reject_each("overlap", lambda source, target: wording(source) in known or wording(target) in known)


def reject_copies(sieve: Sieve) -> None:
    likeness = [
        SequenceMatcher(None, source[:150].casefold(), target[:150].casefold()).ratio()
        for source, target in sieve.sample(SAMPLE // 4)
        if source != target
    ]
    if likeness and np.median(likeness) > SMALL_EDIT:
        logger.warning("Most targets are small edits of their source, as in correcting text, so copies are kept.")
    else:
        sieve.reject_each("copy", lambda source, target: wording(source) == wording(target))


def reject_lengths(sieve: Sieve) -> None:
    """Japanese takes far fewer characters than English, so the usual ratio is learnt, and its spread."""
    sample = sieve.sample(SAMPLE)
    usual = np.median([len(target) / len(source) for source, target in sample])

    def departures(pairs: list[Pair]) -> np.ndarray:
        lengths = np.array([(len(source), len(target)) for source, target in pairs]) * [usual, 1] / min(usual, 1)
        return np.abs(np.log((lengths[:, 1] + LENGTH_SLACK) / (lengths[:, 0] + LENGTH_SLACK)))

    deviation = 1.48 * np.median(departures(sample))  # an estimate that bad pairs hardly move
    limit = max(np.log(LENGTH_FACTOR), LENGTH_DEVIATIONS * deviation)
    logger.info(f"The usual ratio of lengths is {usual:.2f}. Over {np.exp(limit):.1f} times off that is absurd.")
    sieve.reject("length", sieve.measure("length", departures) > limit)


def reject_languages(sieve: Sieve, stated: Languages) -> None:
    sources, targets = zip(*sieve.sample(SAMPLE), strict=True)
    left, right = UsualLanguage(sources, stated[0], "source"), UsualLanguage(targets, stated[1], "target")
    sieve.reject_each("language", lambda one, other: left.is_foreign(one, other) or right.is_foreign(other, one))


def reject_misaligned(sieve: Sieve) -> None:
    """Pairs that are mismatched on purpose show how a misaligned pair scores, and so how many there are."""
    sample = sieve.sample(LEXICON_PAIRS[1])
    if len(sample) < LEXICON_PAIRS[0]:
        logger.warning(f"Under {LEXICON_PAIRS[0]} pairs are too few to learn from, so their alignment is not checked.")
        return
    folds = [_fold_scores(sieve, sample, fold) for fold in range(FOLDS)]
    scores, mismatched = np.sum([each[0] for each in folds], axis=0), np.concatenate([each[1] for each in folds])
    if np.quantile(scores, 0.6) <= np.quantile(mismatched, 0.99):
        logger.warning(
            "These pairs look too like mismatched ones, so their alignment is not checked. They may be too few to "
            "learn from. If there are thousands of sentences, see whether a missing line has shifted one side."
        )
        return
    sieve.reject("misaligned", scores < _best_threshold(scores, mismatched))


def _fold_scores(sieve: Sieve, sample: list[Pair], fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores of one fold's pairs (0 for the rest) and of mismatches among them. The other folds teach."""

    def in_fold(pairs: list[Pair]) -> np.ndarray:
        return np.array([zlib.crc32("".join(pair).encode()) % FOLDS == fold for pair in pairs])

    def scores(pairs: list[Pair]) -> np.ndarray:
        inside, values = in_fold(pairs), np.zeros(len(pairs))
        values[inside] = lexicon.evidence(list(compress(pairs, inside)))
        return values

    lexicon = Lexicon(list(compress(sample, ~in_fold(sample))))
    # Neighbours in length swap targets, since a pair of very unlike lengths is already gone.
    unseen = sorted(list(compress(sample, in_fold(sample)))[:SAMPLE], key=lambda pair: len(pair[1]))
    mismatched = [(one[0], other[1]) for shift in (1, 2, 3) for one, other in zip(unseen, unseen[shift:], strict=False)]
    return sieve.measure(f"misaligned {fold + 1}/{FOLDS}", scores), lexicon.evidence(mismatched)


def _best_threshold(scores: np.ndarray, mismatched: np.ndarray) -> float:
    """The one that is expected to make the fewest mistakes. The cleaner the corpus, the lower it is."""
    thresholds = np.concatenate([[-np.inf], np.sort(mismatched)])
    rejected = np.searchsorted(np.sort(scores), thresholds)
    # Hardly a good pair scores like the worst quarter of mismatched ones, so those that do tell how many are bad.
    # A standard error comes off, or a few odd pairs would condemn many in a small corpus.
    worst = rejected[len(thresholds) // 4]
    bad_rejected = 4 * (worst - np.sqrt(worst)) * np.linspace(0, 1, len(thresholds))
    good_rejected = rejected - bad_rejected
    return thresholds[np.argmax(bad_rejected - good_rejected)]


def reject_lowest(sieve: Sieve, translator: Any, share: float) -> None:
    def per_piece(pairs: list[Pair]) -> np.ndarray:
        sources, targets = zip(*pairs, strict=True)
        return np.divide(translator.score(sources, targets, truncate=True), translator.scored_pieces(targets))

    lowest = np.zeros(sieve.kept, bool)
    lowest[np.argsort(sieve.measure("score", per_piece), kind="stable")[: round(share * sieve.kept)]] = True
    sieve.reject("score", lowest)
