"""A researcher's subclasses go through the whole workflow, or are refused."""

import json

import keras
import numpy as np
import pytest
from cheap_graphs import quickly_served
from helpers import LEAN, SMALL, array, batch, randomize
from keras import ops

import keras_transformer as kt

TEXTS = ["two hundred six", "forty-one"]


class Alibi(kt.MultiHeadAttention):
    def attend_heads(self, queries, keys, values, *, bias=None, **options):
        at = ops.arange(ops.shape(keys)[2], dtype="float32")
        distances = ops.abs(at[None, :] - at[-ops.shape(queries)[2] :, None])
        return super().attend_heads(queries, keys, values, bias=-distances, **options)


@keras.saving.register_keras_serializable("tests")
class AlibiEncoderLayer(kt.EncoderLayer):
    self_attention_class = Alibi


class AlibiDecoderLayer(kt.DecoderLayer):  # not registered
    self_attention_class = Alibi


class AdaptedDecoderLayer(kt.DecoderLayer):
    """It changes `call` alone, with a part that has no name and is built late."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.adapter = keras.layers.Dense(self.d_model)

    def call(self, x, memory=None, mask=None, memory_mask=None, training=None):
        return self.adapter(super().call(x, memory, mask=mask, memory_mask=memory_mask, training=training))


class Diagonal(kt.MultiHeadAttention):
    def attend_heads(self, queries, keys, values, *, bias=None, **options):
        rows, columns = (ops.arange(ops.shape(each)[2], dtype="float32") for each in (queries, keys))
        return super().attend_heads(queries, keys, values, bias=-ops.abs(rows[:, None] - columns), **options)


class DiagonalDecoderLayer(kt.DecoderLayer):
    cross_attention_class = Diagonal  # it needs the queries' positions, which a cached step does not give it


class Cooled(kt.Transformer):
    def __init__(self, config, temperature=2.0, **kwargs):
        super().__init__(config, **kwargs)
        self.temperature = temperature

    def call(self, inputs, training=None, mask=None):
        return super().call(inputs, training=training) / self.temperature


def translator_of(tokenizer, kind=kt.Transformer, **arguments):
    model = randomize(kind(kt.TransformerConfig.tiny(vocab_size=tokenizer.vocab_size, **SMALL), **arguments))
    return kt.Translator(model, tokenizer, max_length=5, beam_size=2)


def assert_search_follows_call(translator):
    pieces = translator.tokenizer.pieces(range(translator.tokenizer.vocab_size))
    source = np.array([[*translator.tokenizer.tokenize(TEXTS[:1]).to_list()[0], 3]])
    for found in translator.candidates(TEXTS)[0]:
        ids = [pieces.index(piece) for piece in found.pieces]
        log_probs = array(ops.log_softmax(translator.model((source, np.array([[2, *ids[:-1]]])))))[0]
        assert found.log_probs == pytest.approx(log_probs[range(len(ids)), ids], abs=1e-4)


def test_an_attention_variant_trains_reloads_decodes_with_a_cache_and_exports(pairs, tmp_path, caplog):
    layers = {"encoder_layer": AlibiEncoderLayer, "decoder_layer": AlibiDecoderLayer}
    decoding = {"max_length": 5, "beam_size": 2, "text_handling": False}
    settings = {"vocab_size": 320, "steps": 8, "optimizer": "adam", "decoding": decoding, **LEAN}
    trained = kt.train(corpus=kt.Corpus.from_pairs(pairs[:100]), out=tmp_path / "run", **layers, **settings, **SMALL)
    with pytest.raises(kt.InputError, match=r"own classes changed from.*'Alibi'"):
        kt.train(corpus=kt.Corpus.from_pairs(pairs[:100]), out=tmp_path / "run", **settings, **SMALL)
    loaded = kt.Translator.load(tmp_path / "run")
    assert type(loaded.model.decoder.layers[0].self_attention) is Alibi
    assert_search_follows_call(loaded)
    assert "without a cache" not in caplog.text

    stock = kt.Transformer(loaded.model.config)
    stock.set_weights(loaded.model.get_weights())
    ids = batch([6, 3])[0]
    assert not np.allclose(array(stock(ids)), array(loaded.model(ids)), atol=0.01)
    trained.model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        array(keras.saving.load_model(tmp_path / "model.keras")(ids)), array(loaded.model(ids))
    )

    served = quickly_served(trained, tmp_path / "served").predict(text=[text.encode() for text in TEXTS])
    assert served["score"] == pytest.approx([found[0].score for found in loaded.candidates(TEXTS)], abs=1e-4)
    with pytest.raises(kt.InputError, match="cannot express classes of your own"):
        trained.export(tmp_path / "engine", format="ctranslate2")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"decoder_layer": AdaptedDecoderLayer}, "AdaptedDecoderLayer overrides call but not step"),
        ({"decoder_layer": DiagonalDecoderLayer}, "cached steps give other logits"),
        ({"kind": Cooled}, "Cooled overrides call"),
    ],
    ids=["layer", "cross_attention", "model"],
)
def test_a_subclass_that_the_cache_cannot_follow_is_kept_and_decoded_rightly(
    tokenizer, tmp_path, caplog, arguments, reason
):
    live = translator_of(tokenizer, **arguments)
    live.save(tmp_path)
    loaded, ids = kt.Translator.load(tmp_path), batch([3, 2])[0]
    np.testing.assert_array_equal(array(loaded.model(ids)), array(live.model(ids)))
    assert_search_follows_call(loaded)
    assert reason in caplog.text


def test_a_model_that_its_config_does_not_rebuild_is_neither_saved_nor_exported(tokenizer, tmp_path):
    live = translator_of(tokenizer, Cooled, temperature=1.02)
    for store in (live.save, live.export):
        with pytest.raises(kt.InputError, match=r"cannot be rebuilt.*get_config"):
            store(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_subclass_that_changes_no_output_is_stored_as_the_stock_class(tokenizer, tmp_path):
    class Noted(kt.Transformer):
        note = "mine"

    translator_of(tokenizer, Noted).save(tmp_path)
    assert type(kt.Translator.load(tmp_path).model) is kt.Transformer


def test_a_class_that_is_not_defined_is_named_and_never_imported(tokenizer, tmp_path):
    translator_of(tokenizer, decoder_layer=AlibiDecoderLayer).save(tmp_path)
    AlibiDecoderLayer.__name__ = "Renamed"
    try:
        with pytest.raises(kt.InputError, match=r"'AlibiDecoderLayer'.*define or import"):
            kt.Translator.load(tmp_path)
    finally:
        AlibiDecoderLayer.__name__ = "AlibiDecoderLayer"
    manifest = json.loads((tmp_path / "translator.json").read_text())
    (tmp_path / "translator.json").write_text(json.dumps({**manifest, "classes": {}}))
    with pytest.raises(kt.InputError, match=r"classes is \{\}"):
        kt.Translator.load(tmp_path)
