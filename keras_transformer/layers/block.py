"""What encoder and decoder have in common: a layer's options and parts, and a stack of layers."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import keras

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.checks import check_choice, check_sizes, sequence_width
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.norm import EPSILON, NORMS
from keras_transformer.layers.positions import ATTENTION_POSITIONS, AttentionPositions
from keras_transformer.layers.projection import fresh_objects, kernel_options
from keras_transformer.layers.residual import Residual
from keras_transformer.layers.saving import Composite
from keras_transformer.layers.subclasses import find_subclass, length_bound_for
from keras_transformer.layers.tensors import Shape, Tensor

KERAS_ARGUMENTS = ("name", "dtype", "trainable", "activity_regularizer")
OPTIONS = (
    *("d_model", "num_heads", "d_ff", "dropout", "attention_dropout", "norm_first", "key_dim", "value_dim"),
    *("num_key_value_heads", "norm", "norm_epsilon", "activation", "gated", "use_bias", "window"),
)

Sublayer: TypeAlias = Callable[[Tensor], tuple[Tensor, Any]]  # gives its output, and its weights or its cache


class Block(Composite):
    """Self-attention and a feed-forward network, each inside a residual connection."""

    self_attention_class: ClassVar[type[MultiHeadAttention]] = MultiHeadAttention
    feed_forward_class: ClassVar[type[keras.Layer]] = FeedForward

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_ff: int,
        *,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        norm_first: bool = False,
        key_dim: int | None = None,
        value_dim: int | None = None,
        num_key_value_heads: int | None = None,
        positions: str | AttentionPositions | None = None,
        norm: str = "layer",
        norm_epsilon: float = EPSILON,
        activation: str = "relu",
        gated: bool = False,
        use_bias: bool = True,
        window: int | None = None,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        attention_options: dict[str, Any] | None = None,
        feed_forward_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_sizes(d_model=d_model, num_heads=num_heads, d_ff=d_ff, key_dim=key_dim)
        check_choice("norm", norm, NORMS)
        if key_dim is None and d_model % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide d_model={d_model}. Change one, or give key_dim.")
        self.supports_masking = True
        self.d_model, self.num_heads, self.d_ff = d_model, num_heads, d_ff
        self.key_dim, self.value_dim, self.num_key_value_heads = key_dim, value_dim, num_key_value_heads
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.norm, self.norm_epsilon, self.norm_first = norm, norm_epsilon, norm_first
        self.activation, self.gated, self.use_bias, self.window = activation, gated, use_bias, window
        self.positions = positions if isinstance(positions, str) else None  # a layer belongs to the attention
        if isinstance(positions, str):
            check_choice("positions", positions, (None, *ATTENTION_POSITIONS))
            positions = ATTENTION_POSITIONS[positions](dtype=self.dtype_policy, name="positions")

        self.kernel_options = kernel_options(kernel_initializer, kernel_regularizer)
        self.attention_options = keras.saving.serialize_keras_object(attention_options or {})
        self.feed_forward_options = keras.saving.serialize_keras_object(feed_forward_options or {})

        self.self_attention = self._new_attention(
            self.self_attention_class,
            "self_attention",
            positions=positions,
            window=window,
            **fresh_objects(self.attention_options),
        )
        self.self_residual = self._new_residual("self_residual")
        self.feed_forward = self.feed_forward_class(
            d_model,
            d_ff,
            activation=activation,
            gated=gated,
            use_bias=use_bias,
            **fresh_objects({**self.kernel_options, **self.feed_forward_options}),
            dtype=self.dtype_policy,
            name="feed_forward",
        )
        self.feed_forward_residual = self._new_residual("feed_forward_residual")

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), **self.kernel_options}
        config.update({name: getattr(self, name) for name in OPTIONS})
        config["positions"] = self.positions or keras.saving.serialize_keras_object(self.self_attention.positions)
        for name in ("attention_options", "feed_forward_options"):
            if getattr(self, name):
                config[name] = dict(getattr(self, name))
        return config

    def _build_parts(self, shape: Shape) -> None:
        sequence_width(self, shape, self.d_model)
        self.self_attention.build(shape, shape)
        for part in (self.self_residual, self.feed_forward, self.feed_forward_residual):
            part.build(shape)
        self._pass_on_freezing()

    def _sublayer(self, attention: MultiHeadAttention, memory: Tensor | None, **options: Any) -> Sublayer:
        """Attention to `memory`, or with none to the input itself."""
        options.update(length_bound_for(attention, options.pop("length_bound")))

        def attend(x: Tensor) -> tuple[Tensor, Tensor | None]:
            result = attention(x, x if memory is None else memory, **options)
            return result if isinstance(result, tuple) else (result, None)

        return attend

    def _new_attention(self, kind: type[MultiHeadAttention], name: str, **options: Any) -> MultiHeadAttention:
        return kind(
            self.num_heads,
            self.key_dim or self.d_model // self.num_heads,
            value_dim=self.value_dim,
            dropout=self.attention_dropout,
            use_bias=self.use_bias,
            num_key_value_heads=self.num_key_value_heads,
            **fresh_objects(self.kernel_options),
            **options,
            dtype=self.dtype_policy,
            name=name,
        )

    def _new_norm(self, name: str) -> keras.Layer:
        return NORMS[self.norm](epsilon=self.norm_epsilon, dtype=self.dtype_policy, name=name)

    def _new_residual(self, name: str) -> Residual:
        norm = self._new_norm("norm")
        return Residual(norm, dropout=self.dropout, norm_first=self.norm_first, dtype=self.dtype_policy, name=name)


class Stack(Composite):
    """`num_layers` layers of one kind. Pre-norm layers leave their sum unnormalized, so a norm follows them."""

    layer_class: ClassVar[type[Block]]

    def __init__(
        self, num_layers: int, d_model: int, num_heads: int, d_ff: int, *, layer: Any = None, **options: Any
    ) -> None:
        super().__init__(**{name: options.pop(name) for name in KERAS_ARGUMENTS if name in options})
        check_sizes(num_layers=num_layers)
        self.supports_masking = True
        kind = find_subclass(self.layer_class, layer)
        # What only a subclass takes is saved here, so that the subclass needs no `get_config`.
        known = inspect.signature(Block.__init__).parameters
        own_options = {name: value for name, value in options.items() if name not in known}
        self.own_options = keras.saving.serialize_keras_object(own_options)
        options.update(fresh_objects(self.own_options))
        self.layers = [
            kind(d_model, num_heads, d_ff, **options, dtype=self.dtype_policy, name=f"layer_{index}")
            for index in range(num_layers)
        ]
        self.final_norm = self.layers[0]._new_norm("final_norm") if self.layers[0].norm_first else None

    def get_config(self) -> dict[str, Any]:
        first = self.layers[0]
        options = {name: value for name, value in first.get_config().items() if name not in KERAS_ARGUMENTS}
        if type(first) is not self.layer_class:
            options["layer"] = keras.saving.get_registered_name(type(first))
        return {**super().get_config(), "num_layers": len(self.layers), **self.own_options, **options}

    def compute_output_spec(self, *inputs: Tensor, return_attention_scores: bool = False, **options: Any) -> Tensor:
        specs = (layer.compute_output_spec(*inputs, **options, return_attention_scores=True) for layer in self.layers)
        outputs, weights = zip(*specs, strict=True)
        return (outputs[-1], list(weights)) if return_attention_scores else outputs[-1]

    def _build_parts(self, shape: Shape, *other_shapes: Shape | None) -> None:
        for layer in self.layers:
            layer.build(shape, *other_shapes)
        if self.final_norm is not None:
            self.final_norm.build(shape)
        self._pass_on_freezing()

    def _through_layers(self, x: Tensor, *memory: Tensor, length_bound: int | None, **options: Any) -> Tensor:
        """A layer gets only the options that are in use, so that a subclass's `call` need not name them all."""
        options = {name: value for name, value in options.items() if value is not None and value is not False}
        options.update(length_bound_for(self.layers[0], length_bound))
        with_weights = "return_attention_scores" in options
        all_weights = []
        for layer in self.layers:
            x = self._call_layer(layer, x, *memory, **options)
            if with_weights:
                x, weights = x
                all_weights.append(weights)
        x = self._finish(x, options.get("training"))
        return (x, all_weights) if with_weights else x

    def _call_layer(self, layer: Block, *inputs: Tensor, **options: Any) -> Tensor:
        """`compile(recompute=True)` replaces this while it trains."""
        return layer(*inputs, **options)

    def _finish(self, x: Tensor, training: bool | None = None) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x, training=training)
