import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LEAN, VARIANTS, array, batch, randomize, small_model

import keras_transformer as kt
from keras_transformer.layers.blank import blank_weights
from keras_transformer.layers.names import named_weights

variants = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
(SOURCE, TARGET), LABELS = batch([6, 3, 5])


@pytest.mark.parametrize(("preset", "vocab_size", "count"), [("base", 37000, 63_082_496), ("tiny", 10000, 2_605_568)])
def test_presets_have_the_published_sizes(preset, vocab_size, count):
    with blank_weights():
        assert kt.Transformer(kt.TransformerConfig.preset(preset, vocab_size=vocab_size)).count_params() == count


def test_big_has_the_papers_numbers():
    big = kt.TransformerConfig.big(vocab_size=37000)
    assert (big.d_model, big.d_ff, big.num_heads, big.dropout, big.norm_first) == (1024, 4096, 16, 0.3, False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"d_modle": 8}, "Did you mean 'd_model'"),
        ({"num_heads": 3}, "must divide d_model"),
        ({"dropout": 1.0}, "dropout must be below 1"),
        ({"d_ff": 2.5}, "d_ff must be a whole number"),
        ({"positions": "alibi"}, "must be one of"),
    ],
)
def test_a_bad_config_names_its_field(overrides, message):
    with pytest.raises(ValueError, match=message):
        kt.TransformerConfig.tiny(vocab_size=10, **overrides)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_stack_equals_torch_on_copied_weights(norm_first):
    torch = pytest.importorskip("torch")
    model = randomize(small_model(norm_first=norm_first, encoder_layers=2, decoder_layers=2))
    peer = torch.nn.Transformer(16, 2, 2, 2, 32, 0.0, layer_norm_eps=1e-6, batch_first=True, norm_first=norm_first)

    def put(weight, bias, *projections):
        weight.data = torch.tensor(np.concatenate([array(each.kernel).T for each in projections]))
        bias.data = torch.tensor(np.concatenate([array(each.bias) for each in projections]))

    def put_attention(theirs, ours):
        put(theirs.in_proj_weight, theirs.in_proj_bias, ours.to_query, ours.to_key, ours.to_value)
        put(theirs.out_proj.weight, theirs.out_proj.bias, ours.to_output)

    def put_norm(theirs, ours):
        theirs.weight.data, theirs.bias.data = torch.tensor(array(ours.scale)), torch.tensor(array(ours.offset))

    for their_stack, our_stack in ((peer.encoder, model.encoder), (peer.decoder, model.decoder)):
        for theirs, ours in zip(their_stack.layers, our_stack.layers, strict=True):
            residuals = [ours.self_residual, ours.feed_forward_residual]
            put_attention(theirs.self_attn, ours.self_attention)
            if our_stack is model.decoder:
                put_attention(theirs.multihead_attn, ours.cross_attention)
                residuals.insert(1, ours.cross_residual)
            put(theirs.linear1.weight, theirs.linear1.bias, ours.feed_forward.expand)
            put(theirs.linear2.weight, theirs.linear2.bias, ours.feed_forward.contract)
            for number, residual in enumerate(residuals, start=1):
                put_norm(getattr(theirs, f"norm{number}"), residual.norm)
        if norm_first:
            put_norm(their_stack.norm, our_stack.final_norm)
        else:
            their_stack.norm = None

    source, target = (torch.tensor(array(model.source_embedding(ids))) for ids in (SOURCE, TARGET))
    padding, future = torch.tensor(SOURCE == 0), torch.ones(6, 6, dtype=torch.bool).triu(1)
    hidden = peer(source, target, tgt_mask=future, src_key_padding_mask=padding, memory_key_padding_mask=padding)
    expected = hidden.detach().numpy() @ array(model.target_embedding.table).T
    np.testing.assert_allclose(array(model((SOURCE, TARGET)))[TARGET != 0], expected[TARGET != 0], atol=1e-4)


