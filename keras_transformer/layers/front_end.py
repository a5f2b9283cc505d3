"""A model of the user's own in place of the source's embedding, for images, sound or any other input."""

from typing import Any, Self

import keras
from keras import ops

from keras_transformer.layers.masks import WithMask
from keras_transformer.layers.tensors import Tensor

EXAMPLE_SIZE = 32  # of each axis that the front end leaves open


class FrontEnd(keras.Layer):
    """`model` gives `[batch, length, d_model]`, with a Keras mask or none, or the pair of that and its mask."""

    def __init__(self, model: keras.Model, d_model: int, **kwargs: Any) -> None:
        super().__init__(**kwargs, autocast=False)
        if not getattr(model, "inputs", None):
            raise ValueError(
                "front_end must be a Keras model that knows the shape of its input. Begin it with keras.Input, or "
                "wrap it: x = keras.Input(shape); front_end = keras.Model(x, yours(x))."
            )
        shapes = [tuple(output.shape) for output in model.outputs]
        if [len(shape) for shape in shapes] not in ([3], [3, 2]) or shapes[0][2] != d_model:
            raise ValueError(
                f"front_end must give [batch, length, {d_model}], or that and a mask [batch, length], but gives "
                f"{' and '.join(map(str, shapes))}. End it with Reshape and Dense({d_model})."
            )
        self.supports_masking = True
        self.model, self.d_model = model, d_model
        self.with_mask = WithMask(dtype=self.dtype_policy, name="with_mask")

    def new_input(self) -> Any:
        inputs = self.model.inputs[0] if isinstance(self.model, keras.Sequential) else self.model.input
        inputs = inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs
        return keras.tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name), inputs)

    def build(self, shape: Any = None) -> None:
        self.with_mask.built = True

    def call(self, source: Any, training: bool | None = None) -> Tensor:
        return self.with_mask(keras.tree.flatten(self.model(source, training=training)))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "model": keras.saving.serialize_keras_object(self.model),
            "d_model": self.d_model,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "model": keras.saving.deserialize_keras_object(config["model"])})

    def compute_mask(self, source: Any, previous_mask: Any = None) -> None:
        return None  # `call` has set it

    def compute_output_spec(self, source: Any, **_: Any) -> Tensor:
        return keras.KerasTensor(self.model.outputs[0].shape, self.compute_dtype)


def example_of(inputs: Any) -> Any:
    """One row for a model's `inputs`, the same each time."""

    def example(x: keras.KerasTensor) -> Tensor:
        shape = (1, *(size or EXAMPLE_SIZE for size in x.shape[1:]))
        return ops.cast(keras.random.uniform(shape, 1, 2, seed=0), x.dtype)

    return keras.tree.map_structure(example, inputs)
