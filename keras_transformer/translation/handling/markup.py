"""Putting a sentence's tags and emoji into its translation, by word alignment.

A pair of tags goes around a run of units that holds no other tag, inside its parent. So the result is well nested
whatever the alignment says. A tag whose partner is in another sentence reaches to this one's edge.
A point, such as an emoji, goes after the words that translate those before it.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.translation.handling.spans import CLOSE, MARK, OPEN, POINT
from keras_transformer.translation.handling.strings import cut, indexes, matches
from keras_transformer.translation.handling.words import CLOSING_PUNCTUATION, SPACES

NEVER, LAST_RESORT = -1e9, -1e4  # scores of places
SAME_PUNCTUATION = 2.0  # the score, in words, of a place before the punctuation that follows a point in the source
NO_PARENT = -1


class Alignment(NamedTuple):
    source_units: tf.Tensor
    units: tf.Tensor
    links: tf.Tensor  # [units, source units]: a row sums to 1, or to 0 for spaces


class Elements(NamedTuple):
    """A source's pairs of tags, outer ones first, and then its points. The fields are indexes, `[elements]`."""

    first_marks: tf.Tensor  # -1 for a pair that opens in an earlier sentence
    last_marks: tf.Tensor  # the number of marks, for a pair that closes in a later one
    parents: tf.Tensor  # the innermost pair around each


