"""The last stage: choosing the weights, checking them, and saving the translator."""

import logging
import math

from keras_transformer.experiment.fitting import Outcome
from keras_transformer.experiment.folder import BEST, RunFolder
from keras_transformer.experiment.monitor import check_loss
from keras_transformer.experiment.preparation import Plan
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.weights import copy_weights, ema_weights
from keras_transformer.translation import storage
from keras_transformer.translation.copies import blank_copy
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

CHECKED_ROWS = 8


def deliver(model: Transformer, plan: Plan, outcome: Outcome, folder: RunFolder) -> Translator:
    result = outcome.validation.translator.model if outcome.validation else blank_copy(model)
    if reason := _take_last_weights(model, result, plan, outcome, folder):
        logger.info(f"{reason}. The translator is the one that validated best, at step {outcome.record.best_step:,}.")
        copy_weights(storage.load(folder.path / BEST).model, result)
    _check_not_diverged(result, plan, outcome)
    stored = plan.with_model(result)
    if not outcome.trained and folder.holds_others_translator(plan.signer) is not False:
        logger.warning(f"The translator in {folder.path} may have been saved since the run ended, so it stays.")
    else:
        folder.save(stored, plan.signer)
        logger.info(f"The translator is in {folder.path}.")
    return Translator._from_stored(stored, folder.path)


def _take_last_weights(
    model: Transformer, result: Transformer, plan: Plan, outcome: Outcome, folder: RunFolder
) -> str | None:
    """Put them, or their average, into `result`. Or else give the reason why the best ones must be delivered."""
    record, count = outcome.record, plan.settings.average_checkpoints
    if record.out_of_patience(plan.settings) and folder.writes:
        return f"Stopped early, after {record.stale} validations with no gain"
    scores = record.rows[-1]
    if count > 1 and folder.writes:
        logger.info(f"Averaging the last {min(count, len(folder.checkpoints.scheduled()))} checkpoints.")
        copy_weights(model, result, folder.checkpoints.average_weights(count, named_weights(model)))
        if outcome.validation and record.start:
            scores = outcome.validation.scores()
    else:
        copy_weights(model, result, ema_weights(model))
    if outcome.validation and record.start and outcome.validation.rank(scores) < record.start:
        return "The last weights validate worse than those that the run started from"
    return None


def _check_not_diverged(result: Transformer, plan: Plan, outcome: Outcome) -> None:
    """No training loss has seen the last update."""
    source, target_in, labels = (ids[:CHECKED_ROWS] for ids in plan.dataset.batches.at(0))
    loss = float(MaskedCrossentropy()(labels, result((source, target_in), training=False)))
    check_loss(loss, plan, outcome.record, plan.total_steps)
    if loss > (guessing := math.log(plan.tokenizers[1].vocab_size)):
        logger.warning(
            f"The translator's loss on training text is {loss:.2f}, where guessing gives {guessing:.2f}. "
            "Train for longer, or at a lower rate."
        )
