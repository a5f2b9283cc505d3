"""ONNX Runtime's steps against TensorFlow's, under the one search."""

import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, randomize, small_model, without
from keras import ops

import keras_transformer as kt
from keras_transformer.translation.engines import weight_watch

pytest.importorskip("onnxruntime")
import onnx
import onnxruntime

from keras_transformer.export.onnx import conversion, int8, runtime
from keras_transformer.export.onnx.folder import write_model


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="module")
def texts(pairs):
    return [*(source for source, _ in pairs[:12]), ""]


def on_engine(translator, engine="onnx"):
    other = kt.Translator(translator.model, translator.tokenizer, **vars(translator.options))
    other.engine = engine
    return other


def assert_same_candidates(engine, translator, texts, **options):
    found, expected = (
        [one for row in each.candidates(texts, **options) for one in row] for each in (engine, translator)
    )
    assert [(each.text, each.flags) for each in found] == [(each.text, each.flags) for each in expected]
    assert [each.score for each in found] == pytest.approx([each.score for each in expected], abs=1e-3)


@pytest.fixture(scope="module")
def engine(translator):
    return on_engine(translator)


@pytest.mark.parametrize("options", [{}, {"sample": True, "n_best": 3}, {"glossary": {"hundred": "elf"}, "n_best": 1}])
def test_every_search_finds_what_it_does_on_tensorflow_and_leaves_no_cache_behind(engine, translator, texts, options):
    assert_same_candidates(engine, translator, texts, **options)
    (model,) = engine._pipeline(engine.options_with(**options)).graph.engine._models
    assert next(model._numbers) > 0
    assert not model._decodings


def test_prefixes_work(engine, translator, texts):
    assert_same_candidates(engine, translator, texts[:2], n_best=1, prefixes=["zwei hundert", ""])


def test_int8_is_close_and_does_not_depend_on_a_sentences_neighbours(translator, texts):
    rounded = on_engine(translator, "onnx-int8")
    together = [best for best, *_ in rounded.candidates(texts)]
    exact = [best for best, *_ in translator.candidates(texts)]
    assert sum(one.text == other.text for one, other in zip(together, exact, strict=True)) >= len(texts) - 1
    assert 1e-3 < max(abs(one.score - other.score) for one, other in zip(together, exact, strict=True)) < 0.5
    alone = [rounded.candidates([text])[0][0] for text in texts]
    assert [each.score for each in alone] == pytest.approx([each.score for each in together], abs=1e-4)


def test_a_balanced_output_gives_the_same_probabilities():
    random = np.random.default_rng(0)
    hidden, matrix = random.normal(size=(5, 8)), random.normal(size=(8, 30)) * np.arange(8)[:, None] + 9
    scales, balanced = int8.balanced(matrix)
    np.testing.assert_allclose(tf.nn.softmax(hidden * scales @ balanced), tf.nn.softmax(hidden @ matrix), atol=1e-9)
    assert balanced[1:].std(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        {"positions": "rotary", "gated": True, "activation": "gelu", "norm_first": False},
        {"positions": "bucketed", "norm": "rms", "use_bias": False},
    ],
    ids=str,
)
def test_the_decoder_gives_the_models_logits_with_each_norm_as_one_op(options, tmp_path):
    model = randomize(small_model(**options))
    folder = write_model(model, tmp_path / "model", "float32", long_sources=False)  # which compares the logits
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(folder / "optimized.onnx"), 3
    onnxruntime.InferenceSession(folder / "decoder.onnx", settings)
    ops_run = [node.op_type for node in onnx.load(folder / "optimized.onnx", load_external_data=False).graph.node]
    assert sum(name.endswith("LayerNormalization") for name in ops_run) == 3 + model.config.norm_first
    assert ops_run.count("Softmax") == 2


@pytest.mark.parametrize("positions", ["rotary", "bucketed"])
def test_a_cache_written_in_place_follows_rows_that_multiply_swap_and_end(positions, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "FIRST_SIZE", 2)
    model, random = randomize(small_model(positions=positions, decoder_layers=2)), np.random.default_rng(0)
    sessions = runtime.Sessions(write_model(model, tmp_path / "model", "float32", False, cache_in_place=True), 1)
    source, fed = np.int32([[5, 6, 3, 0]]), np.zeros((1, 0), "int32")
    decoding = runtime.Decoding(sessions, [source])
    for position, rows in enumerate([1, 6, 6, 5, 4, 4, 2, 2, 1]):
        parents, tokens = random.integers(0, len(fed), rows, "int32"), random.integers(4, 20, rows, "int32")
        fed = np.column_stack([fed[parents], tokens])
        found = sessions.logits(decoding.hidden(tokens, position, parents))
        np.testing.assert_allclose(found, model((source.repeat(rows, axis=0), fed))[:, -1], atol=1e-3)
    assert isinstance(decoding._cache, runtime.InPlaceCache)