class TaggedOutput(NamedTuple):
    """A translation with the tags that have been placed so far. A place is the gap before an item, or the end."""

    items: tf.Tensor  # [items]: units and tags
    is_tag: tf.Tensor  # [items]
    links: tf.Tensor  # [items, source units]: how likely each is to translate each
    parents: tf.Tensor  # [places]: the innermost pair around each

    def with_tag(self, place: tf.Tensor, tag: tf.Tensor, new_place: tf.Tensor, parent: tf.Tensor) -> "TaggedOutput":
        """`tag` has one element or none. It makes a new place on one of its sides, which belongs to `parent`."""
        count = tf.size(tag)
        return TaggedOutput(
            _inserted(self.items, place, tag),
            _inserted(self.is_tag, place, tf.fill([count], True)),
            _inserted(self.links, place, tf.zeros([count, tf.shape(self.links)[1]])),
            _inserted(self.parents, new_place, tf.fill([count], parent)),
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
    between, marks = parts[0::2], parts[1::2]
    mark_count, elements = tf.size(marks), _elements(marks)
    mark_offsets = tf.cumsum(_visible_bytes(between))  # [marks + 1]
    unit_ends = tf.cumsum(_visible_bytes(source_units))
    unit_starts = unit_ends - _visible_bytes(source_units)

    def place_element(element: tf.Tensor, output: TaggedOutput) -> tuple[tf.Tensor, TaggedOutput]:
        first, last, parent = (field[element] for field in elements)
        low = tf.where(first < 0, 0, mark_offsets[tf.maximum(first, 0)])
        high = mark_offsets[last]
        is_inside = (unit_ends > low) & (unit_starts < high) & (high > low)  # [source units]
        is_before = unit_ends <= low

        # A point at an edge of the source stays at that edge.
        is_outer_point = (first == last) & (parent == NO_PARENT)
        at_start = (first < 0) | (is_outer_point & (first == 0) & (low == 0))
        at_end = (last == mark_count) | (is_outer_point & (last == mark_count - 1) & (between[-1] == ""))
        allowed = _allowed_places(output, parent, at_start, at_end)
        point_scores = _point_scores(output, is_before, between[tf.minimum(last + 1, mark_count)])
        is_run = tf.reduce_any(is_inside)
        scores = tf.where(allowed, tf.where(is_run, _run_scores(output, is_inside), point_scores), NEVER)
        # Of equal places a point takes the last, and so it follows the points that came before it.
        best_ones = tf.cast(tf.where(scores == tf.reduce_max(scores)), tf.int32)
        start, end = tf.unstack(tf.where(is_run, best_ones[0], best_ones[-1]), 2)

        def with_pair() -> TaggedOutput:
            places = tf.range(tf.size(output.parents))
            parents = tf.where((places >= start) & (places <= end), element, output.parents)
            opening, closing = markup[tf.maximum(first, 0) : first + 1], markup[last : last + 1]
            closed = output._replace(parents=parents).with_tag(end, closing, end + 1, parent)
            return closed.with_tag(start, opening, start, parent)

        def with_point() -> TaggedOutput:
            return _with_point(output, start, markup[last], between[last], between[last + 1])

        return element + 1, tf.cond(first == last, with_point, with_pair)

    untagged = TaggedOutput(units, tf.fill(tf.shape(units), False), links, tf.fill([tf.size(units) + 1], NO_PARENT))
    vector, matrix = tf.TensorShape([None]), tf.TensorShape([None, None])
    _, tagged = tf.while_loop(
        lambda element, _: element < tf.size(elements.parents),
        place_element,
        (0, untagged),
        shape_invariants=(tf.TensorShape([]), TaggedOutput(vector, vector, matrix, vector)),
    )
    return tf.strings.reduce_join(tagged.items)


def _visible_bytes(texts: tf.Tensor) -> tf.Tensor:
    """Offsets leave spaces out, because the model's input has other spaces around the marks."""
    return tf.strings.length(tf.strings.regex_replace(texts, f"[{SPACES}]|{MARK}", ""))


def _elements(marks: tf.Tensor) -> Elements:
    count = tf.size(marks)
    steps = tf.cast(marks == OPEN, tf.int32) - tf.cast(marks == CLOSE, tf.int32)
    depths = tf.concat([[0], tf.cumsum(steps)], 0)  # before each mark, and at the end
    opened_earlier = tf.range(tf.reduce_min(depths), 0)  # the depth outside each such pair
    opens = tf.concat([tf.fill(tf.shape(opened_earlier), -1), indexes(marks == OPEN)], 0)
    outer_depths = tf.concat([opened_earlier, tf.boolean_mask(depths[:-1], marks == OPEN)], 0)
    could_close = (depths[1:] == outer_depths[:, None]) & (tf.range(count) > opens[:, None])  # [pairs, marks]
    closes = tf.reduce_min(tf.where(could_close, tf.range(count), count), axis=1)

    points = indexes(marks == POINT)
    firsts, lasts = tf.concat([opens, points], 0), tf.concat([closes, points], 0)
    numbers = tf.range(tf.size(firsts))
    is_within = (firsts <= firsts[:, None]) & (lasts >= lasts[:, None]) & (numbers < numbers[:, None])
    return Elements(firsts, lasts, tf.reduce_max(tf.where(is_within, numbers, NO_PARENT), axis=1))


def _allowed_places(output: TaggedOutput, parent: tf.Tensor, at_start: tf.Tensor, at_end: tf.Tensor) -> tf.Tensor:
    """`[start, end]`: whether an element may go there. It must be in its parent, and hold no tag that is placed."""
    places = tf.range(tf.size(output.parents))
    starts, ends = places[:, None], places[None]
    tags_before = _sums_before(tf.cast(output.is_tag, tf.float32))
    allowed = (output.parents == parent)[:, None] & (starts <= ends) & (tags_before == tags_before[:, None])
    return allowed & (~at_start | (starts == 0)) & (~at_end | (ends == places[-1]))


def _run_scores(output: TaggedOutput, is_inside: tf.Tensor) -> tf.Tensor:
    """`[start, end]`: how well the items between two places translate the source units inside a pair."""
    places = tf.range(tf.size(output.parents))
    is_word = ~output.is_tag & ~matches(output.items, f"[{SPACES}]*")
    starts_at_word, ends_at_word = tf.concat([is_word, [False]], 0), tf.concat([[False], is_word], 0)
    is_tight = starts_at_word[:, None] & ends_at_word & (places[:, None] < places)
    gains = _gains(output, is_inside)
    return gains - gains[:, None] + tf.where(is_tight, 0.0, LAST_RESORT)


def _point_scores(output: TaggedOutput, is_before: tf.Tensor, source_right: tf.Tensor) -> tf.Tensor:
    """`[start, end]`, for an element with nothing inside. Its start is its end."""
    punctuation = tf.strings.substr(source_right, 0, 1, unit="UTF8_CHAR")
    is_that_punctuation = (output.items == punctuation) & matches(punctuation, f"[{CLOSING_PUNCTUATION}]")
    scores = _gains(output, is_before) + tf.where(tf.concat([is_that_punctuation, [False]], 0), SAME_PUNCTUATION, 0.0)
    places = tf.range(tf.size(scores))
    return scores[:, None] + tf.where(places[:, None] == places, 0.0, LAST_RESORT)


def _gains(output: TaggedOutput, is_wanted: tf.Tensor) -> tf.Tensor:
    """For each place, by how much the items before it link to wanted source units more than to others."""
    return _sums_before(tf.linalg.matvec(output.links, tf.where(is_wanted, 1.0, -1.0)))


def _with_point(
    output: TaggedOutput, place: tf.Tensor, point: tf.Tensor, source_left: tf.Tensor, source_right: tf.Tensor
) -> TaggedOutput:
    """It replaces any space at its place, and brings the spaces that it had in the source."""
    numbers = tf.range(tf.size(output.items))
    is_replaced = matches(output.items, f"[{SPACES}]+") & ~output.is_tag & (numbers >= place - 1) & (numbers <= place)
    items = tf.where(is_replaced, "", output.items)
    left, right = tf.strings.reduce_join(items[:place]), tf.strings.reduce_join(items[place:])

    # A replaced space must still part two words, unless the point itself parts them, as in "a&nbsp;b".
    parts_words = tf.reduce_any(is_replaced) & ~matches(point, f"[{SPACES}]+")
    spaced_left = matches(source_left, f".*[{SPACES}]") | (parts_words & (source_left == ""))
    ended_a_word = matches(source_right, f"(?:[{CLOSING_PUNCTUATION}].*)?")
    spaced_right = matches(source_right, f"[{SPACES}].*") | (parts_words & ended_a_word)
    before = tf.where(spaced_left & matches(left, f".*[^{SPACES}]"), " ", "")
    after = tf.where(spaced_right & matches(right, f"[^{SPACES}{CLOSING_PUNCTUATION}].*"), " ", "")
    return output._replace(items=items).with_tag(place, (before + point + after)[None], place, output.parents[place])


def _inserted(values: tf.Tensor, index: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[:index], new, values[index:]], 0)


def _sums_before(values: tf.Tensor) -> tf.Tensor:
    """For each place."""
    return tf.concat([[0.0], tf.cumsum(values)], 0)
