"""Putting a sentence's tags and emoji into its translation, by word alignment.

A pair of tags goes around a run of units that holds no other tag, inside its parent. So the result is well nested
whatever the alignment says. A tag whose partner is in another sentence reaches to this one's edge.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.translation.handling.spans import CLOSE, OPEN, POINT
from keras_transformer.translation.handling.stand_ins import without_marks
from keras_transformer.translation.handling.strings import cut, indexes, matches
from keras_transformer.translation.handling.words import SPACES

NEVER, LAST_RESORT = -1e9, -1e4


class Alignment(NamedTuple):
    source_units: tf.Tensor
    units: tf.Tensor
    links: tf.Tensor  # [units, source units]: a row sums to 1, or to 0 for spaces
    coverage: tf.Tensor  # [source units]: how many of the output's pieces come from each


class Draft(NamedTuple):
    """A translation with some of its tags."""

    items: tf.Tensor  # [items]: units and tags
    is_tag: tf.Tensor  # [items]
    links: tf.Tensor  # [items, source units]: how likely each is to translate each
    owners: tf.Tensor  # [items + 1]: for the place before each, the mark of the innermost pair around it, or -1

    def with_tag(self, place: tf.Tensor, tag: tf.Tensor, owner: tf.Tensor, side: int) -> "Draft":
        """`tag` has one element or none. The new place, on its left (0) or right (1), belongs to `owner`."""

        def insert(values: tf.Tensor, new: tf.Tensor, at: tf.Tensor = place) -> tf.Tensor:
            return tf.concat([values[:at], new, values[at:]], 0)

        size = tf.shape(tag)
        return Draft(
            insert(self.items, tag),
            insert(self.is_tag, tf.fill(size, True)),
            insert(self.links, tf.zeros([size[0], tf.shape(self.links)[1]])),
            insert(self.owners, tf.fill(size, owner), place + side),
        )


def with_markup(
    marked: tf.Tensor, markup: tf.Tensor, source_units: tf.Tensor, units: tf.Tensor, links: tf.Tensor
) -> tf.Tensor:
    """One translation as a text.

    Args:
        marked: The source, with a mark for each of `markup`.
        source_units: Those of the source without its marks.
        units: The translation's.
        links: `[units, source units]`, where each word's row sums to 1.
    """
    parts = cut(marked[None], f"[{OPEN}{CLOSE}{POINT}]").values
    count, marks = tf.size(markup), parts[1::2]
    offsets = tf.cumsum(tf.strings.length(without_marks(parts)))[0::2]  # [marks + 1], in bytes
    ends = tf.cumsum(tf.strings.length(source_units))
    starts = ends - tf.strings.length(source_units)
    opens, closes, parents = _elements(marks)

    def place(element: tf.Tensor, draft: Draft) -> list[tf.Tensor | Draft]:
        opening, closing, parent = opens[element], closes[element], parents[element]
        low, high = tf.where(opening < 0, 0, offsets[tf.maximum(opening, 0)]), offsets[closing]
        is_free_point = (opening == closing) & (parent < 0)  # one at an edge of the source stays at that edge
        from_start = (opening < 0) | (is_free_point & (opening == 0) & (low == 0))
        to_end = (closing == count) | (is_free_point & (closing == count - 1) & (parts[-1] == ""))
        start, end = _best_run(
            draft, parent, (ends > low) & (starts < high) & (high > low), ends <= low, from_start, to_end
        )

        def with_pair() -> Draft:
            places = tf.range(tf.size(draft.owners))
            inner = draft._replace(owners=tf.where((places >= start) & (places <= end), element, draft.owners))
            closed = inner.with_tag(end, markup[closing : closing + 1], parent, 1)
            return closed.with_tag(start, markup[tf.maximum(opening, 0) : opening + 1], parent, 0)

        def with_point() -> Draft:
            return _with_point(draft, start, markup[closing], parts[2 * closing :: 2][:2])

        return [element + 1, tf.cond(opening == closing, with_point, with_pair)]

    first = Draft(units, tf.fill(tf.shape(units), False), links, tf.fill([tf.size(units) + 1], -1))
    shapes = Draft(*(tf.TensorShape([None] * rank) for rank in (1, 1, 2, 1)))
    draft = tf.while_loop(lambda element, _: element < tf.size(opens), place, [0, first], [tf.TensorShape([]), shapes])[
        1
    ]
    return tf.strings.reduce_join(draft.items)


def _elements(marks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The first mark, the last mark and the parent of each pair of tags, outer ones first, and then of each point.

    A pair that opens in an earlier sentence has -1 as its first mark, and one that closes later has len(marks).
    """
    count = tf.size(marks)
    steps = tf.cast(marks == OPEN, tf.int32) - tf.cast(marks == CLOSE, tf.int32)
    depths = tf.concat([[0], tf.cumsum(steps)], 0)  # before each mark, and at the end
    already_open = tf.range(tf.reduce_min(depths), 0)  # the depth outside each
    opens = tf.concat([tf.fill(tf.shape(already_open), -1), indexes(marks == OPEN)], 0)
    outside = tf.concat([already_open, tf.boolean_mask(depths[:-1], marks == OPEN)], 0)
    is_back = (depths[1:] == outside[:, None]) & (tf.range(count) > opens[:, None])
    closes = tf.reduce_min(tf.where(is_back, tf.range(count), count), axis=1)

    points = indexes(marks == POINT)
    opens, closes = tf.concat([opens, points], 0), tf.concat([closes, points], 0)
    numbers = tf.range(tf.size(opens))
    holds = (opens <= opens[:, None]) & (closes >= closes[:, None]) & (numbers < numbers[:, None])
    return opens, closes, tf.reduce_max(tf.where(holds, numbers, -1), axis=1)


