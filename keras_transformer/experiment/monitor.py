"""The callback that paces a run: it reports, validates, keeps the best model and stops."""

import dataclasses
import logging
import math
from typing import Any

import keras
import numpy as np

from keras_transformer.experiment.folder import BEST, RunFolder
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.reports import Logs, Progress
from keras_transformer.experiment.settings import Settings
from keras_transformer.experiment.validation import Validation, rank
from keras_transformer.training.resume import divergence, updates_in
from keras_transformer.training.strategies import gatherer, strategy_of
from keras_transformer.training.weights import copy_weights, ema_weights

logger = logging.getLogger(__name__)

LOG_EVERY = 100  # updates
DIVERGED = 3  # times the loss of guessing, or of the first batch if that is higher


@dataclasses.dataclass
class Record:
    """How the run has gone so far. Each checkpoint holds it."""

    batches: int = 0
    rows: list[dict[str, float]] = dataclasses.field(default_factory=list)  # of the log
    first_loss: float = 0.0
    start: list[float] | None = None  # how the weights ranked before fine-tuning
    best: list[float] | None = None
    stale: int = 0  # validations since the best one

    def out_of_patience(self, settings: Settings) -> bool:
        return settings.patience is not None and self.stale >= settings.patience

    def best_step(self, settings: Settings) -> int:
        return next(
            (int(row["step"]) for row in self.rows if "val_loss" in row and rank(row, settings) == self.best), 0
        )


def check_loss(loss: float, plan: Plan, record: Record, step: int) -> None:
    usual = max(math.log(plan.tokenizers[1].vocab_size), record.first_loss)
    if not loss <= DIVERGED * usual:
        finding = f"The loss has diverged to {loss:,.1f} at step {step:,}, from about {usual:.1f}"
        raise divergence(finding, plan.settings.precision)


class Monitor(keras.callbacks.Callback):
    """Of several workers, only the chief has `validation`."""

    def __init__(self, plan: Plan, folder: RunFolder, validation: Validation | None) -> None:
        super().__init__()
        self.plan, self.settings, self.folder, self.validation = plan, plan.settings, folder, validation
        self.epoch_batches, self.record = len(plan.dataset.batches), Record()
        self.progress: Progress | None = None
        self.scores: dict[str, float] = {}  # of this epoch's last validation, for the callbacks that come later

    def get_state(self) -> dict[str, Any]:
        return vars(self.record)

    def set_state(self, state: dict[str, Any]) -> None:
        self.record = Record(**state)

    def on_train_begin(self, logs: Any = None) -> None:
        self.gather = gatherer(strategy_of(self.model))
        self.logs = Logs(self.folder.path) if self.folder.writes else None
        if self.plan.inputs.parent and self.plan.validation and not self.record.batches:
            self._log({}, validate=True)
            self.record.start = self.record.best

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.scores = {}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        record, total, loss = self.record, self.plan.total_batches, float(logs["loss"])
        if self.progress is None:
            self.progress = Progress(
                record.batches, total, self.plan.dataset.batches.target_tokens / self.epoch_batches
            )
        record.batches += 1
        if not math.isfinite(loss):
            return  # the checkpoint's own check will stop the run
        record.first_loss = record.first_loss or loss
        check_loss(loss, self.plan, record, self._updates())
        where = f"epoch {record.batches / self.epoch_batches:.2f}, step {self._updates():,}, loss {loss:.3f}"
        self.progress.update(record.batches, where)
        done = record.batches % self.epoch_batches
        if record.batches >= total:
            self.model.stop_training = True
        elif done and done % self.settings.accumulation_steps == 0:
            due = self._validation_due()
            if due or self._updates() % LOG_EVERY == 0:
                self._log(logs, validate=due)
                logs.update(self.scores if due else {})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        rows = self.record.rows
        logged = bool(rows) and rows[-1]["step"] == self._updates()  # and then the run was stopped
        if not (logged and self._validation_due()):
            del rows[len(rows) - logged :]
            last = self.model.stop_training
            self._log(logs, validate=last or self.settings.validate_every is None or self._validation_due())
        logs.update(self.scores)

    def on_train_end(self, logs: Any = None) -> None:
        if logs:
            logs.update(self.scores)

    def close(self) -> None:
        if self.progress is not None:
            self.progress.bar.close()

    def _validation_due(self) -> bool:
        return self.settings.validate_every is not None and self._updates() % self.settings.validate_every == 0

    def _updates(self) -> int:
        return updates_in(self.record.batches, self.epoch_batches, self.settings.accumulation_steps)

    def _log(self, logs: dict[str, Any], validate: bool) -> None:
        row = {"step": self._updates(), "epoch": self.record.batches / self.epoch_batches}
        if logs:
            row["learning_rate"] = float(self.model.optimizer.learning_rate)
            row.update({name: float(value) for name, value in logs.items()})
        if validate and self.validation is not None:
            self.scores = self._validate(self.validation)
            row.update(self.scores)
        if validate:
            self.record.stale = max(self.gather(self.record.stale if self.logs else 0))
            self.model.stop_training |= self.record.out_of_patience(self.settings)
        self.record.rows.append(row)
        if self.logs is not None:
            self.logs.write(self.record.rows)

    def _validate(self, validation: Validation) -> dict[str, float]:
        record, judged = self.record, validation.model
        copy_weights(self.model, judged, ema_weights(self.model) if record.batches else None)
        if not all(np.isfinite(weight.numpy()).all() for weight in judged.weights):
            return {}  # the checkpoint's own check will stop the run
        scores = validation.scores(trained := bool(record.batches))
        record.stale += 1
        if record.best is None or rank(scores, self.settings) > record.best:
            self.folder.save(self.plan.with_model(judged, trained), self.plan.signer, BEST)
            record.best, record.stale = rank(scores, self.settings), 0
        remark = " (before fine-tuning)" if not record.batches else "" if record.stale else " (best so far)"
        logger.info(f"Step {self._updates():,}: validation {validation.summary(scores)}{remark}")
        return scores


class Stopper(keras.callbacks.Callback):
    """Goes after a user's callbacks. If one asks any worker to stop, all do, once the update is complete."""

    def __init__(self, monitor: Monitor, model: keras.Model) -> None:
        super().__init__()
        self.monitor = monitor
        self.training_model = model  # on JAX, each read of `self.model` would copy back all the variables
        self.asked = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        monitor = self.monitor
        self.asked = self.asked or self.training_model.stop_training
        batches_into_epoch = monitor.record.batches % monitor.epoch_batches
        update_is_complete = batches_into_epoch % monitor.settings.accumulation_steps == 0
        self.training_model.stop_training = update_is_complete and any(monitor.gather(int(self.asked)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_batch_end(0)
