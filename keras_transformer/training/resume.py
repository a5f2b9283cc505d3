"""`fit(checkpoint_dir=...)`: a run that is stopped and started again ends where it would have.

Keras's `BackupAndRestore` loses the data position and the dropout seeds, and replays the epoch.
"""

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
from keras_transformer.layers.names import named_variables, named_weights, numbered
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.data_position import training_data
from keras_transformer.training.keras_private import inner
from keras_transformer.training.run_settings import describe_run, refuse_changes
from keras_transformer.training.strategies import gatherer, is_chief
from keras_transformer.training.updates import Updates
from keras_transformer.training.weights import MismatchError, assign_by_name

logger = logging.getLogger(__name__)


def updates_in(batches: int, epoch_batches: int, accumulation_steps: int) -> int:
    """The updates that a run's first `batches` make. Each epoch ends with one."""
    epochs, rest = divmod(batches, epoch_batches)
    return epochs * math.ceil(epoch_batches / accumulation_steps) + math.ceil(rest / accumulation_steps)


def divergence(finding: str, precision: str) -> FloatingPointError:
    remedy = "Start again in a new folder, with a lower learning rate, a longer warm-up or gradient clipping."
    if precision in ("float16", "mixed_float16"):
        remedy = (
            f"The precision {precision} overflows above 65,504, which models such as Flan-T5 exceed. Start again in a "
            "new folder, with mixed_bfloat16 or float32 (--precision)."
        )
    return FloatingPointError(f"{finding}, so training stopped and saved nothing more. {remedy}")


