"""The times of single words within a subtitle, which would cut its sentence to pieces if the model saw them."""

import re
from bisect import bisect_left
from typing import NamedTuple

_TIME = re.compile(r"(<\d[\d:.]*+>|\{\\[kK][fo]?\d+\})")  # WebVTT's, and karaoke's
_WRAPPED = re.compile(r"<c>([^<>]*+)</c>")  # a class with no name, which lets a style sheet find the word
_TAG = re.compile(r"<[^<>]*+>|\{\\[^{}]*+\}")


class WordTimes(NamedTuple):
    places: list[tuple[float, str]]  # how far through the words each time is, from 0 to 1
    are_wrapped: bool

    def put_into(self, body: str) -> str:
        """Each time goes before the word that is as far through `body`, so they keep their order."""
        starts = _word_starts(body)
        parts, done = [], 0
        for share, time in self.places:
            at = starts[min(round(share * len(starts)), len(starts) - 1)] if share < 1 else len(body)
            at -= self.are_wrapped and at > done and body[at - 1] == " "  # the space goes inside, with its word
            parts += [body[done : max(at, done)], time]
            done = max(at, done)
        parts.append(body[done:])
        if self.are_wrapped and "<" not in body:
            parts[2::2] = [re.sub(".+", r"<c>\g<0></c>", words) for words in parts[2::2]]
        return "".join(parts)


def without_word_times(body: str) -> tuple[str, WordTimes]:
    if not _TIME.search(body):
        return body, WordTimes([], are_wrapped=False)
    body, wrapped = _WRAPPED.subn(r"\1", body)
    parts = _TIME.split(body)
    words, places, done = "".join(parts[::2]), [], 0
    starts = _word_starts(words)
    for before, time in zip(parts[::2], parts[1::2], strict=False):
        done += len(before)
        places.append((bisect_left(starts, done) / len(starts), time))
    return words, WordTimes(places, are_wrapped=bool(wrapped))


def _word_starts(body: str) -> list[int]:
    visible = _TAG.sub(lambda tag: "\0" * len(tag[0]), body)  # a tag's own spaces part no words
    return [word.start() for word in re.finditer(r"\S+", visible)] or [0]
