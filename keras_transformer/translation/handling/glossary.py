"""A glossary and the words to keep, as tensors, and finding them in texts. A new glossary needs no new graph."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.translation.handling import spans
from keras_transformer.translation.handling.casing import capitalized
from keras_transformer.translation.handling.strings import Parts, contains, following, indexes, split
from keras_transformer.translation.handling.words import UNIT, UNSPACED, tidy, units


class Terms(NamedTuple):
    """Each way to write each term, in the order of `hashes`."""

    hashes: tf.Tensor
    sources: tf.Tensor
    targets: tf.Tensor  # empty for a word to keep
    hidden: tf.Tensor  # whether the model gets a stand-in for it, as it is kept or the model cannot write its target
    longest: tf.Tensor  # [], in units

    @classmethod
    def of(cls, glossary: Sequence[tuple[str, str]], keep: Sequence[str], target_tokenizer: Tokenizer) -> Self:
        entries = [
            *_forms(glossary),
            *((change(word), "") for change in (str.upper, _decomposed, _composed) for word in keep),
        ]
        sources, targets = (tf.constant([entry[side] for entry in entries], tf.string) for side in (0, 1))
        sources = _key(sources)
        hidden = (targets == "") | (target_tokenizer.detokenize(target_tokenizer.tokenize(targets)) != targets)
        hidden |= contains(targets, f"[%{{}}<>]|{spans.OWN}")
        last = tf.constant(list({key: at for at, key in enumerate(sources.numpy())}.values()), tf.int32)
        order = tf.gather(last, tf.argsort(_hash(tf.gather(sources, last))))
        words = units(sources)
        longest = tf.maximum(tf.reduce_max(words.sum(~words.is_first)), 0)
        return cls._make([*(tf.gather(each, order) for each in (_hash(sources), sources, targets, hidden)), longest])

    def find(self, words: Parts) -> tuple[tf.Tensor, tf.Tensor]:
        """For each unit, the index of the term that it is part of or -1, and whether that term starts with it."""
        keys = tf.where(words.is_first, "\n", _key(words.values))  # a text's first unit is empty, and ends a match

        def longer(length: tf.Tensor, runs: tf.Tensor, tail: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, ...]:
            runs += tail
            term = tf.minimum(tf.searchsorted(self.hashes, _hash(runs)), tf.size(self.hashes) - 1)
            starts = indexes((tf.gather(self.sources, term) == runs) & (keys != "") & (tail != ""))
            new = tf.stack([starts, starts + length, tf.gather(term, starts)], axis=1)
            return length + 1, runs, following(tail, "\n"), tf.concat([new, found], 0)

        vector = tf.TensorShape([None])
        found = tf.while_loop(
            lambda length, *_: length <= self.longest,
            longer,
            (1, tf.fill(tf.shape(keys), ""), keys, tf.zeros([0, 3], tf.int32)),
            (tf.TensorShape([]), vector, vector, tf.TensorShape([None, 3])),
        )[3]  # [matches, (start, end, term)], the longest first
        return _without_overlaps(found, tf.size(keys))


_STRINGS = tf.TensorSpec([None], tf.string)
SPECS = Terms(
    tf.TensorSpec([None], tf.int64), _STRINGS, _STRINGS, tf.TensorSpec([None], tf.bool), tf.TensorSpec([], tf.int32)
)


def as_phrases(wanted: tf.Tensor, tokenizer: Tokenizer) -> tf.RaggedTensor:
    """Each text's lines as ids, `[texts, (lines), (ids)]`. In an unspaced script, no space leads a line."""
    lines = split(wanted, b"\n")
    unspaced = contains(lines.values, f"^[{UNSPACED}]")
    ids = tokenizer.tokenize(tf.where(unspaced, "0" + lines.values, lines.values))  # no piece spans two scripts
    skipped = tf.cast(unspaced, tf.int64) * len(tokenizer.ids("0"))
    ids = tf.gather(ids.values, tf.ragged.range(ids.row_starts() + skipped, ids.row_limits()))
    return tf.RaggedTensor.from_value_rowids(ids, tf.cast(lines.rows, tf.int64), validate=False)


