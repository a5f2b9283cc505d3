"""Whether two texts state the same numbers, signs and currencies, however their languages write them."""

import unicodedata
from functools import cache

import tensorflow as tf

from keras_transformer.translation.handling.spans import STAND_IN
from keras_transformer.translation.handling.strings import contains, cut, matches, update_rows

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
_TWELVE_HOUR_CLOCK = r"(?i:\d ?[ap]\.?m\b|o'clock)"


def differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    count = tf.size(sources)
    both = tf.strings.regex_replace(tf.concat([sources, outputs], 0), STAND_IN, "X")
    both = update_rows(contains(both, r"[^\P{Nd}0-9]"), lambda rows: _in_ascii_digits(tf.gather(both, rows)), both)

    def sides(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return values[:count], values[count:]

    sums = sides(_sums_of_hashes(both, tf.tile(tf.logical_or(*sides(contains(both, _TWELVE_HOUR_CLOCK))), [2])))
    # A dash before a number may be no minus, so a sign counts as lost only where the other side has no dash at all.
    minus, any_minus = sides(contains(both, _MINUS)), sides(contains(both, r"[-−–—] ?\p{Sc}?\d|(?i:minus|moins|menos)"))
    symbols = tf.stack([contains(both, symbol) for symbol in _UNITS], axis=1)  # [2 * count, units]
    named = sides(symbols | tf.stack([contains(both, f"(?i:{words})") for words in _UNITS.values()], axis=1))
    symbols = sides(symbols)
    lost, gained = named[0] & ~named[1], named[1] & ~named[0]
    return (
        (sums[0] != sums[1])
        | (minus[0] & ~any_minus[1])
        | (minus[1] & ~any_minus[0] & ~contains(sources, "[-–—]"))
        | tf.reduce_any((lost & symbols[0]) | (gained & symbols[1]), axis=1)
        | (tf.reduce_any(lost, axis=1) & tf.reduce_any(gained, axis=1))
    )


def _sums_of_hashes(texts: tf.Tensor, has_clock: tf.Tensor) -> tf.Tensor:
    """Equal for texts with the same runs of digits, in any order. 2,500 is 2.500 and 2500, and 5 pm is 17:00."""
    texts = tf.strings.regex_replace(texts, r"(\d)[:.h]00\b", r"\1")
    runs = cut(texts, r"\b\d{1,3}(?:[,.'’\p{Zs}]\d{3})+\b|\d+")
    digits = tf.strings.regex_replace(tf.where(runs.is_odd, runs.values, ""), r"\D|^0+(\d)", r"\1")
    is_hour = tf.gather(has_clock, runs.rows) & matches(digits, r"1?\d|2[0-4]")
    hours = tf.strings.as_string(tf.strings.to_number(tf.where(is_hour, digits, "0"), tf.int32) % 12)
    hashes = tf.strings.to_hash_bucket_fast(tf.where(is_hour, hours, digits), 2**40)
    return tf.math.segment_sum(tf.where(runs.is_odd, hashes, 0), runs.rows)


def _in_ascii_digits(texts: tf.Tensor) -> tf.Tensor:
    for value in range(10):
        texts = tf.strings.regex_replace(texts, f"[{''.join(chr(zero + value) for zero in _zeros())}]", str(value))
    return texts


@cache
def _zeros() -> list[int]:
    return [code for code in range(2**16) if unicodedata.decimal(chr(code), None) == 0]
