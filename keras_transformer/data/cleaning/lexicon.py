"""Which words translate which, learnt from the pairs themselves by IBM model 1 (Brown et al. 1993), both ways."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from keras_transformer.data.corpus.corpus import Pair

ROUNDS = 4
WINDOW = 250  # pairs that are worked on at once
MAX_LINKS = 10_000_000  # to learn from. This bounds the memory
MAX_WORDS = 128  # of a text, since work grows with the product of the two sides
STEM = 4  # so many letters stand for a word, so that its forms are counted together
UNALIGNED = 0.1  # the share of words that translate nothing
MAX_ODDS = 100.0  # that one word can give
DAMPING = 10  # words of no evidence that are added to each pair, since a short one says little

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ー]"
_RUNS = regex.compile(rf"({_UNSPACED}+)|([\w--{_UNSPACED}]+|[?!])", regex.VERSION1)
_NO_LINK = 2**62  # sorts last, and stands for all that were never seen


def words_of(text: str) -> list[str]:
    """The distinct stems. Where a script has no spaces, each character and each two that adjoin stand for words."""
    words: list[str] = []
    for unspaced, word in _RUNS.findall(text[: 16 * MAX_WORDS].casefold()):
        words += [word[:STEM]] if word else [unspaced[at : at + n] for at in range(len(unspaced)) for n in (1, 2)]
    return list(dict.fromkeys(words))[:MAX_WORDS]


class _Side(NamedTuple):
    """The words of one side of some pairs, end to end."""

    ids: np.ndarray  # [words]
    pair: np.ndarray  # [words]: the pair that each is in
    at: np.ndarray  # [links]: which of the words each link joins

    def mean(self, values: np.ndarray) -> np.ndarray:
        """For each word, of a value of its links."""
        sums, counts = (np.bincount(self.at, weights, len(self.ids)) for weights in (values, None))
        return sums / counts.clip(1)


class Lexicon:
    """A link is a source word and a target word that meet in a pair. Tables have a row for each side."""

    def __init__(self, pairs: Sequence[Pair], words_of: Callable[[str], list[str]] = words_of) -> None:
        self._words_of = words_of
        self._ids: dict[str, int] = {}
        windows: list[list[_Side]] = []
        for window in _windows(pairs):
            if sum(len(sides[0].at) for sides in windows) >= MAX_LINKS:
                break
            windows.append(self._sides(window, self._ids))
        self.pairs_learnt = min(len(pairs), WINDOW * len(windows))  # the first ones
        self._unknown = len(self._ids)
        self._links = np.unique(np.concatenate([*(np.unique(_links(sides)) for sides in windows), [_NO_LINK]]))
        slots = [self._slots(sides) for sides in windows]

        self._seen = np.zeros((2, self._unknown + 1), "float32")
        for sides in windows:
            for side in (0, 1):
                np.add.at(self._seen[side], sides[side].ids, np.float32(1))
        self._rates = (self._seen + 0.5) / self._seen.sum(axis=1, keepdims=True).clip(1)

        # How often each link's word on this side came from its other word, and how often anything did.
        self._counts = np.ones((2, len(self._links)), "float32")
        self._totals = np.ones_like(self._seen)
        for side in (0, 1):
            others = (self._links >> 32 if side else self._links & 0xFFFFFFFF).clip(max=self._unknown)
            for _ in range(ROUNDS):
                chances = self._counts[side] / self._totals[side, others].clip(1e-9)
                self._counts[side] = 0
                for sides, slot in zip(windows, slots, strict=True):
                    np.add.at(self._counts[side], slot, self._shares(side, sides[side], chances[slot]))
                self._totals[side] = np.bincount(others, self._counts[side], self._unknown + 1)

    def evidence(self, pairs: Sequence[Pair]) -> np.ndarray:
        """For each pair, the mean log odds that its words give for a translation, against two unrelated texts.

        It means nothing for a pair that was learnt from, whose rare words vouch for each other.
        """
        return np.concatenate([[], *map(self._evidence, _windows(pairs))])

    def translations(self, most: int) -> dict[str, Counter[str]]:
        """For each source word, the target words that came from it most often, and how often."""
        words, found = list(self._ids), defaultdict[str, Counter[str]](Counter)
        order = np.argsort(-self._counts[1, :-1], kind="stable")
        for link, count in zip(self._links[order].tolist(), self._counts[1, order].tolist(), strict=True):
            if len(own := found[words[link >> 32]]) < most:
                own[words[link & 0xFFFFFFFF]] = count
        return found

    def _evidence(self, pairs: Sequence[Pair]) -> np.ndarray:
        sides = self._sides(pairs, {})
        slot = self._slots(sides)
        same = sides[0].ids[sides[0].at] == sides[1].ids[sides[1].at]  # names and numbers need no learning
        sides = [side._replace(ids=side.ids.clip(max=self._unknown)) for side in sides]
        log_odds, words = np.zeros((2, len(pairs)))
        for side, (this, other) in enumerate([sides, sides[::-1]]):
            # How much likelier a word is for the other being there. The 1s pull that to 1 where the other is rare.
            counts, totals = self._counts[side, slot] + same, self._totals[side, other.ids][other.at] + same
            lift = this.mean((counts / self._rates[side, this.ids][this.at] + 1) / (totals + 1))
            floor = np.where(self._seen[side, this.ids], UNALIGNED, 1)  # a new word is no evidence against
            log_odds += np.bincount(this.pair, np.log((floor + (1 - UNALIGNED) * lift).clip(max=MAX_ODDS)), len(pairs))
            words += np.bincount(this.pair, minlength=len(pairs))
        return log_odds / (words + DAMPING)

    def _shares(self, side: int, words: _Side, chances: np.ndarray) -> np.ndarray:
        """For each link, the probability that its word on this side comes from its other word."""
        whole = words.mean(chances) + UNALIGNED / (1 - UNALIGNED) * self._rates[side, words.ids]
        return (chances / (whole * np.bincount(words.at, minlength=len(whole)))[words.at]).astype("float32")

    def _slots(self, sides: Sequence[_Side]) -> np.ndarray:
        """Where each link is in the tables."""
        links, inverse = np.unique(_links(sides), return_inverse=True)  # sorted, they are found much sooner
        slots = np.searchsorted(self._links, links)
        return np.where(self._links[slots] == links, slots, len(self._links) - 1).astype("int32")[inverse]

    def _sides(self, pairs: Sequence[Pair], new: dict[str, int]) -> list[_Side]:
        """Words that have no id yet get one in `new`."""
        ids, lengths, first_new = [], [], 0 if new is self._ids else len(self._ids)
        for texts in zip(*pairs, strict=True):
            rows = list(map(self._words_of, texts))
            words = (word for row in rows for word in row)
            found = (self._ids[w] if w in self._ids else new.setdefault(w, first_new + len(new)) for w in words)
            ids.append(np.fromiter(found, "int64"))
            lengths.append(np.fromiter(map(len, rows), "int64"))
        pair = [np.repeat(np.arange(len(pairs)), length) for length in lengths]
        # Each source word is linked to the run of target words of its pair.
        runs, starts = lengths[1][pair[0]], (np.cumsum(lengths[1]) - lengths[1])[pair[0]]
        source_at = np.repeat(np.arange(len(runs)), runs)
        target_at = np.arange(runs.sum()) + np.repeat(starts - (np.cumsum(runs) - runs), runs)
        return [_Side(ids[side], pair[side], at.astype("int32")) for side, at in enumerate([source_at, target_at])]


def _links(sides: Sequence[_Side]) -> np.ndarray:
    source, target = (side.ids[side.at] for side in sides)
    return source << 32 | target


def _windows(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    return (pairs[at : at + WINDOW] for at in range(0, len(pairs), WINDOW))
