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
from keras_transformer.translation.handling.unspellable import round_trips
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
        kept = [(change(word), "") for change in (str.upper, _decomposed, _composed) for word in keep]
        entries = [*_forms(glossary), *kept]
        sources = _key(tf.constant([source for source, _ in entries], tf.string))
        targets = tf.constant([target for _, target in entries], tf.string)
        looks_like_span = contains(targets, f"[%{{}}<>]|{spans.LOOKALIKE}")
        hidden = (targets == "") | ~round_trips(targets, target_tokenizer) | looks_like_span

        last_entries = {source: index for index, source in enumerate(sources.numpy())}  # a later one wins
        distinct = tf.constant(list(last_entries.values()), tf.int32)
        hashes = _hash(sources)
        order = tf.gather(distinct, tf.argsort(tf.gather(hashes, distinct)))
        words = units(sources)
        longest = tf.maximum(tf.reduce_max(words.sum(~words.is_first)), 0)
        return cls._make([*(tf.gather(field, order) for field in (hashes, sources, targets, hidden)), longest])

    def find(self, words: Parts) -> tuple[tf.Tensor, tf.Tensor]:
        """For each unit, the index of the term that it is part of or -1, and whether that term starts with it."""
        keys = tf.where(words.is_first, "\n", _key(words.values))  # a text's first unit is empty, and ends a match

        def add_matches(
            length: tf.Tensor, phrases: tf.Tensor, next_keys: tf.Tensor, found: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            """Makes the phrase that starts at each unit one unit longer, and looks it up."""
            phrases += next_keys
            term = tf.minimum(tf.searchsorted(self.hashes, _hash(phrases)), tf.size(self.hashes) - 1)
            starts = indexes((tf.gather(self.sources, term) == phrases) & (keys != "") & (next_keys != ""))
            new = tf.stack([starts, starts + length, tf.gather(term, starts)], axis=1)
            return length + 1, phrases, following(next_keys, "\n"), tf.concat([new, found], 0)

        vector = tf.TensorShape([None])
        *_, found = tf.while_loop(
            lambda length, *_: length <= self.longest,
            add_matches,
            (1, tf.fill(tf.shape(keys), ""), keys, tf.zeros([0, 3], tf.int32)),
            shape_invariants=(tf.TensorShape([]), vector, vector, tf.TensorShape([None, 3])),
        )  # [matches, (start, end, term)], the longest first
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


def missing(outputs: tf.Tensor, required: tf.Tensor) -> tf.Tensor:
    """For each output `[n]`, those lines of `required` that begin no word of it. A first letter may be a capital."""
    lines = split(required[None], b"\n").values[:-1]
    outputs = _with_word_starts(outputs)

    def count(line: tf.Tensor) -> tf.Tensor:
        as_written, with_capital = _with_word_starts(line), _with_word_starts(capitalized(line))
        more = tf.where(as_written != with_capital, _occurrences(outputs, with_capital), 0)
        return _occurrences(outputs, as_written) + more

    counts = tf.map_fn(count, lines, fn_output_signature=tf.TensorSpec([None], tf.int32))  # [lines, n]
    # A line that is listed for the second time must occur twice.
    places = tf.range(tf.size(lines))
    is_same_so_far = (lines[:, None] == lines) & (places[:, None] >= places)
    needed = tf.reduce_sum(tf.cast(is_same_so_far, tf.int32), axis=1)
    return tf.strings.reduce_join(tf.where(counts < needed[:, None], " " + lines[:, None], ""), axis=0)


def _occurrences(texts: tf.Tensor, needle: tf.Tensor) -> tf.Tensor:
    parts = split(texts, needle)
    return parts.sum(~parts.is_first)


def _with_word_starts(texts: tf.Tensor) -> tf.Tensor:
    """A byte that no UTF-8 text holds goes before each unit, so that a match can start only there."""
    return tf.strings.regex_replace(texts, UNIT, b"\xfe" + rb"\0")


def _without_overlaps(found: tf.Tensor, unit_count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of matches that overlap, the earlier in `found` wins. Each round takes those that no undecided one can beat."""
    match_count, starts, ends = tf.shape(found)[0], found[:, 0], found[:, 1]
    # One entry for each unit of each match.
    entry_matches = tf.repeat(tf.range(match_count), ends - starts)
    offsets = Parts(entry_matches, entry_matches).count_before(tf.ones_like(entry_matches))
    entry_units = tf.gather(starts, entry_matches) + offsets

    def for_all_units(holds: tf.Tensor) -> tf.Tensor:
        """From entries to matches."""
        return tf.math.unsorted_segment_min(tf.cast(holds, tf.int32), entry_matches, match_count) == 1

    def first_match(is_chosen: tf.Tensor) -> tf.Tensor:
        """For each unit, the first chosen match that holds it, or else `match_count`."""
        candidates = tf.where(tf.gather(is_chosen, entry_matches), entry_matches, match_count)
        return tf.minimum(tf.math.unsorted_segment_min(candidates, entry_units, unit_count), match_count)

    def take(is_undecided: tf.Tensor, is_taken: tf.Tensor) -> list[tf.Tensor]:
        is_taken |= for_all_units(tf.gather(first_match(is_undecided), entry_units) == entry_matches)
        is_free = for_all_units(tf.gather(first_match(is_taken), entry_units) == match_count)
        return [is_undecided & is_free, is_taken]

    at_first = [tf.fill([match_count], True), tf.fill([match_count], False)]
    _, is_taken = tf.while_loop(lambda is_undecided, _: tf.reduce_any(is_undecided), take, at_first)
    no_match = [[-1, -1, -1]]
    match = tf.gather(tf.concat([found, no_match], 0), first_match(is_taken))  # [units, (start, end, term)]
    return match[:, 2], match[:, 0] == tf.range(unit_count)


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
