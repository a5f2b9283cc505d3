"""What a back end adds to Keras's trainer. `tensorflow/updates.py` and `jax/updates.py` each have a subclass."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import keras


class Updates:
    """The way from batches to updates, for one `compile`. It is a plain object, so Keras neither tracks nor saves it.

    This class itself leaves each step to Keras, which is what PyTorch gets.
    """

    exact = False  # whether each real token counts once, and a run can be resumed
    pad_id: int | None = 0  # the label that is no real token
    compiles_each_replica = False  # XLA is on, though Keras's `jit_compile` is off, as it is on several devices
    strategy: Any = None  # the `tf.distribute` strategy or the `keras.distribution` that the model trains under

    def __init__(
        self, model: keras.Model, accumulation_steps: int, recompute: bool, metrics: list[Any], weighted: bool
    ) -> None:
        self.accumulation_steps = accumulation_steps
        self.recompute = recompute
        self.metrics = metrics
        self.weighted = weighted  # whether `compile` got loss weights or weighted metrics

        earlier = getattr(model, "_updates", None)
        self.batches_trained: int = 0 if earlier is None else earlier.batches_trained
        self.batches_accumulated = 0  # since the last update

        # `fit(checkpoint_dir=...)` sets these.
        self.batches_left: int | None = None  # in this epoch, which may have been resumed part-way
        self.batches_to_skip = 0  # the resumed epoch's first batches, if its data cannot seek
        self.checkpoint_dir: Path | None = None  # of the `fit` that is running
        self.recoverable_from: Path | None = None  # the checkpoints from which these weights can be reached again

    # What a back end overrides.

    def check(self, optimizer: Any, steps_per_execution: int) -> None:
        """Refuse the arguments of `compile` that this back end cannot honour."""
        if self.accumulation_steps > 1:
            raise ValueError(
                "accumulation_steps needs the TensorFlow or the JAX back end. On this one, give the optimizer "
                f"gradient_accumulation_steps={self.accumulation_steps}, which weighs each batch alike."
            )
        if self.recompute:
            raise ValueError("recompute needs the TensorFlow or the JAX back end. Set KERAS_BACKEND to one of them.")

    def scope(self) -> AbstractContextManager[Any]:
        """That of the model's devices, so that `compile` works outside `strategy.scope()` too."""
        return nullcontext()

    def resolve_jit_compile(self, jit_compile: bool | str) -> bool | str:
        return jit_compile

    def fitting(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def evaluating(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def train_step(self, model: keras.Model, *args: Any) -> Any:
        return keras.Model.train_step(model, *args)

    def test_step(self, model: keras.Model, *args: Any) -> Any:
        return keras.Model.test_step(model, *args)

    def train_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[..., Any]:
        """What `fit` calls for each batch. `make_stock` makes Keras's own."""
        return make_stock()

    def test_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[..., Any]:
        return make_stock()

    def finish_update(self, model: keras.Model) -> None:
        """Apply the batches that have been accumulated, if there are any."""

    # What all back ends share.

    def before_batches(self, iterator: Iterator[Any]) -> None:
        """A resumed epoch has only its last batches left."""
        if self.batches_left == 0:
            raise StopIteration
        while self.batches_to_skip:
            next(iterator)
            self.batches_to_skip -= 1

    def after_batches(self, count: int) -> None:
        self.batches_trained += count
        self.recoverable_from = self.checkpoint_dir
        if self.batches_left is not None:
            self.batches_left -= count
        if self.accumulation_steps > 1:
            self.batches_accumulated += count

    @property
    def update_is_due(self) -> bool:
        return self.batches_accumulated >= self.accumulation_steps

    @contextmanager
    def saving_to(self, folder: Path) -> Iterator[None]:
        """Around a `fit` that saves checkpoints."""
        self.checkpoint_dir = folder
        try:
            yield
        finally:
            self.checkpoint_dir = None
            self.batches_left = None
            self.batches_to_skip = 0
