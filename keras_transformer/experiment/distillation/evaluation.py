"""Judging the student against its teacher on the validation text: the beam to save, and the final table."""

import logging
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.evaluation.scores import Evaluation, evaluate_outputs
from keras_transformer.experiment.distillation.text import Split
from keras_transformer.experiment.settings import Settings
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

BEAMS = (1, 2, 4)
TOLERANCE = 0.5  # points of the score that a smaller beam may cost
TIMED_TOGETHER, TIMED_ALONE = 256, 32  # sentences


class StudentEvaluation:
    def __init__(self, teacher: Translator, split: Split, pairs: Sequence[Pair], settings: Settings) -> None:
        self.teacher, self.split, self.tokenize = teacher, split, settings.valid_tokenize
        self.sources, self.references = zip(*pairs, strict=True)
        self.score_name = settings.best_by if settings.best_by in ("chrf", "exact_match") else "bleu"

    def with_best_beam(self, stored: Stored) -> Stored:
        """The smallest that nearly equals the teacher, or else nearly equals the student's best."""
        student, scores = Translator._from_stored(stored), dict[int, float]()
        goal = getattr(self.teachers_scores, self.score_name)
        for beam in BEAMS:
            scores[beam] = getattr(self._scores(student, beam_size=beam), self.score_name)
            logger.info(f"With a beam of {beam}, the student's {self.score_name} is {scores[beam]:.2f}.")
            if scores[beam] >= goal - TOLERANCE:
                break
        return stored._replace(options=stored.options.with_changes(beam_size=smallest_beam(scores, goal)))

    def table(self, student: Translator) -> str:
        scores = self._scores(student)
        cells = [self._row("Teacher", self.teacher, self.teachers_scores), self._row("Student", student, scores)]
        rows = [list(cells[0]), *(list(each.values()) for each in cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        against = (
            "their references" if self.split.has_references else "the teacher's translations, so it shows agreement"
        )
        remark = f"BLEU is on {len(self.sources):,} sentences of {self.split.origin}, against {against}."
        return "\n".join([*("  ".join(map(str.rjust, row, widths)) for row in rows), remark, scores.signature])

    @cached_property
    def teachers_scores(self) -> Evaluation:
        return self._scores(self.teacher)

    def _row(self, name: str, translator: Translator, scores: Evaluation) -> dict[str, str]:
        def seconds_each(batches: Sequence[Sequence[str]]) -> float:
            start = time.perf_counter()
            count = sum(len(translator.translate(batch, truncate=True)) for batch in batches)
            return (time.perf_counter() - start) / count

        together, alone = [self.sources[:TIMED_TOGETHER]], [[source] for source in self.sources[:TIMED_ALONE]]
        seconds_each(together + alone)  # so that no graph is traced on the clock
        config, parameters = translator.model.config, sum(each.count_params() for each in translator._models)
        return {
            "": name,
            "Layers": f"{config.encoder_layers} + {config.decoder_layers}",
            "Beam": str(translator.options.beam_size),
            "BLEU": f"{scores.bleu:.2f} ± {scores.bleu_interval:.2f}",
            "chrF": f"{scores.chrf:.2f}",
            "Sentences/s": f"{1 / seconds_each(together):,.1f}",
            "ms alone": f"{1000 * seconds_each(alone):,.1f}",
            "Parameters": f"{parameters:,}",
            "MB": f"{4 * parameters / 1e6:,.1f}",
        }

    def _scores(self, translator: Translator, **options: Any) -> Evaluation:
        outputs = translator.translate(self.sources, truncate=True, **options)
        return evaluate_outputs(outputs, self.references, tokenize=self.tokenize, warn=False)


def smallest_beam(scores: dict[int, float], teacher_score: float) -> int:
    goal = min(teacher_score, max(scores.values()))
    return min(beam for beam, score in scores.items() if score >= goal - TOLERANCE)