def missing(outputs: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """For each output `[n]`, those lines of `wanted` that begin no word of it. A first letter may be a capital."""
    lines = split(wanted[None], b"\n").values[:-1]
    outputs, needles = _with_word_starts(outputs), _with_word_starts(lines)

    def count(forms: tf.Tensor) -> tf.Tensor:
        found = _occurrences(outputs, forms[0]), _occurrences(outputs, forms[1])
        return found[0] + tf.where(forms[0] != forms[1], found[1], 0)

    forms = tf.stack([needles, _with_word_starts(capitalized(lines))], axis=1)
    counts = tf.map_fn(count, forms, fn_output_signature=tf.TensorSpec([None], tf.int32))  # [lines, n]
    places = tf.range(tf.size(lines))
    needed = tf.reduce_sum(tf.cast((lines[:, None] == lines) & (places[:, None] >= places), tf.int32), axis=1)
    return tf.strings.reduce_join(tf.where(counts < needed[:, None], " " + lines[:, None], ""), axis=0)


def _occurrences(texts: tf.Tensor, needle: tf.Tensor) -> tf.Tensor:
    parts = split(texts, needle)
    return parts.sum(~parts.is_first)


def _with_word_starts(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, UNIT, b"\xfe" + rb"\0")


def _without_overlaps(found: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each round takes the matches that overlap no earlier one that is still open."""
    count = tf.shape(found)[0]
    owners = tf.repeat(tf.range(count), found[:, 1] - found[:, 0])
    places = tf.gather(found[:, 0], owners) + Parts(owners, owners).count_before(tf.ones_like(owners))

    def for_all_units(flags: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_min(tf.cast(flags, tf.int32), owners, count) == 1

    def first_of(chosen: tf.Tensor) -> tf.Tensor:
        """For each unit, the first chosen match that holds it, or else `count`."""
        firsts = tf.math.unsorted_segment_min(tf.where(tf.gather(chosen, owners), owners, count), places, size)
        return tf.minimum(firsts, count)

    def take(is_open: tf.Tensor, taken: tf.Tensor) -> list[tf.Tensor]:
        taken |= for_all_units(tf.gather(first_of(is_open), places) == owners)
        return [is_open & for_all_units(tf.gather(first_of(taken), places) == count), taken]

    first = [tf.fill([count], True), tf.fill([count], False)]
    taken = tf.while_loop(lambda is_open, _: tf.reduce_any(is_open), take, first)[1]
    match = tf.gather(tf.concat([found, [[-1, -1, -1]]], 0), first_of(taken))
    return match[:, 2], match[:, 0] == tf.range(size)


def _forms(glossary: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """A term is also found in its plural, in capitals, in a title and at a sentence's start. Later forms win."""
    for entries in ([(_plural(source), target) for source, target in glossary], glossary):
        for change in (str.upper, _titled, lambda term: term[0].upper() + term[1:], _decomposed, _composed):
            yield from ((change(source), _composed(target)) for source, target in entries)


def _plural(term: str) -> str:
    """As in English. A very short word has none, as "a" must not match "as", nor "IT" match "ITS"."""
    if len(term) < 3 or not term[-1].isalpha():
        return term
    if re.search("[^aeiou]y$", term):
        return term[:-1] + "ies"
    return term + ("es" if re.search("(?:[sxz]|[cs]h)$", term) else "s")


def _titled(term: str) -> str:
    """A word that has capitals already keeps its case, so "IT" is not "It"."""
    return re.sub(r"[\w'’]+", lambda word: word[0].capitalize() if word[0].islower() else word[0], term)


def _composed(term: str) -> str:
    return unicodedata.normalize("NFC", term)


def _decomposed(term: str) -> str:
    return unicodedata.normalize("NFD", term)


def _key(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(tidy(texts), r"[\t\p{Zs}]+", " ")


def _hash(keys: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(keys, 2**62)
