"""Texts to sentences, and translated sentences to texts."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.translation.handling import abbreviations
from keras_transformer.translation.handling.spans import BLOCK, CLOSE, MULTILINE_TAG, OPEN, POINT, WORD
from keras_transformer.translation.handling.strings import (
    CUT,
    Parts,
    contains,
    cut,
    cut_before,
    following,
    matches,
    previous,
    running_count,
    select,
)
from keras_transformer.translation.handling.strings import split as split_at
from keras_transformer.translation.handling.words import INVISIBLE, LINE_BREAKS, NO_BREAK, SPACES, STOPS, tidy

_CLOSERS = rf"""["'”“’‘»«›‹)\]*_{CLOSE}{POINT}{INVISIBLE}]*(?:[ {NO_BREAK}]»)?"""
_OPENERS = rf"""["'“„‘‚«»‹›(\[¿¡*_—–\- {OPEN}{CLOSE}{POINT}]*"""
_GAP = f"[{SPACES}{BLOCK}][{SPACES}{BLOCK}{INVISIBLE}]*"
_BREAK = rf"(?:[{LINE_BREAKS}{BLOCK}\t]| {{3}}| \| )"  # a tab, a run of spaces or a bar parts two cells
_BULLET = "(?:[-*•–—] +)"
_FULL_WIDTH_STOP = rf"[。！？｡]+[”’」』）】》{CLOSE}{POINT}]*"
_STOP = f"[.!?{STOPS}]{_CLOSERS}"
# Groups 1 and 3 end a sentence, and the others lie between two.
POSSIBLE_BREAK = (
    f"({_FULL_WIDTH_STOP})((?:{_GAP})?)|({_STOP})({_GAP}(?:[|] +)?{_BULLET}?)"
    f"|((?:{_GAP})?{_BREAK}(?:{_GAP})?{_BULLET}?|^{_GAP}{_BULLET}?|^{_BULLET}|{_GAP}$)"
)
_FULL_WIDTH = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{3000}-\x{303F}\x{FF01}-\x{FF65}]"


class Sentences(NamedTuple):
    """Joined, a text's gaps and sentences are the text again. One with outer spaces has an empty sentence there."""

    gaps: tf.Tensor  # [sentences]: what lies before each
    texts: tf.Tensor  # [sentences]
    rows: tf.Tensor  # [sentences]: the text that each is from


def whole(texts: tf.Tensor) -> Sentences:
    return Sentences(tf.fill(tf.shape(texts), ""), texts, tf.range(tf.size(texts)))


def lines(texts: tf.Tensor) -> Sentences:
    """The lines, with the line breaks as their gaps. A break inside a tag is none."""
    parts = cut(texts, f"{MULTILINE_TAG}|[{LINE_BREAKS}]+")
    is_break = matches(parts.values, f"[{LINE_BREAKS}]+")
    gaps, chunks = tf.where(is_break, parts.values, ""), tf.where(is_break, "", parts.values)
    return _merged(Sentences(gaps, chunks, parts.rows), parts.is_first | is_break)


def split(texts: tf.Tensor) -> Sentences:
    """Cut wherever a sentence might end, then mend the cuts that the words on both sides speak against."""
    parts = split_at(tf.strings.regex_replace(texts, POSSIBLE_BREAK, rb"\1\3" + CUT + rb"\2\4\5" + CUT))
    is_chunk = ~parts.is_odd
    gaps = tf.where(parts.is_first, "", previous(parts.values, ""))
    chunks = Sentences(*select(is_chunk, gaps, parts.values, parts.rows))
    right = tidy(chunks.texts)
    left = previous(right, "")
    is_certain = _starts_line(chunks) | (left == "") | (right == "")
    return _with_headlines(_merged(chunks, is_certain | _is_boundary(left, right)))


def count(texts: tf.Tensor) -> tf.Tensor:
    """How many sentences with letters each text has."""
    found = split(texts)
    return Parts(found.texts, found.rows).sum(contains(found.texts, r"\pL"))


