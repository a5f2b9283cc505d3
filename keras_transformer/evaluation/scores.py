"""BLEU and chrF, by sacreBLEU, exact match, and ROUGE if it is asked for.

This file uses one private name of sacreBLEU, `_ci`.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypeAlias

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import Result

from keras_transformer.evaluation.rouge import describe_rouge, rouge_scores
from keras_transformer.support.errors import InputError, as_strings
from keras_transformer.support.options import check_names

logger = logging.getLogger(__name__)

References: TypeAlias = Iterable[str | Iterable[str]]

RESAMPLES = 1000
TOKENIZERS = ("13a", "none", "intl", "zh", "char", "ja-mecab", "ko-mecab")
TOO_SHORT = "Most outputs have under four words, so BLEU means little here. Go by chrF or exact match."
# The first words of Unicode's names for letters. Korean has spaces, but its particles are joined to their words.
_SCORED_BY_CHARACTER = ("HIRAGANA", "KATAKANA", "HALFWIDTH", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


@dataclass(frozen=True)
class Evaluation:
    """sacreBLEU's scores. It prints as `keras-transformer evaluate` does.

    Attributes:
        bleu: From 0 to 100.
        chrf: From 0 to 100.
        bleu_interval: Half the width of the 95% bootstrap interval.
        chrf_interval: The same for chrF.
        signature: How BLEU was computed. Only scores with equal signatures compare.
        chrf_signature: The same for chrF.
        output_length: Words in the translations.
        reference_length: Words in the references.
        exact_match: The share of translations that equal a reference, from 0 to 100.
        rouge: With `rouge=True`, the F-measures "rouge1", "rouge2" and "rougeL", from 0 to 100.
    """

    bleu: float
    chrf: float
    bleu_interval: float
    chrf_interval: float
    signature: str
    chrf_signature: str
    output_length: int
    reference_length: int
    exact_match: float
    rouge: dict[str, float] | None = field(default=None, hash=False)

    def __str__(self) -> str:
        return (
            f"BLEU {self.bleu:.2f} ± {self.bleu_interval:.2f}  {self.signature}\n"
            f"chrF {self.chrf:.2f} ± {self.chrf_interval:.2f}  {self.chrf_signature}\n"
            f"{self.output_length:,} words against the reference's {self.reference_length:,}\n"
            f"{self.exact_match:.1f}% match a reference exactly"
        ) + (f"\n{describe_rouge(self.rouge)}" if self.rouge else "")


def evaluate_outputs(
    outputs: Iterable[str],
    references: References,
    *,
    tokenize: str | None = None,
    rouge: bool = False,
    resamples: int = RESAMPLES,
    warn: bool = True,
) -> Evaluation:
    """Score translations that you already have.

    Args:
        references: For each output, its reference or a list of them.
        tokenize: sacreBLEU's tokenizer: "13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", or "none" for tokenized
            text. By default the references' script decides.
        rouge: Whether to give ROUGE too, the usual score for summaries.
        resamples: For the intervals. With one, they are 0.
        warn: Whether to warn of outputs that are too short for BLEU.
    """
    texts = as_strings(outputs, "outputs")
    rows = checked_references(references, len(texts), tokenize)
    tokenize = tokenize or tokenizer_for(rows)
    metrics = make_metrics(tokenize)
    if warn and too_short_for_bleu(texts, tokenize):
        logger.warning(TOO_SHORT)
    bleu, chrf = (metric.corpus_score(texts, as_streams(rows), resamples) for metric in metrics)
    results = [Result(score.score, ci=score._ci) for score in (bleu, chrf)]
    return evaluation_of(texts, rows, results, [metric.get_signature() for metric in metrics], bleu, rouge)


def evaluation_of(
    texts: Sequence[str],
    rows: Sequence[Sequence[str]],
    results: Sequence[Any],
    signatures: Iterable[Any],
    words: Any,
    rouge: bool,
) -> Evaluation:
    """From sacreBLEU's results and signatures for BLEU and chrF. `words` is a BLEU score, which has the lengths."""
    (bleu, chrf), (signature, chrf_signature) = results, map(str, signatures)
    matches = sum(_words(text) in map(_words, row) for text, row in zip(texts, rows, strict=True))
    return Evaluation(
        bleu=bleu.score,
        chrf=chrf.score,
        bleu_interval=max(float(bleu.ci), 0.0),
        chrf_interval=max(float(chrf.ci), 0.0),
        signature=signature,
        chrf_signature=chrf_signature,
        output_length=words.sys_len,
        reference_length=words.ref_len,
        exact_match=100 * matches / len(texts),
        rouge=rouge_scores(texts, rows) if rouge else None,
    )


def tokenizer_for(references: References) -> str:
    """sacreBLEU's tokenizer for this text: "zh" for Chinese, "char" for Japanese, Korean, Thai and the like, or "13a".

    What is installed plays no part, so that every machine gives the same score.
    """
    letters = Counter(character for row in references for text in row for character in text if character.isalpha())
    scripts = Counter[str]()
    for letter, count in letters.items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count
    by_character = sum(scripts[script] for script in _SCORED_BY_CHARACTER)
    # A tenth is enough: names and commands in Latin letters take many letters to a word.
    if 10 * (by_character + scripts["CJK"]) <= scripts.total():
        return "13a"
    return "char" if 10 * by_character > scripts["CJK"] else "zh"


def too_short_for_bleu(texts: Sequence[str], tokenize: str) -> bool:
    """BLEU counts runs of up to four words, and is 0 if no text has one."""
    bleu, _ = make_metrics(tokenize)
    return 2 * sum(len(bleu.tokenizer(text).split()) < bleu.max_ngram_order for text in texts) > len(texts)


def checked_references(references: References, count: int, tokenize: str | None = None) -> list[list[str]]:
    """A list of references for each of `count` sentences. It refuses all that would stop them from being scored."""
    if isinstance(references, str):
        raise TypeError("references must be a list of strings, not one string. Pass [text].")
    rows = [as_strings([row] if isinstance(row, str) else row, "a sentence's references") for row in references]
    if len(rows) != count:
        raise InputError(
            f"Got {len(rows)} references for {count} sentences. Give one reference, or one list of them, for each."
        )
    if not rows:
        raise InputError("There are no sentences to evaluate on. Give at least one.")
    if [] in rows:
        raise InputError(f"Sentence {rows.index([]) + 1} has no reference. Give it at least one.")
    if tokenize is not None:
        make_metrics(tokenize)
    return rows


def as_streams(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """sacreBLEU's layout: all the first references, then all the second, with None where a sentence has fewer."""
    return list(zip_longest(*rows))


def make_metrics(tokenize: str) -> tuple[BLEU, CHRF]:
    check_names([tokenize], TOKENIZERS, "sacreBLEU's tokenizers")
    try:
        return BLEU(tokenize=tokenize, force=True), CHRF()
    except RuntimeError:  # how sacreBLEU says that MeCab is missing
        raise InputError(f"The {tokenize} tokenizer needs MeCab: pip install 'sacrebleu[{tokenize[:2]}]'") from None


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()
