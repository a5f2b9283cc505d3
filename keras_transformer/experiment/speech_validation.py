"""Judging a speech model's weights on held-out clips."""

from collections.abc import Mapping

from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.validation import Validation, checked_score, judging_copy
from keras_transformer.model import Transformer
from keras_transformer.speech.error_rates import error_rates
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.training.data_position import BatchDataset


class SpeechValidation(Validation):
    def __init__(self, model: Transformer, plan: Plan) -> None:
        assert plan.speech and plan.speech.validation
        self.model, self.plan, self.original = judging_copy(model, plan), plan, plan.speech.original
        self.transcriber = Transcriber(plan.with_model(self.model))
        self.examples, self.dataset = plan.speech.validation.examples, BatchDataset(plan.speech.validation)

    def scores(self, trained: bool = True) -> dict[str, float]:
        """Before fine-tuning, the model is run as it was made to be: with its own windows."""
        transcriber = self.transcriber if trained or not self.original else self.original
        clips = [each.samples for each in self.examples]
        outputs = transcriber.transcribe(clips, language=self.plan.settings.language, warn=False)
        rates = error_rates(outputs, references := [each.clip.text for each in self.examples])
        scores = self.model.evaluate(self.dataset, verbose=0, return_dict=True)
        scores |= {"wer": rates.wer, "cer": rates.cer, "exact_match": rates.exact_match}
        if custom := self.plan.recipe.custom_score:
            scores["custom"] = checked_score(custom(outputs, references))
        return {f"val_{name}": score for name, score in scores.items()}

    def summary(self, scores: Mapping[str, float]) -> str:
        text = "loss {val_loss:.3f}, WER {val_wer:.2f}%, CER {val_cer:.2f}%, exact match {val_exact_match:.1f}%"
        return (text + ", custom {val_custom:.4g}" * ("val_custom" in scores)).format_map(scores)
