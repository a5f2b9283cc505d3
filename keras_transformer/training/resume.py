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

from keras_transformer.layers.checks import check_sizes
from keras_transformer.layers.names import named_layers, named_variables, named_weights, numbered
from keras_transformer.layers.subclasses import is_stock
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.data_position import Replayed, seekable
from keras_transformer.training.keras_private import inner
from keras_transformer.training.strategies import gatherer, is_chief
from keras_transformer.training.updates import Updates
from keras_transformer.training.weights import MismatchError, assign_by_name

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
    """Goes last among the callbacks. Those with `get_state` and `set_state` are saved too.

    `folder` is locked while `fit` runs, unless it is a `Checkpoints`, whose owner holds the lock for longer.
    """

    def __init__(self, folder: PathLike | Checkpoints, every: int, updates: Updates, others: Sequence[Any]) -> None:
        super().__init__()
        check_sizes(checkpoint_every=every)
        if not updates.exact:
            raise ValueError("checkpoint_dir needs the TensorFlow or the JAX back end. Set KERAS_BACKEND to one.")
        self.locks = not isinstance(folder, Checkpoints)
        self.checkpoints = folder if isinstance(folder, Checkpoints) else Checkpoints(folder)
        self.every, self.updates, self.signal = every, updates, 0
        self.stateful = {type(other).__name__: other for other in others if hasattr(other, "get_state")}

    @contextmanager
    def resuming(self, model: keras.Model, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Hold the folder and the signals, and give the arguments that make `fit` go on from the last checkpoint."""
        self.batches, given = seekable(arguments)
        dataset = given["x"]
        if model.steps_per_execution != 1:
            raise InputError("checkpoint_dir counts single batches. Compile with steps_per_execution=1.")
        self.epoch_batches = arguments.get("steps_per_epoch") or int(dataset.cardinality())
        if self.epoch_batches < 1:
            raise InputError("The data set repeats without end. Give fit steps_per_epoch, or leave out repeat().")
        if self.epoch_batches != dataset.cardinality():
            dataset = dataset.repeat().take(self.epoch_batches)
        self.chief, self.gather = is_chief(model.distribute_strategy), gatherer(model.distribute_strategy)
        data = {**self.batches.description, **self.checkpoints.fixed}
        self.settings = _describe(model, data, self.epoch_batches, self.updates.accumulation_steps)
        with ExitStack() as stack:
            if self.chief and self.locks:
                stack.enter_context(self.checkpoints.locked())
            stack.enter_context(self.updates.saving_to(self.checkpoints.folder.resolve()))
            self.saved = self.checkpoints.latest_state()
            self.position = arguments.get("initial_epoch", 0) * self.epoch_batches
            if self.saved is not None:
                self.position = self.saved["position"]
                self._check_can_resume(model, self.saved)
            self._check_workers_agree()
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal) or signal.SIG_DFL)
            epochs, done = divmod(self.position, self.epoch_batches)
            if isinstance(self.batches, Replayed):
                self.updates.batches_to_skip = done
            yield {**given, "x": dataset, "initial_epoch": epochs, "steps_per_epoch": None}

    def on_train_begin(self, logs: Any = None) -> None:
        if self.saved is not None:
            self._restore("weights", "seeds", "optimizer")
            for name, state in self.saved["callbacks"].items():
                if name in self.stateful:
                    self.stateful[name].set_state(state)
            where = f"step {self._updates():,} in {self.checkpoints.folder}"
            if self.position >= self.params["epochs"] * self.epoch_batches:
                logger.warning(f"The run has already ended, at {where}. Its weights are loaded, and nothing trains.")
            else:
                logger.warning(f"Going on from {where}.")
        self.updates.batches_trained = self.position
        self.updates.recoverable_from = self.checkpoints.folder.resolve()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        done = self.position % self.epoch_batches
        self.batches.position, self.updates.batches_left = self.position, self.epoch_batches - done
        if done and self.saved and self.saved["metrics"] == [each.name for each in self.model.metrics_variables]:
            self._restore("metrics")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.position += 1
        if not math.isfinite(float(logs["loss"])):
            raise self._diverged("loss is")
        done = self.position % self.epoch_batches
        if done and done % self.updates.accumulation_steps == 0 and not self.model.stop_training:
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

    def _check_can_resume(self, model: keras.Model, saved: Mapping[str, Any]) -> None:
        folder, updates = self.checkpoints.folder, self.updates
        ahead = updates.batches_trained > self.position or _iterations(model) > saved["iterations"]
        if ahead and updates.recoverable_from != folder.resolve():  # what a crashed fit of this run did is done again
            raise InputError(
                f"This model has trained for longer than step {self._updates():,} in {folder}, and resuming would "
                "undo that. Use a new checkpoint_dir to keep its weights, or a new model to go back."
            )
        if self.settings["learning_rate"] == saved["current_rate"]:  # a callback has moved it since the start
            self.settings["learning_rate"] = saved["settings"]["learning_rate"]
        refuse_changes(saved["settings"], self.settings, folder)

    def _groups(self) -> dict[str, dict[str, keras.Variable]]:
        model, weights, metrics = self.model, named_weights(self.model), self.model.metrics_variables
        others = {id(variable) for variable in [*weights.values(), *metrics]}
        return {
            "weights": weights,
            "seeds": named_variables(model, [variable for variable in model.variables if id(variable) not in others]),
            "optimizer": _named_slots(model.optimizer, weights),
            "metrics": dict(zip(numbered(variable.name for variable in metrics), metrics, strict=True)),
        }

    def _save(self, scheduled: bool) -> None:
        # Every worker reads, because a metric's value is a sum over all of them.
        groups = {
            group: {name: variable.numpy() for name, variable in variables.items()}
            for group, variables in self._groups().items()
        }
        if not all(np.isfinite(array).all() for group in ("weights", "optimizer") for array in groups[group].values()):
            raise self._diverged("weights are")
        if self.chief:
            state = {
                "position": self.position,
                "iterations": _iterations(self.model),
                "current_rate": float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)),
                "settings": self.settings,
                "metrics": [variable.name for variable in self.model.metrics_variables],
                "callbacks": {name: callback.get_state() for name, callback in self.stateful.items()},
            }
            self.checkpoints.save(self._updates(), groups, state, scheduled)

    def _restore(self, *groups: str) -> None:
        path, variables = self.checkpoints.paths()[-1], self._groups()
        for group in groups:
            try:
                assign_by_name(variables[group], self.checkpoints.read(path, group, variables[group]))
            except MismatchError as error:
                raise InputError(
                    f"{path} belongs to another model or optimizer: {error}. Build the same, or use a new folder."
                ) from None

    def _check_workers_agree(self) -> None:
        if len(set(self.gather(zlib.crc32(json.dumps(self.settings).encode())))) > 1:
            raise InputError("The workers have different data or settings. Run the same command on the same files.")
        if len(set(self.gather(self.position))) > 1:
            raise InputError(
                f"The workers see different checkpoints in {self.checkpoints.folder}. Use a shared folder."
            )

    def _updates(self) -> int:
        return updates_in(self.position, self.epoch_batches, self.updates.accumulation_steps)

    def _diverged(self, what: str) -> FloatingPointError:
        return divergence(f"The {what} not finite at step {self._updates():,}", self.model.dtype_policy.name)


def divergence(finding: str, precision: str) -> FloatingPointError:
    remedy = "Start again in a new folder, with a lower learning rate, a longer warm-up or gradient clipping."
    if precision in ("float16", "mixed_float16"):
        remedy = (
            f"The precision {precision} overflows above 65,504, which models such as Flan-T5 exceed. Start again in a "
            "new folder, with mixed_bfloat16 or float32 (--precision)."
        )
    return FloatingPointError(f"{finding}, so training stopped and saved nothing more. {remedy}")


def _iterations(model: keras.Model) -> int:
    return int(inner(model.optimizer).iterations.numpy())


def _named_slots(optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable]) -> dict[str, keras.Variable]:
    """Such as "embedding/table/momentum". Keras names each after its weight's path, which varies between runs."""
    owners = {weight.path.replace("/", "_"): name for name, weight in weights.items()}

    def name(slot: str) -> str:
        cuts = (at for at in reversed(range(len(slot))) if slot[at] == "_" and slot[:at] in owners)
        return next((f"{owners[slot[:at]]}/{slot[at + 1 :]}" for at in cuts), slot)

    return dict(zip(numbered(name(each.name) for each in optimizer.variables), optimizer.variables, strict=True))


def _describe(
    model: keras.Model, data: Mapping[str, Any], epoch_batches: int, accumulation_steps: int
) -> dict[str, Any]:
    """All that must stay the same, under names that a user knows."""
    optimizer, config = inner(model.optimizer), getattr(model, "config", None)
    layers = named_layers(model).values()
    settings = {
        **data,
        "batches in an epoch": epoch_batches,
        "accumulation_steps": accumulation_steps,
        **(dataclasses.asdict(config) if dataclasses.is_dataclass(config) and not isinstance(config, type) else {}),
        "set of your own classes": sorted({type(each).__name__ for each in layers if not is_stock(each)}),
        "precision": model.dtype_policy.name,
        "optimizer": type(optimizer).__name__,
        **optimizer.get_config(),
        "label_smoothing": getattr(model.loss, "label_smoothing", None),
        "name": None,
    }
    if isinstance(schedule := settings["learning_rate"], dict):
        settings["learning_rate"] = [schedule["class_name"], schedule["config"]]
    return json.loads(json.dumps(settings, default=str))
