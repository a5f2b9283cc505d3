"""Restoring a letter for which an imported model can only write its unknown token, as T5 must for Ö."""

import re
from collections import Counter, defaultdict
from contextlib import suppress

import tensorflow as tf

from keras_transformer.handling.strings import Parts, contains, cut, look_up, matches
from keras_transformer.tokenizer.tokenizer import Tokenizer
from keras_transformer.tokenizer.vocabulary import UNKNOWN_SIGN

LONGEST_MATCH = 10  # letters after the unknown one
_WORD = rf"[\pL\pM\pN{UNKNOWN_SIGN}]+"


def restore(tokenizer: Tokenizer, language: str | None, outputs: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """In `outputs` `[sentences, n]`, a copied word is spelt as in its source. Others get the likeliest capital."""
    words, originals = cut(tf.reshape(outputs, [-1]), _WORD), cut(tf.repeat(sources, tf.shape(outputs)[1]), _WORD)
    as_written = tokenizer.detokenize(tokenizer.tokenize(originals.values))
    copied = look_up(words, Parts(as_written, originals.rows), originals.values)
    values = tf.where(
        contains(words.values, UNKNOWN_SIGN) & contains(words.values, r"\pL") & (copied != ""), copied, words.values
    )

    table = capitals_before(tokenizer, language)
    rest = tf.strings.regex_replace(values, f"^{UNKNOWN_SIGN}", "")
    letters, lower = tf.fill(tf.shape(values), ""), tf.strings.lower(rest, "utf-8")
    keys = Parts(tf.constant(list(table), tf.string), tf.zeros(len(table), tf.int32))
    beginnings = tf.stack([tf.strings.substr(lower, 0, n, unit="UTF8_CHAR") for n in range(1, LONGEST_MATCH + 1)])
    flat = tf.reshape(beginnings, [-1])
    found = look_up(Parts(flat, tf.zeros(tf.shape(flat), tf.int32)), keys, tf.constant(list(table.values()), tf.string))
    for each in tf.unstack(tf.reshape(found, [LONGEST_MATCH, -1])):  # the longest wins
        letters = tf.where(each == "", letters, each)
    restored = tf.where(matches(values, f"{UNKNOWN_SIGN}.+") & (letters != ""), letters + rest, values)
    return tf.reshape(words.join(restored), tf.shape(outputs))


def capitals_before(tokenizer: Tokenizer, language: str | None) -> dict[str, str]:
    """For the letters that may follow, the likeliest of the capitals that have no piece.

    That is the one which, in lower case, begins the longest piece or lies in it. The names of countries and languages
    count as pieces, and tell which letters the language uses. In a tie, the match of a rarer letter says more.
    """
    pieces, names = set(tokenizer.pieces(range(tokenizer.vocab_size))), _names_in(language)
    words = {piece.lstrip("▁").lower() for piece in pieces} | set(re.findall(r"\w+", names))
    counts, in_names = Counter("".join(words)), Counter(names)
    lacking = {each for each in counts if each.islower() and len(each.upper()) == 1 and each.upper() not in pieces}
    usual = {letter for letter in lacking if 1000 * in_names[letter] > len(names)}
    inside: dict[str, set[str]] = defaultdict(set)
    for word in words:
        for at in (at for at, letter in enumerate(word) if letter in lacking):
            for end in range(at + 2, min(len(word), at + LONGEST_MATCH + 1) + 1):
                inside[word[at + 1 : end]].add(word[at])

    def merit(letter: str, after: str) -> float:
        lengths = range(1, len(after) + 1)
        whole = max((n for n in lengths if letter + after[:n] in words), default=0)
        part = max((n for n in lengths if letter in inside.get(after[:n], ())), default=0)
        return whole + 0.3 * part - (0 if letter in usual else 2.5) if part else 0

    table = {}
    for after in sorted(inside):
        rivals = {letter for n in range(len(after)) for letter in inside.get(after[: n + 1], ())}
        best = max(sorted(rivals), key=lambda letter: (merit(letter, after), -counts[letter]))
        if merit(best, after) > 0:
            table[after] = best.upper()
    return table


def _names_in(language: str | None) -> str:
    from babel import Locale, UnknownLocaleError  # slow to import

    with suppress(UnknownLocaleError, ValueError):
        locale = Locale.parse((language or "").replace("-", "_"))
        return " ".join([*locale.territories.values(), *locale.languages.values()]).lower()
    return ""