def cut_at_clauses(sentences: Sentences, count_pieces: Callable[[tf.Tensor], tf.Tensor], limit: int) -> Sentences:
    """Cut each sentence of more than `limit` pieces: after a comma or the like, or else between words, or anywhere."""
    too_long = count_pieces(sentences.texts) > limit

    def shorter() -> Sentences:
        letters = min(max(limit // 8, 1), 16)
        word = f"[{SPACES}]*(?:[^{SPACES}，、；：]{{1,{letters}}}[，、；：]?|.)"
        words = cut_before(tf.where(too_long, sentences.texts, ""), word)
        gaps, bare = _spaces_and_rest(words.values)
        after_clause = matches(previous(bare, ""), f".*(?:[,;:–—]{_CLOSERS}|[，、；：])")
        priority = tf.cast(gaps != "", tf.int32) + 2 * tf.cast(after_clause, tf.int32)
        starts = _starts_of_parts(count_pieces(bare), priority, words.rows, limit)
        gaps = tf.where(words.is_first, tf.gather(sentences.gaps, words.rows), gaps)
        bare = tf.where(tf.gather(too_long, words.rows), bare, tf.gather(sentences.texts, words.rows))
        return _merged(Sentences(gaps, bare, tf.gather(sentences.rows, words.rows)), starts | words.is_first)

    return tf.cond(tf.reduce_any(too_long), shorter, lambda: sentences)


def halves(texts: tf.Tensor) -> Sentences:
    """Each text in two, at the strongest break near its middle. One that has no break stays whole."""
    words = cut_before(texts, f"[{SPACES}]*(?:[^{SPACES}，；：]+[，；：]?|.)")
    gaps, bare = _spaces_and_rest(words.values)
    lengths = tf.strings.length(words.values)
    before, total = words.count_before(lengths), tf.gather(words.sum(lengths), words.rows)
    shorter_side = tf.minimum(before, total - before)
    balance = tf.cast(shorter_side, tf.float32) / tf.cast(tf.maximum(total, 1), tf.float32)  # 0.5 in the middle
    left = previous(bare, "")
    strength = tf.where(matches(left, f".*[,，]{_CLOSERS}"), 1.0, 0.0)
    strength = tf.where(matches(left, rf".*(?:\pL{{3}}[.!?]|[;:；：–—]){_CLOSERS}|-"), 1.3, strength)
    priority = tf.where((strength > 0) & (balance > 0.1) & ~words.is_first, strength + balance, 0.0)
    is_best = (priority > 0) & (priority == tf.gather(tf.math.segment_max(priority, words.rows), words.rows))
    return _merged(Sentences(gaps, bare, words.rows), words.is_first | is_best)


def join(sentences: Sentences, outputs: tf.Tensor) -> tf.Tensor:
    """Texts `[batch, n]` from `outputs` `[sentences, n]`. Only Chinese and Japanese have no space between sentences."""
    parts, gaps = Parts(sentences.texts, sentences.rows), sentences.gaps[:, None]
    before = tf.roll(outputs, 1, axis=0)
    is_between = ~parts.is_first[:, None] & (before != "") & (outputs != "")
    is_unspaced = matches(before, rf""".*{_FULL_WIDTH}["”’]*""") & contains(outputs, _FULL_WIDTH)
    gaps = tf.where(is_between & (gaps == ""), " ", gaps)
    gaps = tf.where(is_between & is_unspaced & matches(gaps, " *"), "", gaps)
    return parts.join(gaps + outputs)


def _is_boundary(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Whether a sentence ends between two chunks, of which the left one ends in a stop."""

    def after(word: str) -> tf.Tensor:
        return matches(left, rf"(?:.*[^\pL\pM\pN'])?(?:{word})\.[{CLOSE}]*")

    def before(word: str) -> tf.Tensor:
        return matches(right, rf"{_OPENERS}(?:{word})(?:[^\pL.].*)?")

    def any_case(words: str) -> str:
        return f"{words}|{words.upper()}"

    initials = r"\p{Lu}|\pL(?:\.\pL)+|\p{Ll}|Ph\.D|\p{Devanagari}\pM?(?:\.\p{Devanagari}+)+"
    ordinal = rf"(?i:{abbreviations.BEFORE_ORDINALS}) \d{{1,3}}"
    goes_on = (
        after(any_case(abbreviations.LEADING))
        | (after(f"{initials}|{any_case(abbreviations.TRAILING)}") & ~before(any_case(abbreviations.OPENERS)))
        | (after(f"(?i:{abbreviations.BEFORE_NUMBERS})") & matches(right, r"\d.*"))
        | (after(ordinal) & ~before(abbreviations.OPENERS))
        | (after(r"\d{1,2}") & before(rf"(?i:{abbreviations.AFTER_ORDINALS})\.?|\d+\.?"))
        | matches(left, rf"{_OPENERS}(?:\d+(?:\.\d+)*|[IVX]+)\.|\.")  # the number of an item, or a spaced ellipsis
        | (matches(left, ".*[」』）]") & matches(right, "[とっのがをはで、].*"))  # Japanese goes on after a quote
    )
    looks_like_a_start = ~matches(right, rf"{_OPENERS}(?:[\p{{Ll}},;:.!?…)\]].*)?") | matches(left, ".*[。！？｡].*")
    # A sentence may start in lowercase, as with "iPhone". Then only a stop after a whole word ends the one before.
    whole_word = matches(left, rf".*(?:(?:\pL\pL|\d\d\d|[ {WORD}{CLOSE})])\.|\p{{Ll}}\p{{Ll}}[!?])")
    whole_word &= ~after(f"(?i:{abbreviations.IN_LOWERCASE})") & ~matches(left, r".+ \p{Lu}\pL*!")  # as in Yahoo!
    return (looks_like_a_start | (whole_word & contains(right, r"\pL"))) & ~goes_on


def _with_headlines(found: Sentences) -> Sentences:
    """A headline has no stop. In the first of a line's several sentences, a word such as "The" shows where it ends."""
    starts_line = _starts_line(found)
    has_more = ~following(starts_line | (found.texts == ""), True)
    opener = rf"""["“„]?{abbreviations.AFTER_HEADLINES}(?:['’]s)? [\p{{Ll}}\d]"""
    headline = rf"""^((?:\S+ ){{3,24}}?)(?:(\S*[\pL\pN'’")]) ({opener})|(\p{{Ll}}{{3,}}) (The \p{{Lu}}))"""
    marked = tf.strings.regex_replace(found.texts, headline, rb"\1\2\4" + CUT + rb"\3\5")
    last_word = tf.strings.regex_replace(found.texts, f"(?s){headline}.*", r"\2\4")
    is_name = matches(last_word, abbreviations.BEFORE_NAMES)  # as in "told The Times"
    parts = split_at(tf.where(starts_line & has_more & ~is_name, marked, found.texts))
    gaps = tf.where(parts.is_first, tf.gather(found.gaps, parts.rows), " ")
    return Sentences(gaps, parts.values, tf.gather(found.rows, parts.rows))


def _starts_line(found: Sentences) -> tf.Tensor:
    return Parts(found.texts, found.rows).is_first | contains(found.gaps, _BREAK)


def _spaces_and_rest(words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    spaces = tf.strings.regex_replace(words, f"(?s)[^{SPACES}].*", "")
    return spaces, tf.strings.regex_replace(words, f"^[{SPACES}]+", "")


def _merged(chunks: Sentences, starts: tf.Tensor) -> Sentences:
    """Each chunk that is no start is joined to the one before, with its gap."""
    texts = Parts(chunks.texts, running_count(starts)).join(tf.where(starts, "", chunks.gaps) + chunks.texts)
    gaps, rows = select(starts, chunks.gaps, chunks.rows)
    return Sentences(gaps, texts, rows)


def _starts_of_parts(pieces: tf.Tensor, priority: tf.Tensor, sentences: tf.Tensor, limit: int) -> tf.Tensor:
    """Which words begin a part. Each part ends at the last of the best places that are not near its start."""
    ends, count = tf.cumsum(pieces), tf.size(pieces)
    sentence_ends = tf.searchsorted(sentences, sentences, side="right")
    reach = tf.searchsorted(ends, ends - pieces + limit, side="right")  # from each word, the first that does not fit

    def cut_next(start: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        earliest = start + (reach[start] - start) // 4
        places = tf.range(tf.maximum(reach[start], start + 1), earliest, -1)
        priorities = tf.gather(priority, tf.minimum(places, count - 1))
        best = places[tf.argmax(priorities, output_type=tf.int32)]
        rest_fits = reach[start] >= sentence_ends[start]
        return tf.where(rest_fits, sentence_ends[start], best), found.write(found.size(), start)

    none = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
    _, found = tf.while_loop(lambda start, _: start < count, cut_next, (0, none))
    starts = found.stack()
    return tf.scatter_nd(starts[:, None], tf.ones_like(starts), [count]) > 0
