"""The stage that trains."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.monitor import Monitor, Record, Stopper
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.validation import Validation
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.training.run_settings import refuse_changes
from keras_transformer.training.strategies import devices_of, strategy_of, warn_of_unused_gpu

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    record: Record
    validation: Validation | None
    trained: bool  # false if the run had ended before
    just_judged: bool  # whether the log's last row scores the weights that the model has now


def checked_callbacks(given: Any) -> list[keras.callbacks.Callback]:
    callbacks = keras.tree.flatten(given or [])
    for each in callbacks:
        if not isinstance(each, keras.callbacks.Callback):
            raise InputError(f"callbacks must be a list of keras.callbacks.Callback, but one is {each!r:.60}.")
        if isinstance(each, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler):
            raise InputError(
                f"{type(each).__name__} cannot set the rate, which follows a schedule. Choose schedule, "
                "learning_rate and warmup_steps."
            )
    return callbacks


def fit(
    model: Transformer, plan: Plan, folder: RunFolder, callbacks: Sequence[keras.callbacks.Callback] = ()
) -> Outcome:
    batches, checkpoints = plan.dataset.batches, folder.checkpoints
    checkpoints.fixed = plan.fixed
    validation = Validation(model, plan) if plan.validation and folder.writes else None
    monitor = Monitor(plan, folder, validation)
    if state := checkpoints.latest_state():
        refuse_changes(state["settings"], {**batches.description, **plan.fixed}, folder.path)
        monitor.set_state(state["callbacks"]["Monitor"])
    if monitor.record.batches > plan.total_batches:
        raise InputError(f"The run in {folder.path} is already longer than that. Raise --epochs or --steps.")
    trains = monitor.record.batches < plan.total_batches and not monitor.record.out_of_patience(plan.settings)
    if trains and state:
        folder.refuse_others_models(plan.signer)

    def begin(logs: object) -> None:  # by now the checkpoint has accepted the settings
        if trains and folder.writes:
            folder.begin(plan.recipe, plan.with_model(model))
            folder.text.write_held_out(plan.validation)
            if plan.tokenized and plan.tokenized.key:
                folder.text.keep_tokenized(plan.tokenized.store, plan.tokenized.key, plan.tokenized.findings)
            _announce(model, plan)

    theirs = [*callbacks, Stopper(monitor, model)] if callbacks and trains else []
    try:
        model.fit(
            plan.dataset,
            epochs=math.ceil(plan.total_batches / len(batches)) if trains else 0,
            callbacks=[keras.callbacks.LambdaCallback(on_train_begin=begin), monitor, *theirs],
            shuffle=False,
            verbose=0,
            checkpoint_dir=checkpoints,
            checkpoint_every=plan.settings.checkpoint_every,
        )
    finally:
        monitor.close()
    if monitor.record.batches < plan.total_batches and not monitor.record.out_of_patience(plan.settings):
        logger.info(f"A callback stopped the run at step {monitor.record.rows[-1]['step']:,}. Run it again to go on.")
    return Outcome(monitor.record, validation, trains, just_judged=trains and not callbacks)  # one may set weights


def _announce(model: Transformer, plan: Plan) -> None:
    settings, total = plan.settings, model.count_params()
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    logger.info(
        f"{plan.dataset.batches.pairs:,} {'clips' if plan.speech else 'pairs'}, "
        f"{plan.tokenizers[0].vocab_size:,} pieces, {total:,} parameters"
        f"{'' if trained == total else f', of which {trained:,} train'}. {plan.total_steps:,} steps on "
        f"{devices_of(strategy_of(model))}, with a rate of {settings.learning_rate:.2g} after "
        f"{settings.warmup_steps:,}."
    )
    warn_of_unused_gpu()
    if plan.total_steps < (settings.warmup_steps or 0):
        logger.warning(
            f"The run ends after {plan.total_steps:,} of its {settings.warmup_steps:,} warm-up steps, so it never "
            "reaches its rate. For a short run, lower --warmup-steps, or choose --schedule linear."
        )
    if plan.inputs.parent and not plan.validation:
        logger.warning(
            "With no validation text, nothing checks that fine-tuning improves the model. Give --valid-source and "
            "--valid-target, --valid-table or --hold-out."
        )
