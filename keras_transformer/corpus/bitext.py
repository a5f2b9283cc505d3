"""The pairs of a translation memory or a catalogue, which knows its languages and has entries to skip."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from keras_transformer.corpus.direction import Direction
from keras_transformer.errors import InputError
from keras_transformer.languages import Languages, closest, language_of, standard
from keras_transformer.notes import Notes, told

logger = logging.getLogger(__name__)

Choice: TypeAlias = str | int | None  # what the user gave as --source-column or --target-column
Pair: TypeAlias = tuple[str, str]


class Bitext:
    """Streams its pairs afresh on each pass. The first whole pass logs what `read` noted."""

    def __init__(self, name: str, direction: Direction, read: Callable[[Notes], Iterable[Pair]]) -> None:
        self.name, self.direction, self._read, self._reported = name, direction, read, False

    def __iter__(self) -> Iterator[Pair]:
        notes: Notes = Counter()
        count = 0
        for pair in self._read(notes):
            count += 1
            yield pair
        if not count:
            raise InputError(f"{self.name} has no pairs ({told(notes) or 'it is empty'}). Give a translated file.")
        if notes and not self._reported:
            logger.warning(f"{self.name} gave {count:,} pairs: {told(notes)}.")
        self._reported = True


def two_sided(
    name: str,
    sides: Sequence[str],
    languages: Languages,
    choices: Sequence[Choice],
    read: Callable[[Notes], Iterable[Pair]],
) -> Bitext:
    """For a file with a source and a target of its own. `choices` may swap them, and name a language that it omits."""

    def side_of(choice: Choice) -> int | None:
        label = str(choice).lower()
        named = [side for side in (0, 1) if label in (sides[side], ("source", "target")[side], str(side + 1))]
        nearest = closest(standard(label) or "", list(filter(None, languages)))
        near = [side for side in (0, 1) if languages[side] in nearest]
        return found[0] if len(found := named or near) == 1 else None

    source, target = found = [None if choice is None else side_of(choice) for choice in choices]
    order = [1, 0] if source == 1 or target == 0 else [0, 1]
    known = [languages[side] for side in order]
    for position, choice in enumerate(choices):
        if choice is not None and found[position] != order[position]:
            if found[position] is not None or known[position] or not language_of(str(choice)):
                offered = " and ".join(
                    side + (f" ({code})" if code else "") for side, code in zip(sides, languages, strict=True)
                )
                raise InputError(f"{name} has {offered}. Give one as --source-column and the other as --target-column.")
            known[position] = language_of(str(choice))
    labels = [sides[side] + (f" ({code})" if code else "") for side, code in zip(order, known, strict=True)]
    reason = "as the file says" if all(choice is None for choice in choices) else "as given"
    direction = Direction(labels[0], labels[1], reason, (known[0], known[1]))
    return Bitext(name, direction, lambda notes: ((pair[order[0]], pair[order[1]]) for pair in read(notes)))