class Sharper(kt.MultiHeadAttention):
    def attend_heads(self, queries, keys, values, **options):
        return super().attend_heads(3 * queries, keys, ops.tanh(values), **options)


@keras.saving.register_keras_serializable("tests")
class SharperDecoderLayer(kt.DecoderLayer):
    self_attention_class = Sharper


def test_a_users_own_layer_runs_in_the_engine_which_follows_new_weights(tokenizer, texts, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config = kt.TransformerConfig.tiny(vocab_size=tokenizer.vocab_size, **SMALL, positions="rotary", window=2)
    model = randomize(kt.Transformer(config, decoder_layer=SharperDecoderLayer))
    translator = kt.Translator(model, tokenizer, max_length=5, beam_size=2, check=False, max_source_pieces=4096)
    engine = on_engine(translator)
    assert_same_candidates(engine, translator, texts[:3])
    randomize(model, seed=1)
    assert_same_candidates(engine, translator, texts[:3])
    assert not list(tmp_path.iterdir())  # its code may change


def test_weights_are_read_only_after_a_write_of_any_kind(monkeypatch):
    model, readings, fingerprint = small_model(), [], weight_watch.weights_fingerprint
    monkeypatch.setattr(weight_watch, "weights_fingerprint", lambda model: readings.append(1) or fingerprint(model))
    watch, table = weight_watch.WeightWatch(model), model.source_embedding.table.value
    seen = {watch.fingerprint(), watch.fingerprint()}
    assert len(readings) == 1
    one_row = tf.IndexedSlices(tf.ones([1, table.shape[1]]), [5])
    for write in (table.assign_add, table.assign, tf.function(table.assign_sub), lambda _: table.scatter_add(one_row)):
        for _ in range(2):
            write(np.random.default_rng(len(seen)).normal(size=table.shape).astype("float32"))
            seen.add(watch.fingerprint())
    assert len(seen) == 9


@pytest.mark.parametrize("quantization", ["float32", "int8"])
def test_graphs_that_compute_something_else_are_not_published(quantization, translator, tmp_path, monkeypatch):
    graphs_of, other = conversion.graphs_of, small_model(translator.tokenizer.vocab_size)
    monkeypatch.setattr(conversion, "graphs_of", lambda _, *form: graphs_of(other, *form))
    with pytest.raises(kt.InputError, match="other logits"):
        translator.export(tmp_path / "out", format="onnx", quantization=quantization)
    assert not list(tmp_path.iterdir())


class Gamma(kt.MultiHeadAttention):
    def attend_heads(self, queries, keys, values, **options):
        return super().attend_heads(tf.math.lgamma(ops.abs(queries) + 1), keys, values, **options)


class GammaEncoderLayer(kt.EncoderLayer):
    self_attention_class = Gamma


def test_an_op_that_onnx_lacks_is_named(tokenizer, tmp_path):
    model = kt.Transformer(small_model(tokenizer.vocab_size).config, encoder_layer=GammaEncoderLayer)
    with pytest.raises(kt.InputError, match="does not know Lgamma"):
        kt.Translator(model, tokenizer).export(tmp_path / "out", format="onnx")


def test_the_manuals_program_translates_with_an_export_and_no_tensorflow(translator, saved, texts, cli, tmp_path):
    assert cli("export", saved, tmp_path / "en-de-onnx", "--format", "onnx", "--quantization", "int8")[0] == 0
    page = (Path(__file__).parents[2] / "docs/engines.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("A dog runs.", texts[0])
    environment = without(tmp_path / "missing", "tensorflow", "keras", "keras_transformer")
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert printed.splitlines() == translator.translate(texts[:1], beam_size=1)


def test_a_missing_extra_is_named(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(kt.InputError, match=r'pip install "\.\[onnx\]"'):
        kt.Translator.load(saved, engine="onnx-int8")
