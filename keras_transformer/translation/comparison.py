"""Whether two systems differ by more than chance, by sacreBLEU's paired bootstrap (Koehn 2004)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sacrebleu.significance import PairedTest

from keras_transformer.errors import InputError
from keras_transformer.translation.evaluation import (
    RESAMPLES,
    Evaluation,
    References,
    as_streams,
    as_texts,
    checked_references,
    evaluate_outputs,
    make_metrics,
    tokenizer_for,
    too_short_for_bleu,
)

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
    names: tuple[str, str] = ("outputs", "against"),
) -> Comparison:
    """Score two systems' translations of one test set, and test the difference. Arguments are as in `evaluate_outputs`.

    Args:
        against: The other system's translations.
        names: What to call the two systems.
    """
    ours, theirs = as_texts(outputs, "outputs"), as_texts(against, "against")
    if len(ours) != len(theirs):
        raise InputError(f"Got {len(ours)} outputs, against {len(theirs)}. Both must translate the same sentences.")
    rows = checked_references(references, len(ours), tokenize)
    tokenize = tokenize or tokenizer_for(rows)
    first = evaluate_outputs(ours, rows, tokenize=tokenize)
    second = evaluate_outputs(theirs, rows, tokenize=tokenize, warn=not too_short_for_bleu(ours, tokenize))
    metrics = dict(zip(("BLEU", "chrF"), make_metrics(tokenize), strict=True))
    _, results = PairedTest([("", theirs), ("", ours)], metrics, as_streams(rows), "bs", RESAMPLES)()
    bleu_p, chrf_p = (_p_value(*column) for name, column in results.items() if name != "System")
    return Comparison(first, second, bleu_p, chrf_p, names)


def _p_value(baseline: Any, system: Any) -> float:
    """For a system against itself, sacreBLEU gives its lowest p-value, as if the two differed most."""
    return 1.0 if baseline.score == system.score else system.p_value
