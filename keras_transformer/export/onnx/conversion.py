"""The encoder and the step that a search runs on TensorFlow as ONNX graphs, so that the decoder is not stated again.

The weights go through tf2onnx as inputs, and join the graph afterwards. Each of its passes would copy constants.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx

from keras_transformer.decoding.cache_check import decodes_as_stock
from keras_transformer.decoding.fused_step import fused_decoder, fused_or_layered_decoder, prepare_weights
from keras_transformer.decoding.model_steps import CachedDecoder, layered_decoder
from keras_transformer.decoding.step import Shared
from keras_transformer.export.onnx import in_place, int8
from keras_transformer.export.onnx.graph_files import Graph, nodes_in
from keras_transformer.export.onnx.rewriters import REWRITERS
from keras_transformer.layers import RelativePositions
from keras_transformer.layers.long_attention import LONG
from keras_transformer.model import Transformer

OPSET = 18
# Not its reshape optimizer, which gets sizes wrong that are known only at run time.
OPTIMIZERS = {
    "fold_constants": optimizer.ConstFoldOptimizer,
    "merge_duplication": optimizer.MergeDuplicatedNodesOptimizer,
    "remove_identity": optimizer.IdentityOptimizer,
    "remove_back_to_back": optimizer.BackToBackOptimizer,
}
_ROWS, _NUMBER = tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)


def graphs_of(model: Transformer, quantization: str, long_sources: bool, cache_in_place: bool) -> dict[str, Graph]:
    """The encoder, the decoder's step and the output projection.

    Args:
        long_sources: Let the encoder attend in blocks, which makes its graph several times as large.
        cache_in_place: Use ONNX Runtime's own attention in the step, if the fused step supports the model.
    """
    values = [(variable, tf.convert_to_tensor(variable)) for variable in model.variables]
    projection, scales = model.target_embedding.output_projection(), None
    if quantization == "int8":
        scales, matrix = map(tf.constant, int8.balanced(np.asarray(projection.matrix)))
        projection = projection._replace(matrix=matrix)

    def traced(function: Callable[..., Any], *specs: Any) -> Any:
        def with_values(*inputs: Any) -> Any:
            with keras.StatelessScope(values):
                return function(*inputs)

        return tf.function(with_values, autograph=False).get_concrete_function(*specs)

    prepared = prepare_weights(model)

    def decoder_of(source: Any) -> CachedDecoder:
        if not decodes_as_stock(model):
            return layered_decoder(model, model.encode(source))
        encoded = model.forward_pass.encode(source, length_bound=None if long_sources else LONG, training=False)
        return fused_or_layered_decoder(model, encoded, prepared)

    def memory_of(source: Any) -> Any:
        return decoder_of(source).first_state[1].value

    def output(hidden: tf.Tensor) -> tf.Tensor:
        return projection(hidden if scales is None else hidden * scales)

    source = _specs(model.input[0])
    encoder = traced(memory_of, source)
    memory = _specs(encoder.structured_outputs)
    example = model.example_inputs()[0]  # a decoder that is made eagerly holds only values
    if cache_in_place and prepared.joined_kernels:
        encoded = model.forward_pass.encode(example, training=False)
        decoder = fused_decoder(model, encoded, prepared.joined_kernels, in_place.cut_out)
        step = _in_place_step(model, decoder, memory, traced)
    else:
        step = _copying_step(model, decoder_of(example), memory, traced)
    graphs = {
        "encoder": _converted(encoder, ["source", *_numbered("source", source)[1:]], _numbered("memory", memory)),
        "decoder": step,
        "output": _converted(traced(output, tf.TensorSpec([None, model.config.d_model])), ["hidden"], ["logits"]),
    }
    return {name: int8.in_int8(graph) for name, graph in graphs.items()} if quantization == "int8" else graphs


def _copying_step(model: Transformer, decoder: CachedDecoder, memory: Any, traced: Callable[..., Any]) -> Graph:
    def step(tokens: tf.Tensor, position: tf.Tensor, parents: tf.Tensor, cache: Any, memory: Any) -> Any:
        cache = tf.nest.map_structure(lambda part: tf.gather(part, parents), cache)
        hidden, (cache, _) = decoder.hidden(tokens, position, (cache, Shared(memory)))
        return hidden, cache

    def spec(part: tf.Tensor) -> tf.TensorSpec:
        _rows, heads, _positions, dim = part.shape
        return tf.TensorSpec([None, heads, None, dim])

    cache = tf.nest.map_structure(spec, model.decoder.empty_cache(1))
    return _converted(
        traced(step, _ROWS, _NUMBER, _ROWS, cache, memory),
        ["tokens", "position", "parents", *_numbered("cache", cache), *_numbered("memory", memory)],
        ["hidden", *_numbered("next_cache", cache)],
    )


def _in_place_step(model: Transformer, decoder: CachedDecoder, memory: Any, traced: Callable[..., Any]) -> Graph:
    def step(tokens: tf.Tensor, position: tf.Tensor, from_gaps: Any, memory: Any) -> Any:
        hidden, (to_gaps, _) = decoder.hidden(tokens, position, (from_gaps, Shared(memory)))
        return hidden, to_gaps

    layers, attention = len(model.decoder.layers), model.decoder.layers[0].self_attention
    heads, dim = attention.num_heads, attention.key_dim
    function = traced(step, _ROWS, _NUMBER, [tf.TensorSpec([None, 1, heads * dim])] * layers, memory)
    has_bias = isinstance(attention.positions, RelativePositions)
    from_gaps, to_gaps = in_place.gap_names(layers, has_bias)
    graph = _converted(function, ["tokens", "position", *from_gaps, *_numbered("memory", memory)], ["hidden", *to_gaps])
    return in_place.with_gaps_filled(graph, layers, heads, dim, has_bias)


def _specs(tensors: Any) -> Any:
    return keras.tree.map_structure(lambda x: None if x is None else tf.TensorSpec(x.shape, x.dtype), tensors)


def _numbered(name: str, nest: Any) -> list[str]:
    return [f"{name}_{index}" for index in range(sum(leaf is not None for leaf in tf.nest.flatten(nest)))]


def _converted(function: Any, inputs: list[str], outputs: list[str]) -> Graph:
    weights = {f"weight_{index}": np.asarray(tensor) for index, tensor in enumerate(function.captured_inputs)}
    given = dict(zip((tensor.name for tensor in function.inputs), [*inputs, *weights], strict=True))
    made = dict(zip((tensor.name for tensor in function.outputs), outputs, strict=True))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf_loader.tf_optimize(list(given), list(made), function.graph.as_graph_def()), name="")
        ends = {"input_names": list(given), "output_names": list(made), "tensors_to_rename": given | made}
        translated = tfonnx.process_tf_graph(graph, opset=OPSET, custom_rewriter=REWRITERS, **ends)
    model = optimizer.optimize_graph(translated, catch_errors=False, optimizers=OPTIMIZERS).make_model("")
    if unknown := {node.op_type for node in nodes_in(model.graph) if not onnx.defs.has(node.op_type, node.domain)}:
        raise ValueError(f"tf2onnx does not know {', '.join(sorted(unknown))}")  # which it only logs
    del model.graph.input[len(inputs) :]
    return Graph(model, weights)
