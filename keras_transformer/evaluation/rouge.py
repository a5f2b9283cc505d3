"""ROUGE (Lin 2004), by Google's rouge-score, for text in any script."""

import unicodedata
from collections.abc import Sequence
from statistics import fmean
from types import SimpleNamespace

import regex

KINDS = ("rouge1", "rouge2", "rougeL")
_BY_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[[\pL\pN]&&[{_BY_CHARACTER}]]\pM*|[[\pL\pN\pM]--[{_BY_CHARACTER}]]+", regex.VERSION1)


def rouge_scores(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The mean F-measure of each kind, from 0 to 100, with no stemming. Of several references the best counts."""
    from rouge_score.rouge_scorer import RougeScorer  # only now, as it brings in all of NLTK

    scorer = RougeScorer(KINDS, tokenizer=SimpleNamespace(tokenize=_words))
    scores = list(map(scorer.score_multi, references, outputs))
    return {kind: 100 * fmean(each[kind].fmeasure for each in scores) for kind in KINDS}


def describe_rouge(scores: dict[str, float]) -> str:
    return ", ".join(f"ROUGE-{kind[-1]} {scores[kind]:.2f}" for kind in KINDS)


def _words(text: str) -> list[str]:
    """On ASCII these are the library's own, but it drops every other letter."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())
