"""Whether two systems differ by more than chance, by sacreBLEU's paired bootstrap (Koehn 2004)."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from keras_transformer.evaluation.scores import (
    RESAMPLES,
    TOO_SHORT,
    Evaluation,
    References,
    as_streams,
    checked_references,
    evaluation_of,
    make_metrics,
    tokenizer_for,
    too_short_for_bleu,
)
from keras_transformer.support.errors import InputError, as_strings

logger = logging.getLogger(__name__)

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """Two systems on one test set. It prints as `keras-transformer evaluate --against` does.

    Attributes:
        scores: The first system's.
        against: The other's.
        bleu_p_value: How often chance alone would put their BLEU this far apart. Under 0.05 is called significant.
        chrf_p_value: The same for chrF.
        names: Of the two systems.
    """

    scores: Evaluation
    against: Evaluation
    bleu_p_value: float
    chrf_p_value: float
    names: tuple[str, str]

    def verdicts(self) -> list[str]:
        """A sentence for BLEU, and one for chrF."""
        return [
            self._verdict("BLEU", self.scores.bleu - self.against.bleu, self.bleu_p_value),
            self._verdict("chrF", self.scores.chrf - self.against.chrf, self.chrf_p_value),
        ]

    def _verdict(self, metric: str, difference: float, p_value: float) -> str:
        better = f"{self.names[difference < 0]} is significantly better"
        finding = better if p_value < SIGNIFICANCE else "no significant difference"
        return f"{metric} {difference:+.2f}, p = {p_value:.4f}: {finding}"

    def __str__(self) -> str:
        systems = (f"{name}\n{each}\n" for name, each in zip(self.names, (self.scores, self.against), strict=True))
        return "\n".join([*systems, *self.verdicts()])


def compare_outputs(
    outputs: Iterable[str],
    against: Iterable[str],
    references: References,
    *,
    tokenize: str | None = None,
    rouge: bool = False,
    names: tuple[str, str] = ("outputs", "against"),
) -> Comparison:
    """Score two systems' translations of one test set, and test the difference. Arguments are as in `evaluate_outputs`.

    Args:
        against: The other system's translations.
        names: What to call the two systems.
    """
    ours, theirs = as_strings(outputs, "outputs"), as_strings(against, "against")
    if len(ours) != len(theirs):
        raise InputError(f"Got {len(ours)} outputs, against {len(theirs)}. Both must translate the same sentences.")
    rows = checked_references(references, len(ours), tokenize)
    tokenize = tokenize or tokenizer_for(rows)
    if too_short_for_bleu(ours, tokenize) or too_short_for_bleu(theirs, tokenize):
        logger.warning(TOO_SHORT)
    metrics, streams = dict(zip(("BLEU", "chrF"), make_metrics(tokenize), strict=True)), as_streams(rows)
    signatures, results = PairedTest([("", theirs), ("", ours)], metrics, streams, "bs", RESAMPLES)()
    bleu, chrf = (results[name] for name in signatures)
    words = BLEU(tokenize=tokenize, force=True, max_ngram_order=1, references=streams)  # the test gives no lengths
    second, first = (
        evaluation_of(texts, rows, scores, signatures.values(), words.corpus_score(texts, None), rouge)
        for texts, *scores in zip((theirs, ours), bleu, chrf, strict=True)
    )
    return Comparison(first, second, _p_value(*bleu), _p_value(*chrf), names)


def _p_value(baseline: Any, system: Any) -> float:
    """For a system against itself, sacreBLEU gives its lowest p-value, as if the two differed most."""
    return 1.0 if baseline.score == system.score else system.p_value
