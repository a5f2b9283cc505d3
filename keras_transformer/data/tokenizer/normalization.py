"""NFC and whitespace, as a SentencePiece rule table.

SentencePiece's own rules are NFKC, which turns "10²" into "102". With the table inside the model file,
Python, TensorFlow Serving and CTranslate2's callers all normalize alike, and the graph needs no ICU data.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import permutations

LAST_COMPOSED = 0x2FA1D  # no later character has a canonical decomposition
NO_BREAK_SPACES = "\u00a0\u2007\u202f"  # French is spelt with them


@cache
def normalization_rules(no_break_spaces: bool) -> list[tuple[str, str]]:
    """Each text that changes, and what it becomes."""
    rules = {}
    for character in map(chr, range(1, LAST_COMPOSED + 1)):
        if character.isspace() and not (no_break_spaces and character in NO_BREAK_SPACES):
            rules[character] = " "
        elif unicodedata.normalize("NFD", character) != character:
            rules.update({text: unicodedata.normalize("NFC", text) for text in _spellings(character)})
    rules["\ufeff"] = " "  # a byte-order mark, left inside by joining files
    return [(old, new) for old, new in rules.items() if old != new]


def _spellings(character: str) -> Iterator[str]:
    """The character, and its base followed by its marks in any order, with any leading part composed."""
    yield character
    decomposed = unicodedata.normalize("NFD", character)
    for order in permutations(decomposed[1:]):
        text = decomposed[0] + "".join(order)
        if unicodedata.normalize("NFD", text) == decomposed:
            yield from (unicodedata.normalize("NFC", text[:cut]) + text[cut:] for cut in range(1, len(text) + 1))
