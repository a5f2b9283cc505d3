"""Restoring a letter for which an imported model can only write its unknown token, as T5 must for Ö.

A word that was copied is spelt as in its source. For a first capital, the vocabulary's pieces in lower case are the
evidence. Where they leave a doubt, the model scores the word in lower case with each of the two likeliest letters.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import UNKNOWN_SIGN
from keras_transformer.support.languages import standard
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.handling.strings import TEXTS, Parts, contains, cut, look_up, matches, update_rows

LONGEST_MATCH = 10  # letters after the unknown one
CLEAR_LEAD = 4  # letters by which the best match must be longer than the next, for the model not to be asked
_WORD = rf"[\pL\pM\pN{UNKNOWN_SIGN}]+"


class LetterRestorer:
    """`score(sources, targets)` gives log-probabilities first. `language` is the target's."""

    def __init__(self, tokenizer: Tokenizer, language: str | None, score: Callable[..., tuple[tf.Tensor, ...]]) -> None:
        self._score, self._spellings = score, Traced(partial(_spellings, tokenizer, language), TEXTS, TEXTS)

    def __call__(self, outputs: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
        """For `outputs` `[sentences, n]`."""
        sources = tf.repeat(sources, tf.shape(outputs)[1])
        words, runners_up = self._spellings(tf.reshape(outputs, [-1]), sources)

        def chosen_by_the_model(places: tf.Tensor) -> tf.Tensor:
            rows = tf.gather(words.rows, places)
            starts = tf.gather(words.count_before(tf.strings.length(words.values)), places)
            whole_outputs = tf.gather(words.join(words.values), rows)
            before = tf.strings.substr(whole_outputs, tf.zeros_like(starts), starts)
            first, second = tf.gather(words.values, places), tf.gather(runners_up, places)
            targets = tf.tile(before, [2]) + tf.strings.lower(tf.concat([first, second], 0), "utf-8")
            scores, _ = self._score(tf.tile(tf.gather(sources, rows), [2]), targets)
            first_scores, second_scores = tf.split(scores, 2)
            return tf.where(first_scores >= second_scores, first, second)

        spellings = update_rows(runners_up != "", chosen_by_the_model, words.values)
        return tf.reshape(words.join(spellings), tf.shape(outputs))


def _spellings(
    tokenizer: Tokenizer, language: str | None, outputs: tf.Tensor, sources: tf.Tensor
) -> tuple[Parts, tf.Tensor]:
    """The outputs' words in their likeliest spelling, and the next likeliest of those that are in doubt."""
    words, originals = cut(outputs, _WORD), cut(sources, _WORD)
    as_written = tokenizer.detokenize(tokenizer.tokenize(originals.values))
    copied = look_up(words, Parts(as_written, originals.rows), originals.values)
    was_copied = contains(words.values, UNKNOWN_SIGN) & contains(words.values, r"\pL") & (copied != "")
    values = tf.where(was_copied, copied, words.values)

    rest = tf.where(matches(values, f"{UNKNOWN_SIGN}.+"), tf.strings.regex_replace(values, f"^{UNKNOWN_SIGN}", ""), "")
    letters = _by_longest_start(tf.strings.lower(rest, "utf-8"), capitals_before(tokenizer, language))
    first = tf.strings.regex_replace(letters, "^(.?)(.?)", r"\1")
    second = tf.strings.regex_replace(letters, "^(.?)(.?)", r"\2")
    likeliest = tf.where(first == "", values, first + rest)
    return words._replace(values=likeliest), tf.where(second == "", "", second + rest)


def _by_longest_start(words: tf.Tensor, table: dict[str, str]) -> tf.Tensor:
    """For each word, the value of the longest key that it starts with, or else an empty string."""
    lengths = range(1, LONGEST_MATCH + 1)
    starts = tf.concat([tf.strings.substr(words, 0, length, unit="UTF8_CHAR") for length in lengths], 0)
    keys = Parts(tf.constant(list(table), tf.string), tf.zeros(len(table), tf.int32))
    values = tf.constant(list(table.values()), tf.string)
    found = look_up(Parts(starts, tf.zeros(tf.shape(starts), tf.int32)), keys, values)
    result = tf.zeros_like(words)
    for of_one_length in tf.unstack(tf.reshape(found, [LONGEST_MATCH, -1])):
        result = tf.where(of_one_length == "", result, of_one_length)
    return result


def capitals_before(tokenizer: Tokenizer, language: str | None) -> dict[str, str]:
    """For the letters that may follow, the likeliest capital that has no piece, and the runner-up if that is close.

    A letter is the likelier, the longer the piece that it begins or lies in. The language's names of countries and
    languages count as pieces, and tell which letters it uses.
    """
    pieces = set(tokenizer.pieces(range(tokenizer.vocab_size)))
    names = _names_in(language)
    words = {piece.lstrip("▁").lower() for piece in pieces} | set(re.findall(r"\w+", names))
    lowercase = {letter for letter in set("".join(words)) if letter.islower() and len(letter.upper()) == 1}
    lacking = {letter for letter in lowercase if letter.upper() not in pieces}
    usual = {letter for letter, count in Counter(names).items() if letter in lacking and 1000 * count > len(names)}
    inside: dict[str, set[str]] = defaultdict(set)  # for some letters, the lacking ones that a word has before them
    for word in words:
        for at, letter in enumerate(word):
            if letter in lacking:
                for end in range(at + 2, min(len(word), at + LONGEST_MATCH + 1) + 1):
                    inside[word[at + 1 : end]].add(letter)

    def likelihood(letter: str, after: str) -> float:
        lengths = range(1, len(after) + 1)
        whole = max((n for n in lengths if letter + after[:n] in words), default=0)
        part = max((n for n in lengths if letter in inside.get(after[:n], ())), default=0)
        return whole + 0.3 * part - (0 if letter in usual or not names else 3)

    table = {}
    for after in sorted(inside):
        ranked = sorted(((likelihood(letter, after), letter) for letter in usual | inside[after[0]]), reverse=True)
        (most, best), *others = ranked
        if most > 0:
            runners_up = [letter for value, letter in others[:1] if value >= 0 and most - value < CLEAR_LEAD]
            table[after] = "".join([best, *runners_up]).upper()
    return table


def _names_in(language: str | None) -> str:
    from babel import Locale, UnknownLocaleError  # slow to import

    with suppress(UnknownLocaleError, ValueError):
        locale = Locale.parse((standard(language) or "").replace("-", "_"))
        return " ".join([*locale.territories.values(), *locale.languages.values()]).lower()
    return ""
