"""The pairs of a translation memory or a catalogue, which knows its languages and has entries to skip."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from keras_transformer.data.corpus.columns import Choice, Label, matching
from keras_transformer.data.corpus.direction import Direction, Opened, Pair
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import Languages, language_of
from keras_transformer.support.notes import Notes, told

logger = logging.getLogger(__name__)


def reporting(name: str, read: Callable[[Notes], Iterable[Pair]]) -> Callable[[], Iterator[Pair]]:
    """The first whole pass logs what `read` noted. Line breaks go, as in these files they are layout."""
    is_reported = False

    def pairs() -> Iterator[Pair]:
        nonlocal is_reported
        notes, count = Notes(), 0
        for source, target in read(notes):
            count += 1
            yield source.replace("\n", " "), target.replace("\n", " ")
        if not count:
            raise InputError(f"{name} has no pairs ({told(notes) or 'it is empty'}). Give a translated file.")
        if notes and not is_reported:
            logger.warning(f"{name} gave {count:,} pairs: {told(notes)}.")
        is_reported = True

    return pairs


def two_sided(
    name: str, sides: Sequence[str], languages: Languages, choice: Choice, read: Callable[[Notes], Iterable[Pair]]
) -> Opened:
    """For a file with a source and a target of its own. `choice` may swap them, and name a language that it omits."""
    labels = [Label(side, language=code) for side, code in zip(sides, languages, strict=True)]
    found = [matching({"source": "1", "target": "2"}.get(column, column), labels) for column in choice.columns]
    order = [1, 0] if found[0] == [1] or found[1] == [0] else [0, 1]
    for column, indexes, side in zip(choice.columns, found, order, strict=True):
        if column and indexes != [side]:
            if indexes or languages[side] or not language_of(column):
                offered = " and ".join(map(_shown, labels))
                raise InputError(f"{name} has {offered}. Give one as --source-column and the other as --target-column.")
            labels[side] = Label(sides[side], language=language_of(column))
    source, target = (labels[side] for side in order)
    reason = "as given" if any(choice.columns) else "as the file says"
    direction = Direction(_shown(source), _shown(target), reason, (source.language, target.language))
    return direction, reporting(name, lambda notes: ((pair[order[0]], pair[order[1]]) for pair in read(notes)))


def _shown(label: Label) -> str:
    return f"{label.name} ({label.language})" if label.language else label.name
