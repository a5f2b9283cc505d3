"""Each method against brute force or its definition, on probability tables, and on every back end."""

import itertools
from collections import Counter
from functools import partial

import numpy as np
import pytest
from keras import ops
from sacrebleu import sentence_chrf

from keras_transformer import decoding
from keras_transformer.decoding.backend import BACKEND, is_compiling, map_tensors
from keras_transformer.decoding.compiled import Compiled
from keras_transformer.decoding.randomness import stream_keys, uniform
from keras_transformer.decoding.top_k import top_k

START, END, WORDS = 2, 3, (1, 2, 4)
LIMITS = [4, 2, 3]


class Table:
    """A model of each sentence in which the next token depends on the position and the last two tokens."""

    def __init__(self, seed=0, shift=7):
        logits = 1.5 * np.random.default_rng(seed).normal(size=(len(LIMITS), 8, 5, 5, 5))
        logits[..., 0] = -np.inf
        self.logits = (logits + shift).astype("float32")  # a search must normalize them
        self.log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        self.state = (decoding.Shared(ops.arange(len(LIMITS), dtype="int32")), ops.zeros((len(LIMITS),), "int32"))

    def __call__(self, tokens, position, state):
        shared, before = state
        sentences = ops.repeat(shared.value, ops.shape(tokens)[0] // ops.shape(shared.value)[0])
        places = ((sentences * 8 + position) * 5 + before) * 5 + tokens
        return ops.take(ops.reshape(self.logits, (-1, 5)), places, axis=0), (shared, tokens)

    def each(self, sentence, ids):
        fed = [0, START, *ids]
        return [self.log_probs[sentence, at, fed[at], fed[at + 1], token] for at, token in enumerate(ids)]


def plainly(search):
    """Rows are dropped as they end. JAX would compile each op for each new shape, so there it runs compiled."""
    return compiled(search) if BACKEND == "jax" else map_tensors(ops.convert_to_numpy, search())


def compiled(search):
    return Compiled(search, [])()


@pytest.fixture(params=[plainly, compiled] if BACKEND == "tensorflow" else [plainly])
def run(request):
    return request.param


def all_outputs(limit):
    ended = [(*words, END) for length in range(limit) for words in itertools.product(WORDS, repeat=length)]
    return ended + list(itertools.product(WORDS, repeat=limit))


def hypotheses(decoded, sentence):
    rows = zip(*(field[sentence] for field in (decoded.ids, decoded.lengths, decoded.scores)), strict=True)
    return [tuple(ids[:length]) for ids, length, score in rows if np.isfinite(score)]


def test_a_search_with_phrases_finds_the_best_outputs_that_hold_them(run):
    table, wanted = Table(), [[(1, 4), (2,)], [(4,)], [(1,), (1,)]]
    phrases = [[[1, 4], [2, 0]], [[4, 0], [0, 0]], [[1, 0], [1, 0]]]
    search = partial(decoding.beam_search, table, table.state, LIMITS, length_penalty=0, phrases=phrases)
    wide, narrow = run(lambda: (search(beam_size=32), search(beam_size=2)))
    for sentence, limit in enumerate(LIMITS):
        needed = Counter(map(bytes, wanted[sentence]))
        allowed = [ids for ids in all_outputs(limit) if all(bytes(ids).count(p) >= n for p, n in needed.items())]
        assert hypotheses(wide, sentence) == [max(allowed, key=lambda ids: sum(table.each(sentence, ids)))]
        assert hypotheses(narrow, sentence)[0] in allowed


def assert_exhaustive(run, step, state, each, allowed=lambda sentence, ids: True, alpha=0.6, n_best=5):
    decoded = run(lambda: decoding.beam_search(step, state, LIMITS, beam_size=128, n_best=n_best, length_penalty=alpha))
    _, log_probs, scores, _, finished = decoded
    for sentence, limit in enumerate(LIMITS):
        outputs = [ids for ids in all_outputs(limit) if allowed(sentence, ids)]
        ranks = {ids: sum(each(sentence, ids)) / ((5 + len(ids)) / 6) ** alpha for ids in outputs}
        best = sorted(outputs, key=ranks.get, reverse=True)[:n_best]
        assert hypotheses(decoded, sentence) == best
        for slot, ids in enumerate(best):
            assert log_probs[sentence, slot, : len(ids)] == pytest.approx(each(sentence, ids), abs=1e-5)
            assert scores[sentence, slot] == pytest.approx(sum(each(sentence, ids)), abs=1e-5)
            assert finished[sentence, slot] == (ids[-1] == END)


@pytest.mark.parametrize(("alpha", "n_best"), [(0.0, 1), (0.6, 5), (1.0, 20), (4.0, 1), (4.0, 5)])
def test_a_wide_beam_equals_exhaustive_search(alpha, n_best):
    for seed in range(1 if BACKEND == "jax" else 4):
        table = Table(seed)
        assert_exhaustive(plainly, table, table.state, table.each, alpha=alpha, n_best=n_best)


def narrow_beam(logits, limits):
    table = Table()
    table.logits = logits
    return decoding.beam_search(table, table.state, limits, beam_size=2, n_best=2, longest=8)


compiled_narrow_beam = Compiled(narrow_beam, [])


@pytest.mark.parametrize("seed", range(8))
def test_a_narrow_beam_equals_its_definition_run_to_the_limit(seed):
    table, limits = Table(seed), np.array([8, 5, 7], "int32")
    decoded = compiled_narrow_beam(table.logits, limits)
    if BACKEND == "tensorflow":
        for ours, expected in zip(narrow_beam(table.logits, limits), decoded, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5)
    for sentence, limit in enumerate(limits):
        live, complete = [()], []
        for length in range(1, limit + 1):
            scores = {
                (*ids, token): sum(table.each(sentence, (*ids, token))) for ids in live for token in (*WORDS, END)
            }
            candidates = sorted(scores, key=scores.get, reverse=True)[:4]
            done = [ids for ids in candidates if ids[-1] == END or length == limit]
            complete += [(scores[ids] / ((5 + length) / 6) ** 0.6, ids) for ids in done]
            live = [ids for ids in candidates if ids[-1] != END][:2]
        assert hypotheses(decoded, sentence) == [ids for _, ids in sorted(complete, reverse=True)[:2]]


@pytest.mark.parametrize("shift", [-100, 100])
def test_logits_beyond_the_range_of_exp_change_nothing(shift):
    plain, shifted = (
        plainly(partial(decoding.greedy, table, table.state, LIMITS)) for table in (Table(), Table(shift=shift))
    )
    np.testing.assert_allclose(shifted.log_probs, plain.log_probs, atol=1e-4)


def test_a_settled_sentence_leaves_the_batch():
    rows = []

    def step(tokens, position, sure):
        rows.append(len(tokens))
        return ops.where(sure[:, None], np.float32([[0, 0, 0, 20, 0]]), np.float32([[0, 0, 0, -20, 20]])), sure

    decoding.beam_search(step, ops.array([True, False]), [50, 3], beam_size=2)
    assert rows == [2, 2, 2]  # then only the second sentence's beams


def test_an_eager_search_goes_on_after_one_sentence_has_ended():
    def step(tokens, position, shared):
        return ops.tile(np.float32([[0, 0, 0, -20, 20]]), (len(tokens), 1)), shared

    for search in (decoding.greedy, partial(decoding.beam_search, beam_size=2)):
        lengths = search(step, decoding.Shared(ops.arange(2)), [1, 2]).lengths
        assert ops.convert_to_numpy(lengths).tolist() == [[1], [2]]


def test_shapes_are_fixed_only_under_xla():  # by TensorFlow's get_enclosing_xla_context
    assert not is_compiling()
    assert compiled(lambda: ops.array(is_compiling())) == (BACKEND != "torch")


def test_greedy_takes_the_likeliest_token_each_time(run):
    table, limits = Table(), [8, 2, 5]
    decoded = run(lambda: decoding.greedy(table, table.state, limits))
    for sentence, limit in enumerate(limits):
        ids = ()
        while len(ids) < limit and END not in ids:
            ids = max(((*ids, token) for token in (*WORDS, END)), key=lambda ids: table.each(sentence, ids)[-1])
        assert hypotheses(decoded, sentence) == [ids]
        assert float(decoded.scores[sentence, 0]) == pytest.approx(sum(table.each(sentence, ids)), abs=1e-5)
        assert bool(decoded.finished[sentence, 0]) == (END in ids)


def test_forbidden_tokens_and_a_minimum_length_leave_the_models_scores(run):
    table = Table()
    step = decoding.forbid(table, [1], min_length=2)
    assert_exhaustive(run, step, table.state, table.each, lambda _, ids: 1 not in ids and END not in ids[:2])


def test_a_forced_prefix_finds_the_best_completion(run):
    table, prefixes = Table(), [(4, 1), (), (2,)]
    step, state = decoding.force_prefix(table, table.state, [[4, 1], [0, 0], [2, 0]])
    assert_exhaustive(run, step, state, table.each, lambda at, ids: ids[: len(prefixes[at])] == prefixes[at])


@pytest.mark.parametrize(("n", "run"), [(1, plainly), (2, plainly), (3, plainly), (2, compiled)])
def test_blocking_removes_exactly_the_outputs_that_repeat(n, run):
    def no_repeat(_, ids):
        ngrams = [ids[at : at + n] for at in range(len(ids) - n + 1)]
        return len(set(ngrams)) == len(ngrams)

    table = Table()
    step, state = decoding.block_ngrams(
        table, table.state, n, batch_size=3, longest=4 if run is compiled or BACKEND == "jax" else None
    )
    assert_exhaustive(run, step, state, table.each, no_repeat, n_best=128)


def test_a_forced_prefix_may_repeat_itself():
    table = Table()
    step, state = decoding.block_ngrams(
        *decoding.force_prefix(table, table.state, [[4, 4]] * 3), 1, batch_size=3, longest=4
    )
    assert hypotheses(plainly(lambda: decoding.greedy(step, state, LIMITS)), 1) == [(4, 4)]


def test_an_ensemble_averages_probabilities(run):
    tables = Table(1), Table(2)
    step, state = decoding.ensemble(tables, [table.state for table in tables])
    assert_exhaustive(
        run, step, state, lambda *at: np.log(np.mean([np.exp(table.each(*at)) for table in tables], axis=0))
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.1, 0, 0.5, 0.15, 0.25]),
        ({"temperature": 0.5}, [0.01, 0, 0.25, 0.0225, 0.0625]),
        ({"top_k": 3}, [0, 0, 0.5, 0.15, 0.25]),
        ({"top_p": 0.7}, [0, 0, 0.5, 0, 0.25]),
        ({"top_k": 2, "top_p": 0.6}, [0, 0, 1, 0, 0]),
    ],
)
def test_samples_follow_their_distribution(options, weights):
    log_probs = ops.log(ops.array([0.1, 0, 0.5, 0.15, 0.25]))

    def step(tokens, position, state):
        return ops.tile(log_probs[None], [ops.shape(tokens)[0], 1]), state

    decoded = plainly(lambda: decoding.sample(step, None, [1], seed=1, samples=20000, **options))
    shares = np.bincount(decoded.ids[0, :, 0], minlength=5) / 20000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.012)
    np.testing.assert_array_equal(shares == 0, np.equal(weights, 0))
    np.testing.assert_allclose(decoded.scores[0], ops.convert_to_numpy(log_probs)[decoded.ids[0, :, 0]], atol=1e-6)


