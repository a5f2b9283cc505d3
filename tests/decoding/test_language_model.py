import keras
import numpy as np
import pytest
from helpers import SMALL, array, randomize
from keras import ops

import keras_transformer as kt
from keras_transformer.decoding.backend import BACKEND

PROMPTS = [[5, 9, 4, 7, 11], [8], [6, 12, 4]]


class Alibi(kt.MultiHeadAttention):
    def attend_heads(self, queries, keys, values, *, bias=None, **options):
        at = ops.arange(ops.shape(keys)[2], dtype="float32")
        distances = ops.abs(at[-ops.shape(queries)[2] :, None] - at)
        return super().attend_heads(queries, keys, values, bias=-distances, **options)


class AlibiLayer(kt.DecoderLayer):
    self_attention_class = Alibi


class StepWithoutMask(kt.DecoderLayer):
    def step(self, x, cache, memory=None):
        return super().step(x, cache, memory)


def language_model(layer=None, **options):
    config = kt.TransformerConfig.tiny(vocab_size=20, **{**SMALL, **options})
    return randomize(kt.LanguageModel(config, decoder_layer=layer))


def continued_by_calls(model, prompt, length):
    """The reference: the whole model again for each token, on one row with no padding."""
    config, ids = model.config, list(prompt)
    while len(ids) < min(len(prompt) + length, config.max_positions + 1) and config.end_id not in ids[len(prompt) :]:
        row = np.array([ids + [7] * (min(12, config.max_positions) - len(ids))])  # of one shape, for JAX
        logits = array(model.predict_on_batch(row) if BACKEND == "jax" else model(row))[0, len(ids) - 1].copy()
        logits[[] if config.pad_id is None else config.pad_id] = -np.inf
        logits[[config.end_id] if len(ids) == len(prompt) else []] = -np.inf
        ids.append(int(logits.argmax()))
    new = ids[len(prompt) :]
    return new + [config.end_id if config.pad_id is None else config.pad_id] * (length - len(new))


@pytest.mark.core
@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (None, {"positions": "learned", "max_positions": 8, "pad_id": 19}),
        (None, {"positions": "rotary", "window": 2, "num_key_value_heads": 1}),
        (AlibiLayer, {"positions": None}),
        (StepWithoutMask, {}),
    ],
    ids=["learned", "rotary", "alibi", "uncached"],
)
def test_prompts_of_different_lengths_go_on_as_each_does_alone(layer, options, caplog):
    model = language_model(layer, **options)
    expected = [continued_by_calls(model, prompt, 6) for prompt in PROMPTS]
    for jit_compile in (False, True) if BACKEND == "tensorflow" else ("auto",):
        found = model.generate(PROMPTS, beam_size=1, max_length=6, jit_compile=jit_compile)
        np.testing.assert_array_equal(array(found), expected)
    assert ("without a cache" in caplog.text) == (layer is StepWithoutMask)


def test_with_no_padding_id_every_id_is_a_token():
    model, prompts = language_model(pad_id=None), [[0, 5, 0], [4, 0, 0]]
    expected = [continued_by_calls(model, prompt, 4) for prompt in prompts]
    np.testing.assert_array_equal(array(model.generate(prompts, beam_size=1, max_length=4, jit_compile=True)), expected)
    with pytest.raises(kt.InputError, match="pad_id"):
        model.generate(PROMPTS)


def test_a_start_that_is_the_padding_is_masked_as_in_a_call():
    model = language_model(start_id=0, end_id=0)
    ids, scores = model.generate([[0]], beam_size=1, max_length=1, return_scores=True)
    expected = array(ops.log_softmax(model(np.zeros((1, 1)))))[0, 0, int(ids[0, 0])]
    assert float(scores[0]) == pytest.approx(expected, abs=1e-4)


def test_it_learns_is_saved_and_searches_with_a_beam(tmp_path):
    model = kt.LanguageModel(kt.TransformerConfig.tiny(vocab_size=12, **SMALL))
    rows = np.array([[4, 5, 6, 7, 3], [8, 9, 3, 0, 0]] * 8)
    model.compile(keras.optimizers.Adam(0.03), kt.MaskedCrossentropy())
    model.fit(rows[:, :-1], rows[:, 1:], epochs=25, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert array(loaded.generate([[4, 5], [8, 0]], max_length=4)).tolist() == [[6, 7, 3, 0], [9, 3, 0, 0]]


@pytest.mark.oracle
def test_with_the_weights_of_distilgpt2_it_gives_the_logits_and_the_text_of_transformers():
    import torch
    import transformers

    theirs = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    sizes = {"vocab_size": 50257, "decoder_layers": 6, "d_model": 768, "d_ff": 3072, "num_heads": 12}
    form = {"norm_first": True, "norm_epsilon": 1e-5, "positions": "learned", "activation": "gelu_tanh"}
    model = kt.LanguageModel(kt.TransformerConfig(**sizes, **form, scale_embeddings=False, end_id=50256, pad_id=50256))

    def weights(module):
        return [parameter.detach().numpy() for parameter in module.parameters()]

    gpt = theirs.transformer
    model.embedding.set_weights(weights(gpt.wte) + weights(gpt.wpe))
    model.decoder.final_norm.set_weights(weights(gpt.ln_f))
    for layer, block in zip(model.decoder.layers, gpt.h, strict=True):
        attention = layer.self_attention
        kernels, biases = (np.split(each, 3, axis=-1) for each in weights(block.attn.c_attn))
        for index, projection in enumerate([attention.to_query, attention.to_key, attention.to_value]):
            projection.set_weights([kernels[index], biases[index]])
        attention.to_output.set_weights(weights(block.attn.c_proj))
        layer.feed_forward.set_weights(weights(block.mlp))
        layer.self_residual.set_weights(weights(block.ln_1))
        layer.feed_forward_residual.set_weights(weights(block.ln_2))

    prompts = tokenizer(["Hello! The dog is", "In 1969, the first people to walk on the Moon"]).input_ids
    assert 0 in prompts[0]  # "!"
    for prompt, found in zip(prompts, array(model.generate(prompts, beam_size=1, max_length=20)), strict=True):
        with torch.no_grad():
            logits = theirs(torch.tensor([prompt])).logits.numpy()
            expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0, len(prompt) :]
        np.testing.assert_allclose(array(model(np.array([prompt]))), logits, atol=2e-3)
        assert found.tolist() == expected.tolist()
