"""Judging weights on held-out pairs, with a copy of the model that is float32 and on one device."""

import logging
import math
from collections.abc import Mapping
from numbers import Real
from statistics import fmean
from typing import Any

from keras_transformer.batching.dataset import make_dataset
from keras_transformer.corpus.corpus import Corpus
from keras_transformer.decoding_options import NO_HANDLING
from keras_transformer.errors import InputError
from keras_transformer.evaluation.rouge import KINDS, describe_rouge
from keras_transformer.evaluation.scores import evaluate_outputs, tokenizer_for, too_short_for_bleu
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.settings import LOWER_IS_BETTER, Settings
from keras_transformer.experiment.texts import ValidationSet
from keras_transformer.experiment.training_pairs import with_tag
from keras_transformer.model import Transformer
from keras_transformer.storage.model_copy import blank_copy
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

QUICK_DECODING: dict[str, Any] = {"beam_size": 1, "sample": False, "mbr": None, "truncate": True}
QUICK_DECODING |= {**NO_HANDLING, "alignment": False, "tag": None}


def rank(scores: Mapping[str, float], settings: Settings) -> list[float]:
    """Higher is better. The loss decides a tie, as while BLEU is still 0."""
    names = dict.fromkeys([settings.best_by, "loss"])
    return [scores[f"val_{name}"] * (-1 if name in LOWER_IS_BETTER else 1) for name in names]


def quick_translator(stored: Stored) -> Translator:
    """The sources bring their own tags, so that one graph serves every set."""
    return Translator._from_stored(stored._replace(options=stored.options.with_changes(**QUICK_DECODING), tags=()))


def judging_copy(model: Transformer, plan: Plan) -> Transformer:
    copy, metrics = blank_copy(model), [MaskedAccuracy("accuracy"), Perplexity()]
    copy.compile(None, MaskedCrossentropy(plan.settings.label_smoothing), metrics=metrics)
    return copy


class Validation:
    def __init__(self, model: Transformer, plan: Plan) -> None:
        self.model, self.best_by = judging_copy(model, plan), plan.settings.best_by
        self.translator = quick_translator(plan.with_model(self.model))
        self.scored_sets = {each.name: _ScoredSet(each, plan) for each in plan.validation}

    def scores(self, trained: bool = True) -> dict[str, float]:
        """Of the weights that `model` has now: the means over the sets, and of several, each one's `best_by`."""
        by_set = {name: each.scores(self.translator) for name, each in self.scored_sets.items()}
        first, *others = by_set.values()
        means = {f"val_{metric}": fmean(each[metric] for each in by_set.values()) for metric in first}
        return means | {self._column(name): each[str(self.best_by)] for name, each in by_set.items() if others}

    def summary(self, scores: Mapping[str, float]) -> str:
        text = f"loss {scores['val_loss']:.3f}, BLEU {scores['val_bleu']:.2f}, chrF {scores['val_chrf']:.2f}"
        if self.best_by == "exact_match":
            text += f", exact match {scores['val_exact_match']:.1f}%"
        if "val_rouge" in scores:
            text += f", {describe_rouge({kind: scores[f'val_{kind}'] for kind in KINDS})}"
        if self.best_by == "custom":
            text += f", custom {scores['val_custom']:.4g}"
        if len(self.scored_sets) > 1:
            each = ", ".join(f"{name}: {scores[self._column(name)]:.2f}" for name in self.scored_sets)
            text += f", as means. {self.best_by} of {each}"
        return text

    def _column(self, name: str) -> str:
        return f"val_{self.best_by}_{name}"


class _ScoredSet:
    def __init__(self, text: ValidationSet, plan: Plan) -> None:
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
        self.custom_score = plan.recipe.custom_score
        if settings.best_by == "custom" and not self.custom_score:
            raise InputError("best_by is a function in this run. Pass it to `train` in Python, as best_by=function.")
        self.tokenize = settings.valid_tokenize or tokenizer_for(self.references)
        if self.tokenize != "13a":
            logger.info(f"Validation BLEU on {text.corpus.name} uses sacreBLEU's tokenizer {self.tokenize}.")
        if too_short_for_bleu(self.references, self.tokenize) and settings.best_by == "bleu":
            logger.warning(
                f"Most targets in {text.corpus.name} are too short for BLEU, which best/ and --patience follow. "
                "Choose --best-by chrf or exact_match."
            )

    def scores(self, translator: Translator) -> dict[str, float]:
        logs = translator.model.evaluate(self.dataset, verbose=0, return_dict=True)
        outputs = translator.translate(self.sources)
        found = evaluate_outputs(
            outputs, self.references, tokenize=self.tokenize, rouge=self.rouge, resamples=1, warn=False
        )
        scores = {**logs, "bleu": found.bleu, "chrf": found.chrf, "exact_match": found.exact_match}
        if found.rouge:
            scores |= {**found.rouge, "rouge": fmean(found.rouge.values())}
        if self.custom_score:
            scores["custom"] = checked_score(self.custom_score(outputs, list(self.references)))
        return scores


def checked_score(score: Any) -> float:
    """Nothing ranks above NaN, so the first weights to get it would stay the best."""
    if not (isinstance(score, Real) or getattr(score, "shape", None) == ()) or math.isnan(score):
        raise InputError(f"The function best_by gave {score!r:.60}. Make it give one number, higher for better.")
    return float(score)
