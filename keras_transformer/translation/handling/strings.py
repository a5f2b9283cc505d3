"""Cutting and joining a batch of texts, in ops that stock TensorFlow Serving has. Patterns are RE2's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.support.tensors import with_rows

CUT = b"\xff"  # no UTF-8 text holds this byte
TEXT, TEXTS, OUTPUTS = (tf.TensorSpec([None] * rank, tf.string) for rank in range(3))


class Parts(NamedTuple):
    """The parts of several texts, in order. Each text has at least one, which may be empty."""

    values: tf.Tensor  # [parts]
    rows: tf.Tensor  # [parts]: the text that each is from

    @property
    def is_first(self) -> tf.Tensor:
        return self.rows != previous(self.rows, -1)

    @property
    def is_odd(self) -> tf.Tensor:
        """After `cut`, whether a part is a match."""
        return self.count_before(tf.ones_like(self.rows)) % 2 == 1

    def count_before(self, counts: tf.Tensor) -> tf.Tensor:
        """For each part, the sum of `counts` over the earlier parts of its text."""
        sums = tf.cumsum(tf.cast(counts, tf.int32), exclusive=True)
        return sums - tf.gather(sums, tf.searchsorted(self.rows, self.rows))

    def join(self, values: tf.Tensor) -> tf.Tensor:
        """The texts, with `values` in place of their parts."""
        return tf.strings.unsorted_segment_join(values, self.rows, tf.reduce_sum(self.rows[-1:] + 1))

    def sum(self, counts: tf.Tensor) -> tf.Tensor:
        return tf.math.segment_sum(tf.cast(counts, tf.int32), self.rows)


def split(texts: tf.Tensor, separator: tf.Tensor | bytes = CUT) -> Parts:
    places, values, _ = tf.raw_ops.StringSplitV2(input=texts, sep=separator)
    return Parts(values, tf.cast(places[:, 0], tf.int32))


def cut(texts: tf.Tensor, pattern: str) -> Parts:
    """What lies between the matches, and the matches, by turns."""
    return split(tf.strings.regex_replace(texts, pattern, CUT + rb"\0" + CUT))


def cut_before(texts: tf.Tensor, pattern: str) -> Parts:
    """Each match starts a part."""
    return split(tf.strings.regex_replace(texts, pattern, CUT + rb"\0"))


def matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s:{pattern})")


def contains(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s:.*)(?:{pattern})(?s:.*)")


def previous(values: tf.Tensor, first: Any) -> tf.Tensor:
    return tf.concat([[first], values], 0)[:-1]


def following(values: tf.Tensor, last: Any) -> tf.Tensor:
    return tf.concat([values, [last]], 0)[1:]


def running_count(flags: tf.Tensor) -> tf.Tensor:
    """For each true flag, how many came before it."""
    return tf.cumsum(tf.cast(flags, tf.int32)) - 1


def indexes(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def look_up(wanted: Parts, keys: Parts, values: tf.Tensor) -> tf.Tensor:
    """For each part, the value of the first equal key of the same text, or else an empty string."""
    rows, texts = tf.concat([keys.rows, wanted.rows], 0), tf.concat([keys.values, wanted.values], 0)
    groups = tf.unique(tf.strings.as_string(rows) + " " + texts).idx  # equal parts of one text share one
    first_of_group = tf.math.unsorted_segment_min(tf.range(tf.size(groups)), groups, tf.size(groups))
    key_count = tf.size(keys.values)
    first_keys = tf.minimum(tf.gather(first_of_group, groups[key_count:]), key_count)  # one past the last, if none
    return tf.gather(tf.concat([values, [""]], 0), first_keys)


def is_in(wanted: Parts, others: Parts) -> tf.Tensor:
    """For each part, whether its text has an equal one in `others`. An empty one is never found."""
    return look_up(wanted, others, others.values) != ""


def select(mask: tf.Tensor, *fields: tf.Tensor) -> list[tf.Tensor]:
    """The elements of each field where `mask` is true."""
    places = indexes(mask)
    return [tf.gather(field, places) for field in fields]


def update_rows(mask: tf.Tensor, compute: Callable[[tf.Tensor], Any], values: Any) -> Any:
    """`values`, with `compute(rows)` in the rows of `mask`. If there are none, it does not run."""

    def updated() -> Any:
        rows = indexes(mask)
        return tf.nest.map_structure(lambda old, new: with_rows(old, rows, new), values, compute(rows))

    return tf.cond(tf.reduce_any(mask), updated, lambda: values)


def update_each(mask: tf.Tensor, compute: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
    """`values` `[sentences, n]`, with `compute(row, slot)` where `mask` is true, one at a time."""
    places = tf.where(mask)
    spec = tf.TensorSpec([], values.dtype)
    new = tf.map_fn(lambda place: compute(*tf.unstack(place)), places, fn_output_signature=spec, parallel_iterations=1)
    return tf.tensor_scatter_nd_update(values, places, new)
