"""The drafter: one small recurrent layer that guesses the decoder's next output vectors from its last one.

It also reads each token as it is chosen, and attends to the encoder's output. The model's own output table turns a
guessed vector into a token (compare EAGLE, Li et al. 2024). It has no bias and no norm, as every op counts.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.fused_step import attention, product
from keras_transformer.decoding.model_steps import CachedDecoder
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.layers import KeyValues
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.model import Transformer
from keras_transformer.support.special_ids import END, START
from keras_transformer.translation.drafts.search import greedy_with_drafts
from keras_transformer.translation.shortlist.scoring import Columns

HEADS = 8
LONGEST_DRAFT = 16
LEAST_CHANCE = 0.35  # a draft ends once it is less likely than this to be all right
SHARPNESS = 2.0  # multiplies the logits: the likeliest token is right more often than its probability says


class DrafterWeights(NamedTuple):
    """Its matrices. A state is `[rows, width]`, and a sentence's rows are adjacent."""

    from_hidden: Any  # [d_model, width], as are the next three
    from_token: Any
    to_keys: Any
    to_values: Any
    from_state: Any  # [width, width], as are the next two
    to_queries: Any
    from_heads: Any
    expand: Any
    contract: Any
    to_hidden: Any

    def read(self, encoded: tf.Tensor) -> KeyValues:
        rows, sentences = tf.reshape(encoded, [-1, encoded.shape[-1]]), tf.shape(encoded)[0]
        keys, values = (_heads(tf.matmul(rows, matrix), sentences) for matrix in (self.to_keys, self.to_values))
        return KeyValues(keys * keys.shape[-1] ** -0.5, values)

    def advance(self, state: tf.Tensor, token: tf.Tensor, memory: KeyValues, padding: Any = None) -> tf.Tensor:
        """`token` is its row of the output table, and `padding` is added to the attention scores."""
        x = tf.matmul(state, self.from_state) + tf.matmul(token, self.from_token)
        queries = _heads(tf.matmul(x, self.to_queries), memory.keys.shape[0] or tf.shape(memory.keys)[0])
        heads = attention(queries, memory, padding)
        x += tf.matmul(tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [-1, x.shape[1]]), self.from_heads)
        return tf.tanh(x + tf.matmul(tf.nn.relu(tf.matmul(x, self.expand)), self.contract))


def _heads(x: tf.Tensor, sentences: Any) -> tf.Tensor:
    return tf.transpose(tf.reshape(x, [sentences, -1, HEADS, x.shape[1] // HEADS]), [0, 2, 1, 3])


def can_check_drafts(model: Transformer) -> bool:
    """A subclass's step may be right only for one position at a time, and a window's cache cannot be rewound."""
    return type(model) is Transformer and not model.has_own_layers and model.config.window is None


def suits_drafts(options: DecodingOptions) -> bool:
    return options.beam_size == 1 and not (options.sample or options.no_repeat_ngram)


class Drafter:
    """`arrays` are `DrafterWeights`, and "common", the ids that it chooses from beside the source's own."""

    def __init__(self, arrays: Mapping[str, Any], source: Tokenizer, target: Tokenizer) -> None:
        self.arrays, self.target, self.copies = arrays, target, source.identity == target.identity

    def decode(
        self,
        decoder: CachedDecoder,
        projection: OutputProjection,
        source: tf.Tensor,
        limit: tf.Tensor,
        min_length: int,
        columns: Columns | None = None,
    ) -> tuple[decoding.Decoded, tf.Tensor]:
        """Greedy decoding of one framed source, `[1, length]`, and its count of passes. With `columns`, in those.

        The first state of `decoder` has had the target's prompt.
        """
        *prompt, start = [START, *self.target.target_prefix]
        weights = DrafterWeights(*(tf.constant(self.arrays[name]) for name in DrafterWeights._fields))
        memory = weights.read(tf.cast(decoder.encoded(), tf.float32))
        memory = KeyValues(*(tf.ensure_shape(each, [1, HEADS, None, None]) for each in memory))
        choices = self._choices(source) if columns is None else columns.ids
        vectors = tf.cast(tf.gather(projection.table, choices), tf.float32)
        bias = None if projection.bias is None else tf.cast(tf.gather(projection.bias, choices), tf.float32)

        def pieces(tokens: tf.Tensor) -> tf.Tensor:
            return tokens if columns is None else tf.gather(columns.ids, tokens)

        def check(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
            hidden, inner = decoder.hidden(pieces(tokens)[None], position + len(prompt), state[1])
            logits = decoder.logits(hidden) if columns is None else tf.matmul(hidden, columns.matrix) + columns.bias[0]
            return logits, (tf.cast(hidden, tf.float32), inner)

        def rewind(state: Any, position: tf.Tensor, kept: tf.Tensor) -> Any:
            return state[0][kept - 1 : kept], decoder.rewind(state[1], len(prompt) + position + kept)

        def propose(token: tf.Tensor, most: tf.Tensor, state: Any) -> tf.Tensor:
            vector = tf.cast(tf.gather(projection.table, pieces(token)), tf.float32)
            picks = _draft(weights, memory, state[0], vector, vectors, bias, tf.minimum(most, LONGEST_DRAFT))
            return tf.gather(choices, picks) if columns is None else picks

        return greedy_with_drafts(
            decoding.forbid(check, self.target.unwritable_ids) if columns is None else check,
            propose,
            rewind,
            (tf.zeros([1, vectors.shape[1]]), decoder.first_state),
            limit,
            min_length=min_length,
            start=start if columns is None else columns.of(start),
        )

    def _choices(self, source: tf.Tensor) -> tf.Tensor:
        """As in a shortlist's columns, the special ids keep their numbers."""
        common = tf.constant([*range(END + 1), *self.arrays["common"][self.arrays["common"] > END]], tf.int32)
        return tf.unique(tf.concat([common, source[0]], axis=0))[0] if self.copies else common


def _draft(
    weights: DrafterWeights,
    memory: KeyValues,
    hidden: tf.Tensor,
    token: tf.Tensor,
    vectors: tf.Tensor,
    bias: tf.Tensor | None,
    most: tf.Tensor,
) -> tf.Tensor:
    """Up to `most` rows of `vectors`, to follow `token`, which was chosen from `hidden`."""
    to_hidden, bias = weights.to_hidden * SHARPNESS, None if bias is None else bias * SHARPNESS

    def guess(_: tf.Tensor, picks: tf.Tensor, log_chance: tf.Tensor, state: tf.Tensor, token: tf.Tensor) -> Any:
        state = weights.advance(state, token, memory)
        logits = product(tf.matmul(state, to_hidden), vectors, transposed=True)
        best, pick = tf.math.top_k(tf.reshape(tf.nn.log_softmax(logits if bias is None else logits + bias), [-1]))
        log_chance += tf.reshape(best, [])
        picks = tf.concat([picks, pick], axis=0)
        goes_on = (log_chance > math.log(LEAST_CHANCE)) & (tf.reshape(pick, []) != END) & (tf.size(picks) < most)
        return goes_on, picks, log_chance, state, tf.gather(vectors, pick)

    first = most > 0, tf.zeros([0], tf.int32), 0.0, tf.matmul(hidden, weights.from_hidden), token
    shapes = [[], [None], [], [None, weights.from_state.shape[0]], [None, token.shape[1]]]
    return tf.while_loop(lambda goes_on, *_: goes_on, guess, first, tuple(map(tf.TensorShape, shapes)))[1]
