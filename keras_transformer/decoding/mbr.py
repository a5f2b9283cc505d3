"""Minimum Bayes risk: prefer the candidate that agrees most with the others."""

from collections import Counter
from collections.abc import Sequence

from sacrebleu.metrics import CHRF


def expected_chrf(candidates: Sequence[str]) -> list[float]:
    """For each candidate, its mean chrF with each of the candidates as the reference."""
    chrf, counts = CHRF(), Counter(candidates)
    totals = {
        text: sum(count * chrf.sentence_score(text, [reference]).score for reference, count in counts.items())
        for text in counts
    }
    return [totals[text] / len(candidates) for text in candidates]
