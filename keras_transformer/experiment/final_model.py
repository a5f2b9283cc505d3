"""The last stage: choosing the weights, checking them, and saving the model."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_transformer.experiment.confidence import with_unsure_below
from keras_transformer.experiment.fitting import Outcome
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.monitor import check_loss
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.validation import rank
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.storage.model_copy import blank_copy
from keras_transformer.storage.provenance import Provenance
from keras_transformer.storage.translator_folder import Stored, signed_by
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.weights import copy_weights, ema_weights
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

CHECKED_ROWS = 8


def save_final_model(
    model: Transformer, plan: Plan, outcome: Outcome, folder: RunFolder, tune: Callable[[Stored], Stored] | None = None
) -> Any:
    """Gives a `Translator` or a `Transcriber`. `tune` may change the options to suit the final weights."""
    kind, trained = "speech model" if plan.speech else "translator", True
    result = outcome.validation.model if outcome.validation else blank_copy(model)
    copy_weights(model, result, _averages(model, plan, folder))
    if reason := _why_best_instead(plan, outcome):
        step = outcome.record.best_step(plan.settings)
        trained = step > 0
        logger.info(f"{reason}. The {kind} is the one that validated best, at step {step:,}.")
        copy_weights(folder.best(plan.signer).model, result)
    _check_not_diverged(result, plan, outcome)
    stored = plan.with_model(result, trained)
    stored = stored if plan.speech else with_unsure_below(stored, plan, outcome.validation)
    stored = tune(stored) if tune else stored
    if not outcome.trained and not signed_by(folder.path, plan.signer):
        logger.warning(f"The {kind} in {folder.path} may have been saved since the run ended, so it stays.")
    else:
        folder.save(stored, plan.signer)
        logger.info(f"The {kind} is in {folder.path}.")
    if folder.writes:
        folder.text.remove_tokenized()
    stored.model.provenance = Provenance.of(stored)
    return Transcriber(stored) if plan.speech else Translator._from_stored(stored, folder.path)


def _averages(model: Transformer, plan: Plan, folder: RunFolder) -> dict[str, np.ndarray]:
    """What stands in for the last weights, if anything does."""
    if (count := plan.settings.average_checkpoints) > 1 and folder.writes:
        logger.info(f"Averaging the last {min(count, len(folder.checkpoints.scheduled()))} checkpoints.")
        return folder.checkpoints.average_weights(count, named_weights(model))
    return ema_weights(model)


def _why_best_instead(plan: Plan, outcome: Outcome) -> str | None:
    """`outcome.validation` holds the weights that would otherwise be delivered."""
    record, validation = outcome.record, outcome.validation
    if validation and record.out_of_patience(plan.settings):
        return f"Stopped early, after {record.stale} validations with no gain"
    if validation and record.start:
        just_judged = outcome.just_judged and plan.settings.average_checkpoints == 1
        scores = record.rows[-1] if just_judged else validation.scores()
        if rank(scores, plan.settings) < record.start:
            return "The last weights validate worse than those that the run started from"
    return None


def _check_not_diverged(result: Transformer, plan: Plan, outcome: Outcome) -> None:
    """No training loss has seen the last update."""
    source, target_in, labels = (ids[:CHECKED_ROWS] for ids in plan.dataset.batches.at(0))
    loss = float(MaskedCrossentropy()(labels, result((source, target_in), training=False)))
    check_loss(loss, plan, outcome.record, plan.total_steps)
    if loss > (guessing := math.log(plan.tokenizers[1].vocab_size)):
        logger.warning(
            f"The model's loss on training text is {loss:.2f}, where guessing gives {guessing:.2f}. "
            "Train for longer, or at a lower rate."
        )
