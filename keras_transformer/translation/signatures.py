"""The signatures of a translator's SavedModel: text in and text out, with the batch as every tensor's first axis."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_transformer.decoding.fused_step import prepare_weights
from keras_transformer.export.probes import PROBES, servable_copy
from keras_transformer.export.saved_model import Servable
from keras_transformer.support.languages import Languages
from keras_transformer.translation.engines.tensorflow import TensorFlowEngine
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.handling.checks import as_names
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.pipeline import Pipeline
from keras_transformer.translation.requests import serve

WARMUP_REQUESTS = {
    "serving_default": {"text": PROBES},
    "n_best": {"text": PROBES},
    "score": {"source": PROBES, "target": PROBES},
}


def servable(live: TextGraph, languages: Languages) -> Servable:
    models = [servable_copy(model) for model in live.models]
    prepared = tf.nest.map_structure(
        partial(tf.Variable, trainable=False), [prepare_weights(model) for model in models]
    )

    def make_engine(graph: TextGraph) -> TensorFlowEngine:
        return TensorFlowEngine(graph.sentence_search, graph.longest_source, prepared)

    graph = TextGraph(models, live.tokenizer, live.target_tokenizer, live.options, make_engine)
    # The server's loader cannot find the variables of a Keras model held by a module, so hold them directly.
    module = tf.Module()
    module.weights = [weight.value for model in models for weight in model.weights]
    module.prepared = tf.nest.flatten(prepared)
    module.tokenizers = [graph.tokenizer, graph.target_tokenizer]
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(
            *(tf.TensorSpec([None], tf.string, name=key) for key in WARMUP_REQUESTS[name])
        )
        for name, function in signature_functions(Pipeline(graph, languages[1])).items()
    }
    description = {"languages": languages, "tag": graph.options.tag, "protect": graph.options.protect}
    return Servable(module, signatures, WARMUP_REQUESTS, description)


def signature_functions(pipeline: Pipeline) -> dict[str, Callable[..., dict[str, tf.Tensor]]]:
    graph, options = pipeline.graph, pipeline.options
    uncut = graph
    if options.truncate:  # the score of a pair that was cut would mislead
        uncut = TextGraph(graph.models, graph.tokenizer, graph.target_tokenizer, options.with_changes(truncate=False))
    terms = Terms.of(options.glossary, options.keep, graph.target_tokenizer)

    def if_imported(unspelt: tf.Tensor) -> dict[str, tf.Tensor]:
        """A server has no log to warn in, so an imported model's export has one more output."""
        return {} if graph.tokenizer.vocabulary is None else {"unspelt": unspelt}

    def n_best(text: tf.Tensor, count: int = options.list_length) -> dict[str, tf.Tensor]:
        (texts, scores, finished, flags), status, unspelt = serve(pipeline, text, count, terms)
        outputs = {"translation": texts, "score": scores, "finished": finished, "flags": as_names(flags)}
        return {**outputs, "status": status, **if_imported(unspelt)}

    def best(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: value[:, 0] if value.shape.rank == 2 else value for name, value in n_best(text, 1).items()}

    def score(source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, status = uncut.traced_score(source, target)
        source, target = (tf.where(status == "ok", side, "") for side in (source, target))
        unspelt = graph.tokenizer.unspelt(source) + graph.target_tokenizer.unspelt(target)
        return {"score": scores, "status": status, **if_imported(unspelt)}

    return {"serving_default": best, "n_best": n_best, "score": score}