def _best_run(
    draft: Draft, parent: tf.Tensor, inside: tf.Tensor, before: tf.Tensor, from_start: tf.Tensor, to_end: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The places around the items that translate the source units `inside`. With none, one place after `before`."""

    def gains(wanted: tf.Tensor) -> tf.Tensor:
        """For each place, by how much the items before it link to wanted units more than to others."""
        return _sums(tf.linalg.matvec(draft.links, tf.where(wanted, 1.0, -1.0)))

    places, tags = tf.range(tf.size(draft.owners)), _sums(tf.cast(draft.is_tag, tf.float32))
    starts, ends = places[:, None], places[None]
    is_word = ~draft.is_tag & ~matches(draft.items, f"[{SPACES}]*")
    tight = tf.concat([is_word, [False]], 0)[:, None] & tf.concat([[False], is_word], 0) & (starts < ends)
    run_gains = gains(inside)
    run_scores = run_gains - run_gains[:, None] + tf.where(tight, 0.0, LAST_RESORT)
    scores = tf.where(
        tf.reduce_any(inside), run_scores, gains(before)[:, None] + tf.where(starts == ends, 0.0, LAST_RESORT)
    )
    allowed = (draft.owners == parent)[:, None] & (starts <= ends) & (tags == tags[:, None])
    allowed &= (~from_start | (starts == 0)) & (~to_end | (ends == places[-1]))
    best = tf.argmax(tf.reshape(tf.where(allowed, scores, NEVER), [-1]), output_type=tf.int32)
    return best // tf.size(places), best % tf.size(places)


def _with_point(draft: Draft, place: tf.Tensor, point: tf.Tensor, around: tf.Tensor) -> Draft:
    """With the spaces that it had in the source, whose text on its two sides is `around`."""
    spaced = matches(around[0], f".*[{SPACES}]"), matches(around[1], f"[{SPACES}].*")
    is_space = matches(draft.items, f"[{SPACES}]+")
    places = tf.range(tf.size(is_space))
    left, right = (tf.strings.reduce_join(side) for side in (draft.items[:place], draft.items[place:]))
    before = tf.where(spaced[0] & matches(left, f".*[^{SPACES}]"), " ", "")
    after = tf.where(spaced[1] & matches(right, rf"[^{SPACES}.,;:!?].*"), " ", "")
    is_a_space = matches(point, f"[{SPACES}]+") | (
        matches(around[0], r".*[\pL\pN]") & matches(around[1], r"[\pL\pN].*")
    )
    replaced = is_space & (places >= place - 1) & (places <= place) & is_a_space  # as in "a&nbsp;b"
    draft = draft._replace(items=tf.where(replaced, "", draft.items))
    return draft.with_tag(place, (before + point + after)[None], draft.owners[place], 0)


def _sums(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([[0.0], tf.cumsum(values)], 0)
