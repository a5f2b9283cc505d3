"""Translating a request's texts. A long one is cut into sentences, so that it can go a batch at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.documents.job import Translated
from keras_transformer.server.models import DEFAULT, Model, parsed_flags
from keras_transformer.server.scheduler import SHORT_BYTES, Scheduler
from keras_transformer.support.errors import InputError
from keras_transformer.translation.handling import sentences


class Translation(NamedTuple):
    source: str
    candidates: list[Translated]  # the best first
    sentences: tuple["Translation", ...] = ()  # if it was cut


async def translate(
    scheduler: Scheduler, model: Model, texts: list[str], *, n_best: bool = False, by_sentence: bool = False
) -> list[Translation]:
    distinct = {text.encode(): text for text in texts}
    long = dict.fromkeys(text for text in distinct if model.split and (by_sentence or len(text) > SHORT_BYTES))
    found = await _whole(scheduler, model, [text for text in distinct if text not in long], n_best)
    found += await _in_sentences(scheduler, model, list(long), n_best) if long else []
    by_source = {each.source: each for each in found}
    return [by_source[text] for text in texts]


async def _whole(scheduler: Scheduler, model: Model, texts: list[bytes], n_best: bool) -> list[Translation]:
    signature = model.signatures["n_best" if n_best and "n_best" in model.signatures else DEFAULT]
    rows = await scheduler.rows(signature, [(text,) for text in texts])
    return [_read(text.decode(), row, model) for text, row in zip(texts, rows, strict=True)]


def _read(source: str, row: dict[str, Any], model: Model) -> Translation:
    if row["status"] not in (b"ok", b"truncated"):
        raise InputError(f"The text {source!r:.60} is too long for {model.name}. Send it in parts.")
    values = row["translation"], row.get("score", 0.0), row.get("flags", b"")
    slots = zip(*(value if isinstance(value, list) else [value] for value in values), strict=False)
    truncated = ("truncated",) if row["status"] == b"truncated" else ()  # an older export says so only here
    candidates = [
        Translated(text.decode(), tuple(dict.fromkeys(parsed_flags(flags) + truncated)))
        for text, score, flags in slots
        if score > NO_SCORE
    ]
    if not candidates:
        raise FloatingPointError("The model gives no finite score.")
    return Translation(source, candidates)


async def _in_sentences(scheduler: Scheduler, model: Model, texts: list[bytes], n_best: bool) -> list[Translation]:
    split = model.split
    assert split is not None
    size = sum(map(len, texts))
    parts, _, is_fragment = await scheduler.call(lambda: split(texts), size)
    found = await _whole(scheduler, model, parts.texts.numpy().tolist(), n_best)
    found = [_as_unsure(each) if cut else each for each, cut in zip(found, is_fragment.numpy(), strict=True)]

    def join() -> list[Translation]:
        """A text's k-th candidate has the k-th of each sentence, or the best of one that has fewer."""
        count = max(len(sentence.candidates) for sentence in found)
        outputs = tf.constant([_padded(sentence.candidates, count) for sentence in found])  # [sentences, count]
        joined = sentences.join(parts, outputs).numpy()  # [texts, count]
        groups: list[list[Translation]] = [[] for _ in texts]
        for row, sentence in zip(parts.rows.numpy(), found, strict=True):
            groups[row].append(sentence)
        return [
            Translation(text.decode(), [Translated(each.decode(), flags_of(group)) for each in whole], tuple(group))
            for text, whole, group in zip(texts, joined, groups, strict=True)
        ]

    return await scheduler.call(join, size)


def _as_unsure(fragment: Translation) -> Translation:
    """The model got it as a whole text, and so could not flag that a limit had cut it from its sentence."""
    candidates = [Translated(text, tuple(dict.fromkeys((*flags, "unsure")))) for text, flags in fragment.candidates]
    return fragment._replace(candidates=candidates)


def _padded(candidates: list[Translated], count: int) -> list[str]:
    texts = [candidate.text for candidate in candidates]
    return texts + [texts[0]] * (count - len(texts))


def flags_of(translations: Iterable[Translation]) -> tuple[str, ...]:
    """Those of their best candidates."""
    return tuple(dict.fromkeys(flag for each in translations for flag in each.candidates[0].flags))
