"""`fit(checkpoint_dir=...)`: a run that is stopped and started again ends where it would have.

Keras's `BackupAndRestore` loses the data position and the dropout seeds, and replays the epoch.
"""

import dataclasses
import json
import logging
import math
import signal
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.layers.common import check_sizes
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.keras_private import inner
from keras_transformer.training.strategies import gatherer, is_chief

logger = logging.getLogger(__name__)

DIGESTS = ("corpus", "tokenizer", "validation text", "init_from")  # their values would tell a user nothing


def updates_in(batches: int, epoch_batches: int, accumulation_steps: int) -> int:
    """The updates that a run's first `batches` make. Each epoch ends with one."""
    epochs, rest = divmod(batches, epoch_batches)
    return epochs * math.ceil(epoch_batches / accumulation_steps) + math.ceil(rest / accumulation_steps)


def refuse_changes(saved: Mapping[str, Any], current: Mapping[str, Any], folder: object) -> None:
    for name in saved:
        if name in current and saved[name] != current[name]:
            values = "" if name in DIGESTS else f" from {saved[name]!r} to {current[name]!r}"
            raise InputError(
                f"The {name} changed{values} since the run in {folder} began. Change it back, or use a new folder."
            )


class Checkpointing(keras.callbacks.Callback):
    """Goes last among the callbacks. Those with `get_state` and `set_state` are saved too."""

    def __init__(self, checkpoints: Checkpoints, every: int, setup: Any, others: Sequence[Any]) -> None:
        super().__init__()
        check_sizes(checkpoint_every=every)
        self.checkpoints, self.every, self.setup = checkpoints, every, setup
        self.stateful = {type(other).__name__: other for other in others if hasattr(other, "get_state")}
        self.signal = 0

    @contextmanager
    def resuming(self, model: keras.Model, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Hold the folder and the signals, and give the arguments that make `fit` go on from the last checkpoint."""
        batches = getattr(arguments.get("x"), "batches", None)
        if batches is None:
            raise InputError("checkpoint_dir must seek in the data. Pass the data set from make_dataset, unchanged.")
        if model.steps_per_execution != 1:
            raise InputError("checkpoint_dir counts single batches. Compile with steps_per_execution=1.")
        self.epoch_batches = arguments.get("steps_per_epoch") or len(batches)
        self.chief, self.gather = is_chief(model.distribute_strategy), gatherer(model.distribute_strategy)
        self.settings = _describe(model, batches.description, self.epoch_batches, self.setup.accumulation_steps)
        with ExitStack() as stack:
            if self.chief:
                stack.enter_context(self.checkpoints.locked())
            self.saved = self.checkpoints.latest_state()
            self.position = arguments.get("initial_epoch", 0) * self.epoch_batches
            if self.saved is not None:
                refuse_changes(self.saved["settings"], self.settings, self.checkpoints.folder)
                self.position = self.saved["position"]
            self._check_workers_agree()
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal) or signal.SIG_DFL)
            yield {
                "x": batches.dataset(lambda: self.epoch_start, self.epoch_batches),
                "initial_epoch": self.position // self.epoch_batches,
                "steps_per_epoch": None,
            }

    def on_train_begin(self, logs: Any = None) -> None:
        if self.saved is not None:
            self._restore("weights", "seeds", "optimizer")
            for name, state in self.saved["callbacks"].items():
                if name in self.stateful:
                    self.stateful[name].set_state(state)
            logger.info(f"Going on from step {self._updates():,}.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        done = self.position % self.epoch_batches
        self.epoch_start, self.setup.batches_left = self.position, self.epoch_batches - done
        if done and self.saved and self.saved["metrics"] == [each.name for each in self.model.metrics_variables]:
            self._restore("metrics")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.position += 1
        if not math.isfinite(float(logs["loss"])):
            raise self._diverged("loss is")
        done = self.position % self.epoch_batches
        if done and done % self.setup.accumulation_steps == 0 and not self.model.stop_training:
            self._pause(scheduled=self._updates() % self.every == 0)  # otherwise `on_epoch_end` comes next

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._pause(scheduled=True)

    def _pause(self, scheduled: bool) -> None:
        """Between two updates: save if it is time or if any worker got a signal, and then obey that."""
        received = max(self.gather(self.signal))
        if scheduled or received:
            self._save(scheduled)
        if received:
            logger.warning(f"Saved step {self._updates():,}. Run the same again to go on.")
            raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    def _on_signal(self, number: int, frame: Any) -> None:
        if self.signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number

    def _groups(self) -> dict[str, list[keras.Variable]]:
        model = self.model
        weights = {id(weight) for weight in [*model.weights, *model.metrics_variables]}
        return {
            "weights": model.weights,
            "seeds": [variable for variable in model.variables if id(variable) not in weights],
            "optimizer": model.optimizer.variables,
            "metrics": model.metrics_variables,
        }

    def _save(self, scheduled: bool) -> None:
        # Every worker reads, because a metric's value is a sum over all of them.
        groups = {name: [variable.numpy() for variable in group] for name, group in self._groups().items()}
        if not all(np.isfinite(array).all() for array in groups["weights"] + groups["optimizer"]):
            raise self._diverged("weights are")
        if self.chief:
            state = {
                "position": self.position,
                "settings": self.settings,
                "metrics": [variable.name for variable in self.model.metrics_variables],
                "callbacks": {name: callback.get_state() for name, callback in self.stateful.items()},
            }
            self.checkpoints.save(self._updates(), groups, state, scheduled)

    def _restore(self, *names: str) -> None:
        path = self.checkpoints.paths()[-1]
        for name in names:
            variables, arrays = self._groups()[name], self.checkpoints.read(path, name)
            if [tuple(variable.shape) for variable in variables] != [array.shape for array in arrays]:
                raise InputError(f"The {name} in {path} belong to another model. Build the same, or use a new folder.")
            for variable, array in zip(variables, arrays, strict=True):
                variable.assign(array)

    def _check_workers_agree(self) -> None:
        if len(set(self.gather(zlib.crc32(json.dumps(self.settings).encode())))) > 1:
            raise InputError("The workers have different data or settings. Run the same command on the same files.")
        if len(set(self.gather(self.position))) > 1:
            raise InputError(
                f"The workers see different checkpoints in {self.checkpoints.folder}. Use a shared folder."
            )

    def _updates(self) -> int:
        return updates_in(self.position, self.epoch_batches, self.setup.accumulation_steps)

    def _diverged(self, what: str) -> FloatingPointError:
        return FloatingPointError(
            f"The {what} not finite at step {self._updates():,}, so training stopped and saved nothing more. "
            "Start again with a lower learning rate, a longer warm-up or gradient clipping."
        )


def _describe(
    model: keras.Model, data: Mapping[str, Any], epoch_batches: int, accumulation_steps: int
) -> dict[str, Any]:
    """All that must stay the same, under names that a user knows."""
    optimizer, config = inner(model.optimizer), getattr(model, "config", None)
    settings = {
        **data,
        "batches in an epoch": epoch_batches,
        "accumulation_steps": accumulation_steps,
        **(dataclasses.asdict(config) if dataclasses.is_dataclass(config) and not isinstance(config, type) else {}),
        "precision": model.dtype_policy.name,
        "optimizer": type(optimizer).__name__,
        **optimizer.get_config(),
        "label_smoothing": getattr(model.loss, "label_smoothing", None),
        "name": None,
    }
    if isinstance(schedule := settings["learning_rate"], dict):
        settings["learning_rate"] = [schedule["class_name"], schedule["config"]]
    return json.loads(json.dumps(settings, default=str))
