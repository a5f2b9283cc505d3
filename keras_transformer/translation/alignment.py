"""Which word of a source each word of its translation comes from, by cross-attention."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.data.batching.framing import frame_target
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.evaluation.attention import Attention
from keras_transformer.model import Transformer
from keras_transformer.support.special_ids import END
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.handling.lengths import in_letters
from keras_transformer.translation.handling.markup import Alignment
from keras_transformer.translation.handling.strings import contains
from keras_transformer.translation.handling.words import SPACES, units

SHARPNESS = 3.0
OMITTED_WORDS, LEAST_COVERAGE = 5, 0.3  # so many source words in a row are omitted if each has less of a piece
SAME_WORD, OTHER_KIND = 4.0, 0.25  # factors for a link between equal units, and between a word and punctuation
BYTES_IN_A_PASS = 2048  # of sources. It bounds the memory of the attention weights


class _Tokenized(NamedTuple):
    units: tf.Tensor  # [texts, units], padded with empty ones
    ids: tf.RaggedTensor  # [texts, (pieces)]
    overlaps: tf.Tensor  # [texts, units, pieces]: 1 where a piece spells some of a unit that is no space


def attention_of(graph: TextGraph, source: list[bytes], target: list[bytes]) -> Attention:
    """For one pair."""
    source_ids = graph.frame(graph.read(tf.constant(source), graph.tokenizer)[0])
    fed = frame_target(graph.read(tf.constant(target), graph.target_tokenizer)[0], graph.target_tokenizer)[0]
    arrays = graph.passes.all_attention(source_ids.numpy(), fed.numpy())
    written = graph.target_tokenizer.pieces([*fed.numpy()[0, 1:], END])
    return Attention(graph.tokenizer.pieces(source_ids.numpy()[0]), written, **arrays)


def align(graph: TextGraph, source: tf.Tensor, target: tf.Tensor) -> Alignment:
    """For one pair."""
    sources, targets = _tokenized_pairs(graph, source[None], target[None])
    source_units, target_units = sources.units[0], targets.units[0]
    links = targets.overlaps[0] @ _links_to_source_units(graph, sources, targets)[0]  # [target units, source units]

    is_same = tf.strings.lower(target_units, "utf-8")[:, None] == tf.strings.lower(source_units, "utf-8")
    is_same_kind = _is_word(target_units)[:, None] == _is_word(source_units)
    links *= tf.where(is_same, SAME_WORD, tf.where(is_same_kind, 1.0, OTHER_KIND))
    return Alignment(source_units, target_units, _normalized(_normalized(links) ** SHARPNESS))


def confirmed_omissions(graph: TextGraph, sources: tf.Tensor, outputs: tf.Tensor, suspected: tf.Tensor) -> tf.Tensor:
    """Which of the `suspected` outputs `[sentences, n]` have nothing for several source words in a row."""
    model = graph.models[0]
    if model.has_own_layers or type(model) is not Transformer:  # it may not tell its attention
        return suspected & (2 * in_letters(outputs) < in_letters(sources)[:, None])

    # One pass of the model serves several pairs. The longest come first, and decide how many share a pass.
    places = tf.where(suspected)  # [pairs, (row, slot)]
    sizes = tf.strings.length(tf.gather(sources, places[:, 0]))
    order = tf.argsort(sizes, direction="DESCENDING")
    places, sizes = tf.gather(places, order), tf.gather(sizes, order)

    def check_next(first: tf.Tensor, confirmed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        end = first + tf.maximum(1, BYTES_IN_A_PASS // sizes[first])
        own = places[first:end]
        omits = _omit_words(graph, tf.gather(sources, own[:, 0]), tf.gather_nd(outputs, own))
        return end, tf.tensor_scatter_nd_update(confirmed, own, tf.cast(omits, tf.float32))

    none = tf.zeros_like(suspected, tf.float32)  # a GPU cannot scatter booleans
    _, confirmed = tf.while_loop(lambda first, _: first < tf.size(sizes), check_next, (0, none), parallel_iterations=1)
    return confirmed > 0


def _omit_words(graph: TextGraph, source_texts: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """For each pair, whether a run of source words has too few pieces of the output that come from it."""
    sources, targets = _tokenized_pairs(graph, source_texts, outputs)
    origins = _normalized(_links_to_source_units(graph, sources, targets) ** SHARPNESS)
    coverage = tf.minimum(tf.reduce_sum(origins, axis=1), 1.0)  # [pairs, source units]

    is_word = _is_word(sources.units)
    words_first = tf.argsort(tf.cast(~is_word, tf.int32), stable=True)
    coverage = tf.gather(coverage, words_first, batch_dims=1)
    word_counts = tf.math.count_nonzero(is_word, axis=1, keepdims=True, dtype=tf.int32)
    run_lengths = tf.clip_by_value(word_counts // 2, 2, OMITTED_WORDS)  # [pairs, 1]

    sums = tf.cumsum(coverage, axis=1, exclusive=True)  # a text's first unit is no word, so the last has room
    run_ends = tf.range(tf.shape(sums)[1]) + run_lengths  # [pairs, starts]
    run_sums = tf.gather(sums, tf.minimum(run_ends, word_counts), batch_dims=1) - sums
    is_omitted = run_sums < LEAST_COVERAGE * tf.cast(run_lengths, tf.float32)
    return tf.reduce_any(is_omitted & (run_ends <= word_counts), axis=1)


def _links_to_source_units(graph: TextGraph, sources: _Tokenized, targets: _Tokenized) -> tf.Tensor:
    """`[pairs, target pieces, source units]`, from the cross-attention of every head. Padding has zeros.

    The first layer looks at the source of the piece that it is fed, and the others at that of the piece that they
    write (Chen et al. 2020). A source piece that draws attention from everywhere counts for less.
    """
    fed, _ = frame_target(targets.ids, graph.target_tokenizer)
    weights = graph.passes.cross_attention(graph.frame(sources.ids), fed)  # [layers, pairs, heads, fed, framed source]
    first_target = len(graph.target_tokenizer.target_prefix)
    first_source = len(graph.tokenizer.source_prefix) + len(graph.tag_ids)
    weights = weights[..., first_target:, first_source : first_source + tf.shape(sources.overlaps)[2]]

    when_writing = tf.reduce_mean(weights, axis=(0, 2))[:, :-1]
    when_fed = tf.reduce_mean(weights[0], axis=1)[:, 1:]
    is_piece = tf.sequence_mask(targets.ids.row_lengths(), tf.shape(when_fed)[1])
    links = tf.where(is_piece[:, :, None], when_writing + when_fed / 2, 0.0)
    links = tf.math.divide_no_nan(links, tf.sqrt(tf.reduce_sum(links, axis=1, keepdims=True)))
    return tf.matmul(links, sources.overlaps, transpose_b=True)


def _tokenized_pairs(graph: TextGraph, sources: tf.Tensor, targets: tf.Tensor) -> tuple[_Tokenized, _Tokenized]:
    room = graph.max_positions - len(graph.target_tokenizer.target_prefix) - 1
    return _tokenized(sources, graph.tokenizer, graph.max_pieces), _tokenized(targets, graph.target_tokenizer, room)


def _tokenized(texts: tf.Tensor, tokenizer: Tokenizer, most_pieces: int) -> _Tokenized:
    ids, starts, ends = tokenizer.tokenize_with_offsets(texts)
    piece_counts = tf.minimum(ids.row_lengths(), most_pieces)
    ids = tf.RaggedTensor.from_tensor(ids.to_tensor()[:, :most_pieces], piece_counts)
    starts = tf.cast(starts.to_tensor()[:, None, :most_pieces], tf.int32)  # [texts, 1, pieces]
    ends = tf.cast(ends.to_tensor()[:, None, :most_pieces], tf.int32)

    values, rows = units(texts)
    padded_units = tf.RaggedTensor.from_value_rowids(values, rows, tf.size(texts), validate=False).to_tensor("")
    unit_lengths = tf.strings.length(padded_units)[:, :, None]  # [texts, units, 1]
    unit_ends = tf.cumsum(unit_lengths, axis=1)
    overlaps = (starts < unit_ends) & (ends > unit_ends - unit_lengths)
    overlaps &= contains(padded_units, f"[^{SPACES}]")[:, :, None]
    return _Tokenized(padded_units, ids, tf.cast(overlaps, tf.float32))


def _is_word(units: tf.Tensor) -> tf.Tensor:
    return contains(units, r"[\pL\pN]")


def _normalized(links: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(links, tf.reduce_sum(links, axis=-1, keepdims=True))
