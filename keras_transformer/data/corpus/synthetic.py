"""A synthetic task with real reordering: "forty-two" is "zweiundvierzig"."""

import random

_EN_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_EN_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_DE_SMALL = (
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn siebzehn "
    "achtzehn neunzehn"
).split()
_DE_TENS = "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig".split()


def number_words(count: int, *, seed: int = 1) -> list[tuple[str, str]]:
    """`count` different numbers below 10,000, in English and in German words. The data is synthetic."""
    return [(_english(n), _german(n) + "s" * (n % 100 == 1)) for n in random.Random(seed).sample(range(10_000), count)]


def _english(number: int) -> str:
    for size, word in ((1000, "thousand"), (100, "hundred")):
        if number >= size:
            return f"{_EN_SMALL[number // size]} {word}" + (f" {_english(number % size)}" if number % size else "")
    tens, ones = divmod(number, 10)
    return _EN_SMALL[number] if number < 20 else _EN_TENS[tens - 2] + (f"-{_EN_SMALL[ones]}" if ones else "")


def _german(number: int) -> str:
    for size, word in ((1000, "tausend"), (100, "hundert")):
        if number >= size:
            return _DE_SMALL[number // size] + word + (_german(number % size) if number % size else "")
    tens, ones = divmod(number, 10)
    return _DE_SMALL[number] if number < 20 else (f"{_DE_SMALL[ones]}und" if ones else "") + _DE_TENS[tens - 2]
