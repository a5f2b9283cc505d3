"""Draft and verify against plain greedy decoding, on tables."""

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.translation.drafts.search import greedy_with_drafts

START, END, VOCAB, LONGEST = 2, 3, 7, 12
SPECS = [tf.TensorSpec([LONGEST, VOCAB, VOCAB]), tf.TensorSpec([LONGEST, None], tf.int32), tf.TensorSpec([], tf.int32)]


def searches(**constraints):
    """Both, over `table[position, sum of all tokens so far]`, so that one wrongly kept token shows.

    `drafts[position]` is the draft there, up to its first 0.
    """

    def both(table, drafts, limit):
        def check(tokens, position, fed):
            fed = tf.concat([fed, tokens], axis=0)
            sums = tf.cumsum(fed)[-tf.size(tokens) :] % VOCAB
            return tf.gather_nd(table, tf.stack([position + tf.range(tf.size(tokens)), sums], axis=1)), fed

        def step(tokens, position, total):
            return tf.gather(table[position], (total + tokens) % VOCAB), total + tokens

        def propose(token, most, fed):
            return tf.boolean_mask(drafts[tf.size(fed)], drafts[tf.size(fed)] > 0)[:most]

        def rewind(fed, position, kept):
            return fed[: position + kept]

        check, step = decoding.forbid(check, [0, START]), decoding.forbid(step, [0, START])
        step = decoding.forbid(step, [], min_length=constraints.get("min_length", 0))
        drafted = greedy_with_drafts(check, propose, rewind, tf.zeros([0], tf.int32), limit, **constraints)
        return decoding.greedy(step, tf.zeros([1], tf.int32), limit[None]), *drafted

    return tf.function(both, input_signature=SPECS, autograph=False)


@pytest.fixture(scope="module")
def unconstrained():
    return searches()


def assert_same(plain, drafted):
    for expected, actual in zip(plain, drafted, strict=True):
        np.testing.assert_allclose(actual.numpy().astype(float), expected.numpy().astype(float), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("drafts", "limit", "written", "passes"),
    [
        ({}, 9, 6, 6),
        ({0: [4, 5, 6, 1, 4]}, 9, 6, 1),
        ({0: [4, 5, 6, 1, 4, END, 5]}, 9, 6, 1),  # the model agrees with what follows the end, too
        ({0: [4, 5], 3: [1, 4]}, 9, 6, 2),
        ({0: [4, 1, 6, 1], 2: [6, 1, 4]}, 9, 6, 2),  # right tokens after a wrong one count for nothing
        ({0: [END], 1: [END]}, 9, 6, 6),
        ({0: [4, 5, 6, 1, 4]}, 4, 4, 1),
        ({0: [4, 5, 6, 1, 4]}, 1, 1, 1),
    ],
)
def test_a_pass_keeps_the_right_part_of_its_draft_and_one_token_more(unconstrained, drafts, limit, written, passes):
    sentence = [4, 5, 6, 1, 4, END, 5, 5, 5, 5, 5, 5]
    table = np.tile(np.eye(VOCAB, dtype="float32")[sentence][:, None], (1, VOCAB, 1))
    rows = tf.ragged.constant([drafts.get(at, []) for at in range(LONGEST)], tf.int32).to_tensor()
    plain, drafted, taken = unconstrained(table, rows, limit)
    assert drafted.ids[0, 0].numpy().tolist() == sentence[:written] + [0] * (limit - written)
    assert taken == passes
    assert_same(plain, drafted)


@pytest.mark.parametrize("min_length", [0, 5])
def test_any_drafts_give_the_output_of_greedy_decoding(unconstrained, min_length):
    generator, saved = np.random.default_rng(0), 0
    both = searches(min_length=min_length) if min_length else unconstrained
    for _ in range(150):
        table = generator.normal(size=(LONGEST, VOCAB, VOCAB)).round(1).astype("float32")  # with ties
        table[generator.random(table.shape[:2]) < 0.02, 1:] = -np.inf  # where nothing may be written
        limit = int(generator.integers(1, LONGEST + 1))
        right = both(table, np.zeros((LONGEST, 0), "int32"), limit)[0].ids[0, 0].numpy()
        drafts = np.lib.stride_tricks.sliding_window_view(np.pad(right, (0, LONGEST + 3 - limit)), 4)
        noise = generator.integers(0, VOCAB, drafts.shape, "int32")
        plain, drafted, passes = both(table, np.where(generator.random(drafts.shape) < 0.2, noise, drafts), limit)
        assert_same(plain, drafted)
        saved += int(plain.lengths[0, 0] - passes)
    assert saved > 150