class Checkpointing(keras.callbacks.Callback):
    """Goes last among the callbacks. Those with `get_state` and `set_state` are saved too.

    `folder` is locked while `fit` runs, unless it is a `Checkpoints`, whose owner holds the lock for longer.

    On JAX, each read of `self.model` copies the step's results back into all the variables. That is what saving
    needs, but it is too slow for every batch.
    """

    def __init__(self, folder: PathLike | Checkpoints, every: int, updates: Updates, others: Sequence[Any]) -> None:
        super().__init__()
        check_sizes(checkpoint_every=every)
        if not updates.exact:
            raise ValueError("checkpoint_dir needs the TensorFlow or the JAX back end. Set KERAS_BACKEND to one.")
        self.needs_lock = not isinstance(folder, Checkpoints)
        self.checkpoints = folder if isinstance(folder, Checkpoints) else Checkpoints(folder)
        self.every = every
        self.updates = updates
        self.callbacks_with_state = {type(other).__name__: other for other in others if hasattr(other, "get_state")}
        self.received_signal = 0

    @property
    def step(self) -> int:
        """The number of updates so far. `position` is the number of batches."""
        return updates_in(self.position, self.data.epoch_batches, self.updates.accumulation_steps)

    @property
    def batches_into_epoch(self) -> int:
        return self.position % self.data.epoch_batches

    @contextmanager
    def resuming(self, model: keras.Model, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Hold the folder and the signals, and give the arguments that make `fit` go on from the last checkpoint."""
        self.data = training_data(arguments)
        if model.steps_per_execution != 1:
            raise InputError("checkpoint_dir counts single batches. Compile with steps_per_execution=1.")
        self.is_chief = is_chief(self.updates.strategy)
        self.gather = gatherer(self.updates.strategy)
        description = {**self.data.description, **self.checkpoints.fixed}
        self.settings = describe_run(model, description, self.data.epoch_batches, self.updates.accumulation_steps)
        with ExitStack() as stack:
            if self.is_chief and self.needs_lock:
                stack.enter_context(self.checkpoints.locked())
            stack.enter_context(self.updates.saving_to(self.checkpoints.folder.resolve()))
            self.saved = self.checkpoints.latest_state()
            if self.saved is None:
                self.position = arguments.get("initial_epoch", 0) * self.data.epoch_batches
            else:
                self.position = self.saved["position"]
                self._check_can_resume(model, self.saved)
            self._check_workers_agree()
            stack.enter_context(self._noting_signals())
            if self.data.batches is None:  # the epoch's first batches are read again, and dropped
                self.updates.batches_to_skip = self.batches_into_epoch
            yield {
                "x": self.data.dataset,
                "y": None,
                "sample_weight": None,
                "shuffle": False,
                "initial_epoch": self.position // self.data.epoch_batches,
                "steps_per_epoch": None,
            }

    def on_train_begin(self, logs: Any = None) -> None:
        if self.saved is not None:
            self._restore("weights", "seeds", "optimizer")
            for name, state in self.saved["callbacks"].items():
                if name in self.callbacks_with_state:
                    self.callbacks_with_state[name].set_state(state)
            where = f"step {self.step:,} in {self.checkpoints.folder}"
            if self.position >= self.params["epochs"] * self.data.epoch_batches:
                logger.warning(f"The run has already ended, at {where}. Its weights are loaded, and nothing trains.")
            else:
                logger.warning(f"Going on from {where}.")
        self.updates.batches_trained = self.position
        self.updates.recoverable_from = self.checkpoints.folder.resolve()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.data.batches is not None:
            self.data.batches.position = self.position
        self.updates.batches_left = self.data.epoch_batches - self.batches_into_epoch
        if self.batches_into_epoch and self.saved is not None and self.saved["metrics"] == self._metric_names():
            self._restore("metrics")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.position += 1
        if not math.isfinite(float(logs["loss"])):
            raise divergence(f"The loss is not finite at step {self.step:,}", self.settings["precision"])
        epoch_has_ended = self.batches_into_epoch == 0
        update_is_complete = self.batches_into_epoch % self.updates.accumulation_steps == 0
        if epoch_has_ended or not update_is_complete:
            return
        scheduled, received = self.step % self.every == 0, self._signal_of_any_worker()
        if (scheduled or received) and not self.model.stop_training:  # a run that stops saves in `on_epoch_end`
            self._save(scheduled)
            self._obey(received)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        received = self._signal_of_any_worker()
        self._save(scheduled=True)
        self._obey(received)

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait until the update is complete and saved."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # no other may set a handler
                for number in (signal.SIGINT, signal.SIGTERM):
                    earlier_handler = signal.signal(number, self._on_signal)
                    stack.callback(signal.signal, number, earlier_handler or signal.SIG_DFL)
            yield

    def _on_signal(self, number: int, frame: Any) -> None:
        if self.received_signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received_signal = number

    def _signal_of_any_worker(self) -> int:
        return max(self.gather(self.received_signal))

    def _obey(self, received: int) -> None:
        if received:
            logger.warning(f"Saved step {self.step:,}. Run the same again to go on.")
            raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    def _check_can_resume(self, model: keras.Model, saved: Mapping[str, Any]) -> None:
        folder = self.checkpoints.folder
        is_ahead = self.updates.batches_trained > self.position or _iterations(model) > saved["iterations"]
        if is_ahead and self.updates.recoverable_from != folder.resolve():  # a crashed fit's work is done again
            raise InputError(
                f"This model has trained for longer than step {self.step:,} in {folder}, and resuming would "
                "undo that. Use a new checkpoint_dir to keep its weights, or a new model to go back."
            )
        if self.settings["learning_rate"] == saved["current_rate"]:  # a callback has moved it since the start
            self.settings["learning_rate"] = saved["settings"]["learning_rate"]
        refuse_changes(saved["settings"], self.settings, folder)

    def _check_workers_agree(self) -> None:
        digest = zlib.crc32(json.dumps(self.settings).encode())
        if len(set(self.gather(digest))) > 1:
            raise InputError("The workers have different data or settings. Run the same command on the same files.")
        if len(set(self.gather(self.position))) > 1:
            raise InputError(
                f"The workers see different checkpoints in {self.checkpoints.folder}. Use a shared folder."
            )

    def _save(self, scheduled: bool) -> None:
        # Every worker reads, because a metric's value is a sum over all of them.
        groups = {
            group: {name: variable.numpy() for name, variable in variables.items()}
            for group, variables in _variables_by_group(self.model).items()
        }
        learnt = [*groups["weights"].values(), *groups["optimizer"].values()]
        if not all(np.isfinite(array).all() for array in learnt):
            raise divergence(f"The weights are not finite at step {self.step:,}", self.settings["precision"])
        if self.is_chief:
            state = {
                "position": self.position,
                "iterations": _iterations(self.model),
                "current_rate": float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)),
                "settings": self.settings,
                "metrics": self._metric_names(),
                "callbacks": {name: callback.get_state() for name, callback in self.callbacks_with_state.items()},
            }
            self.checkpoints.save(self.step, groups, state, scheduled)

    def _restore(self, *groups: str) -> None:
        path, variables = self.checkpoints.paths()[-1], _variables_by_group(self.model)
        for group in groups:
            try:
                assign_by_name(variables[group], self.checkpoints.read(path, group, variables[group]))
            except MismatchError as error:
                raise InputError(
                    f"{path} belongs to another model or optimizer: {error}. Build the same, or use a new folder."
                ) from None

    def _metric_names(self) -> list[str]:
        return [variable.name for variable in self.model.metrics_variables]


def _iterations(model: keras.Model) -> int:
    return int(keras.ops.convert_to_numpy(inner(model.optimizer).iterations))


def _variables_by_group(model: keras.Model) -> dict[str, dict[str, keras.Variable]]:
    """All that a checkpoint holds, under names that are the same in every process and on every back end."""
    weights, metrics = named_weights(model), model.metrics_variables
    known = {id(variable) for variable in [*weights.values(), *metrics]}
    seeds = [variable for variable in model.variables if id(variable) not in known]
    metric_names = numbered(variable.name for variable in metrics)
    return {
        "weights": weights,
        "seeds": named_variables(model, seeds),
        "optimizer": _named_optimizer_variables(model.optimizer, weights),
        "metrics": dict(zip(metric_names, metrics, strict=True)),
    }


def _named_optimizer_variables(
    optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable]
) -> dict[str, keras.Variable]:
    """Such as "embedding/table/momentum". Keras names each after its weight's path, which varies between runs."""
    weight_names = {weight.path.replace("/", "_"): name for name, weight in weights.items()}

    def stable_name(keras_name: str) -> str:
        prefix = keras_name
        while prefix and prefix not in weight_names:  # the longest one that is a weight's path
            prefix = prefix.rpartition("_")[0]
        if not prefix:
            return keras_name
        return f"{weight_names[prefix]}/{keras_name[len(prefix) + 1 :]}"

    names = numbered(stable_name(variable.name) for variable in optimizer.variables)
    return dict(zip(names, optimizer.variables, strict=True))
