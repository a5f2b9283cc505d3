"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

RESAMPLES = 1000
TOKENIZERS = ("13a", "none", "intl", "zh", "char")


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
    """

    bleu: float
    chrf: float
    bleu_interval: float
    chrf_interval: float
    signature: str
    chrf_signature: str
    output_length: int
    reference_length: int

    def __str__(self) -> str:
        return (
            f"BLEU {self.bleu:.2f} ± {self.bleu_interval:.2f}  {self.signature}\n"
            f"chrF {self.chrf:.2f} ± {self.chrf_interval:.2f}  {self.chrf_signature}\n"
            f"{self.output_length:,} words against the reference's {self.reference_length:,}"
        )


def evaluate_outputs(
    outputs: Sequence[str], references: Sequence[str], *, tokenize: str = "13a", resamples: int = RESAMPLES
) -> Evaluation:
    """With one resample, the intervals are 0."""
    metrics = BLEU(tokenize=tokenize, force=True), CHRF()
    bleu, chrf = (metric.corpus_score(outputs, [references], resamples) for metric in metrics)
    intervals = (max(float(score._ci), 0.0) for score in (bleu, chrf))
    signatures = (str(metric.get_signature()) for metric in metrics)
    return Evaluation(bleu.score, chrf.score, *intervals, *signatures, bleu.sys_len, bleu.ref_len)  # type: ignore[arg-type,call-arg]
