"""Which word of a source each word of its translation comes from, by cross-attention."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.data.batching.framing import frame_target
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.evaluation.attention import Attention
from keras_transformer.model import Transformer
from keras_transformer.support.special_ids import END
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.handling.lengths import in_letters
from keras_transformer.translation.handling.markup import Alignment
from keras_transformer.translation.handling.strings import contains, update_each
from keras_transformer.translation.handling.words import SPACES, units

SHARPNESS = 3.0
OMITTED_WORDS, LEAST_COVERAGE = 5, 0.3  # so many source words in a row are omitted if each has less of a piece
SAME_WORD, OTHER_KIND = 4.0, 0.25  # factors for a link between equal units, and between a word and punctuation


def attention_of(graph: TextGraph, source: list[bytes], target: list[bytes]) -> Attention:
    """For one pair."""
    source_ids = graph.frame(graph.read(tf.constant(source), graph.tokenizer)[0])
    fed = frame_target(graph.read(tf.constant(target), graph.target_tokenizer)[0], graph.target_tokenizer)[0]
    arrays = graph.passes.all_attention(source_ids.numpy(), fed.numpy())
    written = graph.target_tokenizer.pieces([*fed.numpy()[0, 1:], END])
    return Attention(graph.tokenizer.pieces(source_ids.numpy()[0]), written, **arrays)


def align(graph: TextGraph, source: tf.Tensor, target: tf.Tensor) -> Alignment:
    source_units, source_ids, source_pieces = _pieces_of_units(source, graph.tokenizer, graph.max_pieces)
    room = graph.max_positions - len(graph.target_tokenizer.target_prefix) - 1
    target_units, target_ids, target_pieces = _pieces_of_units(target, graph.target_tokenizer, room)
    fed = frame_target(target_ids, graph.target_tokenizer)[0]
    weights = graph.passes.cross_attention(graph.frame(source_ids), fed)  # [layers, heads, fed, framed source]
    target_length, source_length = tf.size(target_ids.values), tf.size(source_ids.values)
    weights = _combined(weights[:, :, -1 - target_length :, -1 - source_length : -1])  # without the framing tokens
    to_source_units = tf.matmul(weights, source_pieces, transpose_b=True)  # [target pieces, source units]
    coverage = tf.reduce_sum(_normalized(to_source_units**SHARPNESS), axis=0)

    links = target_pieces @ to_source_units  # [target units, source units]
    is_same = tf.strings.lower(target_units, "utf-8")[:, None] == tf.strings.lower(source_units, "utf-8")
    is_same_kind = contains(target_units, r"[\pL\pN]")[:, None] == contains(source_units, r"[\pL\pN]")
    links *= tf.where(is_same, SAME_WORD, tf.where(is_same_kind, 1.0, OTHER_KIND))
    links = _normalized(_normalized(links) ** SHARPNESS)
    return Alignment(source_units, target_units, links, coverage)


def confirmed_omissions(
    graph: TextGraph, aligned: Callable[..., Alignment], sources: tf.Tensor, outputs: tf.Tensor, suspected: tf.Tensor
) -> tf.Tensor:
    """Which of the `suspected` outputs `[sentences, n]` have nothing for several source words in a row."""

    def omits(row: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        source, output = sources[row], outputs[row, slot]
        if graph.models[0].has_own_layers or type(graph.models[0]) is not Transformer:  # it may not tell its attention
            return 2 * in_letters(output) < in_letters(source)
        source_units, _, _, coverage = aligned(source, output)
        is_word = contains(source_units, r"[\pL\pN]")
        covered = tf.boolean_mask(tf.minimum(coverage, 1.0), is_word)  # [source words]
        run = tf.clip_by_value(tf.size(covered) // 2, 2, OMITTED_WORDS)
        sums = tf.cumsum(tf.pad(covered, [[1, 0]]))
        mean_of_each_run = (sums[run:] - sums[:-run]) / tf.cast(run, tf.float32)
        return tf.reduce_any(mean_of_each_run < LEAST_COVERAGE)

    return update_each(suspected, omits, suspected)


def _combined(weights: tf.Tensor) -> tf.Tensor:
    """`[target pieces, source pieces]` from every head's `[target pieces + 1, source pieces]`.

    The first layer looks at the source of the piece that it is fed, and the others at that of the piece that they
    write (Chen et al. 2020). A source piece that draws attention from everywhere counts for less.
    """
    links = tf.reduce_mean(weights, axis=(0, 1))[:-1] + tf.reduce_mean(weights[0], axis=0)[1:] / 2
    return tf.math.divide_no_nan(links, tf.sqrt(tf.reduce_sum(links, axis=0)))


def _pieces_of_units(text: tf.Tensor, tokenizer: Tokenizer, most: int) -> tuple[tf.Tensor, tf.RaggedTensor, tf.Tensor]:
    """A text's units, its ids, and `[units, pieces]`: 1 where a piece spells some of a unit that is no space."""
    words = units(text[None]).values
    ids, starts, ends = (each.values[:most] for each in tokenizer.tokenize_with_offsets(text[None]))
    word_ends = tf.cumsum(tf.strings.length(words))[:, None]
    word_starts = word_ends - tf.strings.length(words)[:, None]
    overlap = (tf.cast(starts, tf.int32) < word_ends) & (tf.cast(ends, tf.int32) > word_starts)
    overlap &= contains(words, f"[^{SPACES}]")[:, None]
    return words, tf.RaggedTensor.from_tensor(ids[None]), tf.cast(overlap, tf.float32)


def _normalized(links: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(links, tf.reduce_sum(links, axis=1, keepdims=True))