@variants
def test_neither_future_tokens_nor_padding_leak(options):
    model = randomize(small_model(**options))
    logits, changed = array(model((SOURCE, TARGET))), TARGET.copy()
    changed[0, 3:] = 4 + (changed[0, 3:] - 3) % 16
    other = array(model((SOURCE, changed)))
    np.testing.assert_array_equal(other[0, :3], logits[0, :3])
    assert not np.allclose(other[0, 3], logits[0, 3])
    alone = array(model((SOURCE[1:2, :4], TARGET[1:2, :3])))
    wider = array(model(tuple(np.pad(ids, ((0, 0), (0, 4))) for ids in (SOURCE, TARGET))))
    np.testing.assert_allclose(wider[1, :3], alone[0], atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_an_all_padding_row_has_finite_gradients(dtype):
    model, keep = small_model(dtype=dtype), np.array([[1], [0], [1]], "int32")
    with tf.GradientTape() as tape:
        loss = kt.MaskedCrossentropy(0.1)(LABELS * keep, model((SOURCE * keep, TARGET * keep), training=True))
    gradients = [array(tf.convert_to_tensor(each)) for each in tape.gradient(loss, model.trainable_variables)]
    assert all(np.isfinite(each).all() for each in gradients)
    assert gradients[0].any()


@variants
def test_cached_decoding_equals_full_decoding(options):
    model = randomize(small_model(decoder_layers=2, target_vocab_size=25, **options))
    full = array(model((SOURCE, TARGET)))
    memory, cache = model.encode(tf.constant(SOURCE)), model.decoder.empty_cache(3)
    for position in range(6):
        logits, cache = model.decode_step(tf.constant(TARGET[:, position]), position, cache, memory)
        real = TARGET[:, position] != 0
        np.testing.assert_allclose(array(logits)[real], full[real, position], atol=1e-4)


GROUPS = ["post_norm+learned+own_dims", "pre_norm+rotary_rms_swiglu", "relative_grouped_gelu"]  # a graph for each


@pytest.mark.parametrize("group", GROUPS)
def test_every_variant_learns_and_reloads(group, tmp_path):
    assert sorted("+".join(GROUPS).split("+")) == sorted(VARIANTS)
    options = {name: value for variant in group.split("+") for name, value in VARIANTS[variant].items()}
    model = small_model(**options, dropout=0.1)
    model.compile(keras.optimizers.Adam(0.02), kt.MaskedCrossentropy())
    untrained = model.loss(LABELS, model((SOURCE, TARGET)))
    model.fit(tf.data.Dataset.from_tensors(((SOURCE, TARGET), LABELS)).repeat(45), shuffle=False, verbose=0)
    assert model.loss(LABELS, model((SOURCE, TARGET))) < untrained / 3
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(reloaded((SOURCE, TARGET))), array(model((SOURCE, TARGET))))


def test_dropout_zero_turns_off_all_noise():
    quiet, noisy = small_model(), small_model(dropout=0.1)
    np.testing.assert_allclose(array(quiet((SOURCE, TARGET), training=True)), array(quiet((SOURCE, TARGET))), atol=1e-6)
    assert not np.allclose(array(noisy((SOURCE, TARGET), training=True)), array(noisy((SOURCE, TARGET))))


def test_a_compiled_model_reloads_in_a_new_process_and_takes_the_same_step(tmp_path):
    model = small_model(**LEAN)
    optimizer = keras.optimizers.Adam(kt.WarmupSchedule(16, warmup_steps=4), 0.9, 0.98, 1e-9)
    model.compile(optimizer, kt.MaskedCrossentropy(0.1), metrics=[kt.MaskedAccuracy()], accumulation_steps=2)
    model.fit((SOURCE, TARGET), LABELS, batch_size=1, verbose=0)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "batch.npz", SOURCE, TARGET, LABELS)
    script = """
import keras, numpy as np, keras_transformer
model = keras.saving.load_model("model.keras")
source, target, labels = np.load("batch.npz").values()
model.fit((source, target), labels, batch_size=1, shuffle=False, verbose=0)
np.savez("weights.npz", *model.get_weights())
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, check=True)
    model.fit((SOURCE, TARGET), LABELS, batch_size=1, shuffle=False, verbose=0)
    for theirs, ours in zip(np.load(tmp_path / "weights.npz").values(), model.get_weights(), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-6)


def test_each_side_can_have_its_own_positions_and_norm_over_one_table(tmp_path):
    model = randomize(small_model(positions="learned", max_positions=8, embedding_norm=True))
    weights = {name: array(weight) for name, weight in named_weights(model).items() if "embedding/" in name}
    assert len(weights) == 7
    for side, layer in (("embedding", model.source_embedding), ("target_embedding", model.target_embedding)):
        x = weights["embedding/table"][TARGET] * 4 + weights[f"{side}/positions/table"][:6]
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        expected = x * weights[f"{side}/norm/scale"] + weights[f"{side}/norm/offset"]
        np.testing.assert_allclose(array(layer(TARGET)), expected, atol=1e-4)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(reloaded((SOURCE, TARGET))), array(model((SOURCE, TARGET))))
