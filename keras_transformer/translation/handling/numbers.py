"""Whether two texts state the same numbers, signs and currencies, however their languages write them."""

import unicodedata
from functools import cache

import tensorflow as tf

from keras_transformer.translation.handling.spans import STAND_IN
from keras_transformer.translation.handling.strings import contains, cut, matches, split, update_rows

MAY_HOLD_NUMBERS = r"[\p{Nd}\p{Sc}%]"
_UNITS = {  # a symbol, and the words that may take its place
    "[%％٪]": r"pro[czs]ent|per ?cent|pour ?cent|por ?c?i?ento"
    r"|процент|відсот|パーセント|百分|퍼센트|yüzde|persen|प्रतिशत|بالمائة",
    r"\$": r"dol+ar|dól+ar|\bUSD\b|peso|дол+ар|ドル|美元|달러|डॉलर|دولار",
    "€": r"\beur(?:os?)?\b|евро\P{L}|ユーロ|欧元|유로|यूरो|يورو",
    "£": r"pound|pfund|livre|libra|sterlin|\bGBP\b|фунт|ポンド|英镑",
    "[¥￥]": r"\byen|yuan|\bJPY\b|[円元]",
    "₹": r"rupi|rupee|roupie|\b(?:Rs|INR)\b|रुप",
}
_MINUS = r"(?:^|[\s(])[-−–]\p{Sc}?\d"
_MAY_BE_MINUS = r"[-−–—] ?\p{Sc}?\d|(?i:minus|moins|menos)"

_TWELVE_HOUR_CLOCK = r"(?i:\d ?[ap]\.?m\b|o'clock)"
_CLOCK = rf"{_TWELVE_HOUR_CLOCK}|\d(?::| ?h ?)[0-5]\d|\d ?(?:Uhr|[時时点點])"
_HOUR = r"[01]?\d|2[0-4]"

_GROUP_SPACE = r"['’\p{Zs}]"
_NUMBER = rf"\b\d{{1,3}}(?:{_GROUP_SPACE}\d{{3}})+\b(?:[.,]\d+)?|\d+(?:[.,]\d+)*"
_GROUPED_BY_COMMAS = r"[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?"  # 1,250.50, and India's 1,25,000
_GROUPED_BY_DOTS = r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"


def differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """For each source and its output."""
    sources, outputs = _in_ascii_digits(sources), _in_ascii_digits(outputs)
    return _values_differ(sources, outputs) | _signs_differ(sources, outputs) | _units_differ(sources, outputs)


def _values_differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Their order does not count. Two texts have the same values if the hashes of those have the same sum."""
    pairs = tf.tile(sources + " " + outputs, [2])
    has_clock, has_twelve_hours = contains(pairs, _CLOCK), contains(pairs, _TWELVE_HOUR_CLOCK)
    texts = tf.concat([sources, outputs], 0)
    texts = tf.strings.regex_replace(texts, STAND_IN, "X")
    texts = tf.strings.regex_replace(texts, r"(\d)[:h]00\b", r"\1")  # 17:00 is 17
    texts = tf.strings.regex_replace(texts, r"(^|[\s(\p{Sc}])\.(\d)", r"\10.\2")  # .5 is 0.5

    parts = cut(texts, _NUMBER)
    numbers = _without_grouping(tf.where(parts.is_odd, parts.values, ""))
    # A date, a version or a time is several numbers, so that 10.30 may be 10:30.
    is_time = tf.gather(has_clock, parts.rows) & matches(numbers, rf"(?:{_HOUR})\.[0-5]\d")
    is_several = is_time | contains(numbers, r"\..*\.")
    numbers = tf.where(is_several, tf.strings.regex_replace(numbers, r"\.00$|\.", " "), numbers)
    single = split(numbers, b" ")
    rows = tf.gather(parts.rows, single.rows)
    values = _without_outer_zeros(single.values)

    is_hour = tf.gather(has_twelve_hours, rows) & matches(values, _HOUR)
    hours = tf.strings.to_number(tf.where(is_hour, values, "0"), tf.int32)
    values = tf.where(is_hour, tf.strings.as_string(hours % 12), values)  # 5 pm is 17:00
    hashes = tf.where(values == "", tf.constant(0, tf.int64), tf.strings.to_hash_bucket_fast(values, 2**40))
    source_sums, output_sums = tf.split(tf.math.segment_sum(hashes, rows), 2)
    return source_sums != output_sums


def _without_grouping(numbers: tf.Tensor) -> tf.Tensor:
    """With no separators of thousands, and with a dot for every other. 2,500 and 2.500 are both 2500."""
    by_commas, by_dots = matches(numbers, _GROUPED_BY_COMMAS), matches(numbers, _GROUPED_BY_DOTS)
    numbers = tf.where(by_commas, tf.strings.regex_replace(numbers, ",", ""), numbers)
    numbers = tf.where(by_dots, tf.strings.regex_replace(numbers, r"\.", ""), numbers)
    numbers = tf.strings.regex_replace(numbers, _GROUP_SPACE, "")
    return tf.strings.regex_replace(numbers, ",", ".")


def _without_outer_zeros(numbers: tf.Tensor) -> tf.Tensor:
    numbers = tf.strings.regex_replace(numbers, r"^0+(\d)", r"\1")
    return tf.strings.regex_replace(numbers, r"\.0*$|(\.\d*[1-9])0+$", r"\1")


def _signs_differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """A dash before a number may be no minus, so a sign counts only where the other side has nothing like one."""
    lost = contains(sources, _MINUS) & ~contains(outputs, _MAY_BE_MINUS)
    gained = contains(outputs, _MINUS) & ~contains(sources, f"{_MAY_BE_MINUS}|[-–—]")
    return lost | gained


def _units_differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """A symbol must not come or go. A mere word, such as "pound", may, unless another unit takes its place."""
    texts = tf.concat([sources, outputs], 0)
    symbols = tf.stack([contains(texts, symbol) for symbol in _UNITS], axis=1)  # [texts, units]
    words = tf.stack([contains(texts, f"(?i:{names})") for names in _UNITS.values()], axis=1)
    source_symbols, output_symbols = tf.split(symbols, 2)
    in_source, in_output = tf.split(symbols | words, 2)
    lost, gained = in_source & ~in_output, in_output & ~in_source
    symbol_changed = tf.reduce_any((lost & source_symbols) | (gained & output_symbols), axis=1)
    return symbol_changed | (tf.reduce_any(lost, axis=1) & tf.reduce_any(gained, axis=1))


def _in_ascii_digits(texts: tf.Tensor) -> tf.Tensor:
    def converted(rows: tf.Tensor) -> tf.Tensor:
        chosen = tf.gather(texts, rows)
        for value in range(10):
            digits = "".join(chr(zero + value) for zero in _zeros())
            chosen = tf.strings.regex_replace(chosen, f"[{digits}]", str(value))
        return chosen

    return update_rows(contains(texts, r"[^\P{Nd}0-9]"), converted, texts)


@cache
def _zeros() -> list[int]:
    """The code point of each script's zero, which its other digits follow."""
    return [code for code in range(2**16) if unicodedata.decimal(chr(code), None) == 0]
