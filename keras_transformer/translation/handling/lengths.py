"""Whether a translation is too short for its source, in whatever scripts the two are written."""

import tensorflow as tf

# How many Latin letters say as much as one character of each script. Other scripts count as Latin does.
LETTERS_PER_CHARACTER = {r"\p{Han}": 3.6, r"\p{Hangul}": 2.4, r"\p{Hiragana}\p{Katakana}ー": 1.9}
SHORT_IN_LATIN = 0.9  # of the source's words and of its bytes. Seldom is a language shorter than another in both
SHORT = 0.72  # of the source's letters. Words cannot be compared between scripts
LATIN_BYTES = 1.4  # Latin text has fewer bytes than this for each character, accents included


def too_short(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """For each source and its output."""
    fewer_words = _words(outputs) < SHORT_IN_LATIN * _words(sources)
    fewer_bytes = _bytes(outputs) < SHORT_IN_LATIN * _bytes(sources)
    both_latin = _is_latin(sources) & _is_latin(outputs)
    return tf.where(both_latin, fewer_words & fewer_bytes, in_letters(outputs) < SHORT * in_letters(sources))


def in_letters(texts: tf.Tensor) -> tf.Tensor:
    """About how long each text would be in English."""
    letters = _characters(texts)
    for script, worth in LETTERS_PER_CHARACTER.items():
        in_script = tf.strings.regex_replace(texts, f"[^{script}]+", "")
        letters += (worth - 1) * _characters(in_script)
    return letters


def _bytes(texts: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(texts), tf.float32)


def _characters(texts: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(texts, unit="UTF8_CHAR"), tf.float32)


def _words(texts: tf.Tensor) -> tf.Tensor:
    return _characters(tf.strings.regex_replace(texts, r"\s*\S+\s*", "w"))


def _is_latin(texts: tf.Tensor) -> tf.Tensor:
    return _bytes(texts) < LATIN_BYTES * _characters(texts)
