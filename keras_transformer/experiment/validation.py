"""Judging weights on held-out pairs or clips, with a copy of the model that is float32 and on one device."""

import logging
import math
from collections.abc import Mapping
from numbers import Real
from statistics import fmean
from typing import Any

from keras_transformer.data.batching.dataset import make_dataset
from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.evaluation.scores import evaluate_outputs, tokenizer_for, too_short_for_bleu
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.settings import LOWER_IS_BETTER, Settings
from keras_transformer.experiment.texts import ValidationSet
from keras_transformer.experiment.training_pairs import with_tag
from keras_transformer.model import Transformer
from keras_transformer.speech.error_rates import error_rates
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.storage.model_copy import blank_copy
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.tf_data import BatchDataset
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

QUICK_DECODING: dict[str, Any] = {"beam_size": 1, "sample": False, "mbr": None, "truncate": True}
QUICK_DECODING |= {**NO_HANDLING, "alignment": False, "tag": None}
SHOWN = {  # how the log states each score, if the run has it
    **{"loss": "loss {:.3f}", "bleu": "BLEU {:.2f}", "chrf": "chrF {:.2f}", "wer": "WER {:.2f}%", "cer": "CER {:.2f}%"},
    "exact_match": "exact match {:.1f}%",
    **{f"rouge{kind}": f"ROUGE-{kind} {{:.2f}}" for kind in "12L"},
    "custom": "custom {:.4g}",
}


def rank(scores: Mapping[str, float], settings: Settings) -> list[float]:
    """Higher is better. The loss decides a tie, as while BLEU is still 0."""
    names = dict.fromkeys([settings.best_by, "loss"])
    return [scores[f"val_{name}"] * (-1 if name in LOWER_IS_BETTER else 1) for name in names]


def quick_translator(stored: Stored) -> Translator:
    """The sources bring their own tags, so that one graph serves every set."""
    return Translator._from_stored(stored._replace(options=stored.options.with_changes(**QUICK_DECODING), tags=()))


class Validation:
    def __init__(self, model: Transformer, plan: Plan) -> None:
        self.best_by, self.custom_score = str(plan.settings.best_by), plan.recipe.custom_score
        if self.best_by == "custom" and not self.custom_score:
            raise InputError("best_by is a function in this run. Pass it to `train` in Python, as best_by=function.")
        self.model, metrics = blank_copy(model), [MaskedAccuracy("accuracy"), Perplexity()]
        self.model.compile(None, MaskedCrossentropy(plan.settings.label_smoothing), metrics=metrics)
        self.sets: dict[str, Any]
        if plan.speech:
            self.sets = {"": _Clips(plan, Transcriber(plan.with_model(self.model)))}
        else:
            self.translator = quick_translator(plan.with_model(self.model))
            self.sets = {each.name: _Pairs(each, plan, self.translator) for each in plan.validation}
            self.sources = [source for each in self.sets.values() for source in each.sources]

    def scores(self, trained: bool = True) -> dict[str, float]:
        """Of the weights that `model` has now: the means over the sets, and of several, each one's `best_by`."""
        by_set = {name: self._scores_of(each, trained) for name, each in self.sets.items()}
        first, *others = by_set.values()
        means = {f"val_{metric}": fmean(each[metric] for each in by_set.values()) for metric in first}
        return means | {f"val_{self.best_by}_{name}": each[self.best_by] for name, each in by_set.items() if others}

    def summary(self, scores: Mapping[str, float]) -> str:
        text = ", ".join(form.format(scores[f"val_{name}"]) for name, form in SHOWN.items() if f"val_{name}" in scores)
        if len(self.sets) > 1:
            each = ", ".join(f"{name}: {scores[f'val_{self.best_by}_{name}']:.2f}" for name in self.sets)
            text += f", as means. {self.best_by} of {each}"
        return text

    def _scores_of(self, held_out: "_Pairs | _Clips", trained: bool) -> dict[str, float]:
        outputs = held_out.outputs(trained)
        scores = self.model.evaluate(held_out.dataset, verbose=0, return_dict=True) | held_out.scores(outputs)
        if self.custom_score:
            scores["custom"] = _checked_score(self.custom_score(outputs, list(held_out.references)))
        return scores


class _Pairs:
    def __init__(self, text: ValidationSet, plan: Plan, translator: Translator) -> None:
        self.translator = translator
        pairs, settings = list(with_tag(text.tag, text.pairs)), plan.settings
        self.dataset = make_dataset(
            Corpus(lambda: pairs, text.corpus.name),
            plan.tokenizers[0],
            target_tokenizer=plan.tokenizers[1],
            max_length=plan.max_length,
            truncate=settings.truncate,
            shuffle=False,
        )
        self.sources, self.references = zip(*pairs, strict=True)
        self.rouge = settings.best_by == "rouge" or not plan.recipe.decoding.get("check", True)  # as for other tasks
        self.tokenize = settings.valid_tokenize or tokenizer_for(self.references)
        if self.tokenize != "13a":
            logger.info(f"Validation BLEU on {text.corpus.name} uses sacreBLEU's tokenizer {self.tokenize}.")
        if too_short_for_bleu(self.references, self.tokenize) and settings.best_by == "bleu":
            logger.warning(
                f"Most targets in {text.corpus.name} are too short for BLEU, which best/ and --patience follow. "
                "Choose --best-by chrf or exact_match."
            )

    def outputs(self, trained: bool) -> list[str]:
        return self.translator.translate(self.sources)

    def scores(self, outputs: list[str]) -> dict[str, float]:
        found = evaluate_outputs(
            outputs, self.references, tokenize=self.tokenize, rouge=self.rouge, resamples=1, warn=False
        )
        rouge = {**found.rouge, "rouge": fmean(found.rouge.values())} if found.rouge else {}
        return {"bleu": found.bleu, "chrf": found.chrf, "exact_match": found.exact_match, **rouge}


class _Clips:
    def __init__(self, plan: Plan, transcriber: Transcriber) -> None:
        assert plan.speech and plan.speech.validation
        batches = plan.speech.validation
        self.transcriber, self.original = transcriber, plan.speech.original or transcriber
        self.dataset, self.language = BatchDataset(batches), plan.settings.language
        self.samples = [each.samples for each in batches.examples]
        self.references = [each.clip.text for each in batches.examples]

    def outputs(self, trained: bool) -> list[str]:
        """Before fine-tuning, the model is run as it was made to be: with its own windows."""
        transcriber = self.transcriber if trained else self.original
        return transcriber.transcribe(self.samples, language=self.language, warn=False)

    def scores(self, outputs: list[str]) -> dict[str, float]:
        rates = error_rates(outputs, self.references)
        return {"wer": rates.wer, "cer": rates.cer, "exact_match": rates.exact_match}


def _checked_score(score: Any) -> float:
    """Nothing ranks above NaN, so the first weights to get it would stay the best."""
    if not (isinstance(score, Real) or getattr(score, "shape", None) == ()) or math.isnan(score):
        raise InputError(f"The function best_by gave {score!r:.60}. Make it give one number, higher for better.")
    return float(score)
