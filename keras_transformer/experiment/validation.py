"""Judging weights on held-out pairs, with a copy of the model that is float32 and on one device."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from keras_transformer.data.batching import make_dataset
from keras_transformer.data.corpus import Corpus
from keras_transformer.experiment.preparation import Plan
from keras_transformer.model import Transformer
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.translation.copies import blank_copy
from keras_transformer.translation.evaluation import evaluate_outputs
from keras_transformer.translation.translator import Translator

MAX_PAIRS = 5000
QUICK_DECODING: dict[str, Any] = {"beam_size": 1, "sample": False, "mbr": None, "truncate": True}


class Validation:
    def __init__(self, model: Transformer, plan: Plan) -> None:
        corpus = plan.inputs.held_out
        assert corpus is not None
        self.translator = Translator._from_stored(plan.with_model(blank_copy(model)))
        self.pairs = list(islice(filter(all, corpus), MAX_PAIRS))
        self.dataset = make_dataset(
            Corpus(lambda: self.pairs, corpus.name),
            plan.tokenizers[0],
            target_tokenizer=plan.tokenizers[1],
            max_length=plan.max_length,
            shuffle=False,
        )
        metrics = [MaskedAccuracy("accuracy"), Perplexity()]
        self.translator.model.compile(None, MaskedCrossentropy(plan.settings.label_smoothing), metrics=metrics)

    def scores(self) -> dict[str, float]:
        """Of the weights that `translator` has now."""
        logs = self.translator.model.evaluate(self.dataset, verbose=0, return_dict=True)
        sources, references = zip(*self.pairs, strict=True)
        found = evaluate_outputs(self.translator.translate(sources, **QUICK_DECODING), references, resamples=1)
        return {f"val_{name}": value for name, value in {**logs, "bleu": found.bleu, "chrf": found.chrf}.items()}

    @staticmethod
    def rank(scores: Mapping[str, float]) -> list[float]:
        """Higher is better. The loss decides while BLEU is still 0."""
        return [scores["val_bleu"], -scores["val_loss"]]