def test_whole_samples_come_as_often_as_the_model_says_and_repeat_with_their_seed():
    table = Table()
    search = partial(decoding.sample, table, table.state, LIMITS, samples=4000)
    first, same, other = plainly(partial(search, seed=1)), *compiled(lambda: (search(seed=1), search(seed=2**62)))
    assert hypotheses(first, 2) == hypotheses(same, 2) != hypotheses(other, 2)
    for ids, count in Counter(hypotheses(first, 2)).items():
        assert count / 4000 == pytest.approx(np.exp(sum(table.each(2, ids))), abs=0.03)


def test_random_numbers_are_those_of_the_hash_in_whole_numbers_on_every_back_end():
    def mixed(x):
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            x = (x % 2**32 ^ x % 2**32 >> shift) * factor % 2**32
        return x

    keys = [mixed(mixed(mixed(7 + 1) + stream) ^ mixed(sample + 1)) for stream in (0, 99) for sample in (0, 1)]
    found = uniform(stream_keys(7, [0, 99], 2), ops.array(5, "int32"))
    assert ops.convert_to_numpy(found).tolist() == [(mixed(key + mixed(6)) % 2**24 + 1) / 2**24 for key in keys]


def test_mbr_prefers_the_candidate_that_agrees_with_the_rest():
    candidates = ["zzz qqq", "a dog runs", "a dog runs fast", "a dog runs", "the dog ran"]
    expected = [np.mean([sentence_chrf(text, [other]).score for other in candidates]) for text in candidates]
    assert decoding.expected_chrf(candidates) == pytest.approx(expected)
    assert np.argmin(expected) == 0


@pytest.mark.parametrize(("vocab", "k"), [(8000, 8), (8000, 1), (37000, 10), (7919, 8), (5, 8)])
def test_the_blocked_top_k_equals_the_plain_one(vocab, k):
    logits = np.random.default_rng(0).normal(size=(9, vocab)).astype("float32")
    logits[:, 3:5] += 9
    values, columns = map(ops.convert_to_numpy, top_k(ops.array(logits), k))
    np.testing.assert_array_equal(columns[:, :vocab], np.argsort(-logits)[:, :k])
    np.testing.assert_array_equal(values[:, :vocab], -np.sort(-logits)[:, :k])
    assert (values[:, vocab:] == -np.inf).all()
