"""What each format needs to rewrite a document in another language."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import AnyStr, NamedTuple

from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import language_of, same_language

SIGNATURE = "keras-transformer"  # on the comments and notes that we add to a catalogue


class Translated(NamedTuple):
    text: str
    flags: tuple[str, ...] = ()  # the checks that object to it


class Existing(NamedTuple):
    """A catalogue that is at the destination already, and is to be filled in."""

    name: str
    text: str


@dataclass
class Job:
    name: str  # of the source, for messages
    look_up: Callable[[str], Translated]
    language: str | None  # the target, as a standard code
    existing: Existing | None = None
    line: int = 0  # of the source, where the text in hand starts. Each format keeps it up to date
    flags: list[tuple[str, int]] = field(default_factory=list)  # each with its line
    notes: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def translate(self, text: str) -> str:
        """The spaces at its ends stay."""
        if not has_letters(bare := text.strip()):
            return text
        found = self.look_up(bare)
        self.flags += [(flag, self.line) for flag in found.flags]
        return text.replace(bare, found.text, 1)

    def note(self, what: str) -> None:
        """Counts something for the warning at the end, under a phrase that follows a number."""
        self.notes[what].append(self.line)

    def give_up(self, what: str, why: str) -> None:
        self.note(f"{what} left untranslated, because {why}")
        self.flags.append(("untranslated", self.line))

    def flags_since(self, count: int) -> str:
        """The names of all flags but the first `count`, for a comment on one entry."""
        return ", ".join(dict.fromkeys(flag for flag, _ in self.flags[count:]))

    def is_foreign(self, code: str | None) -> bool:
        """Whether a language that the file names is known not to be the target."""
        return bool(self.language and language_of(code or "", surely=True) and not same_language(code, self.language))

    def refuse_if_foreign(self, name: str, code: str | None) -> None:
        if self.is_foreign(code):
            raise InputError(
                f"{name} is for translations into {code}, but the target language is {self.language}. "
                f"Give a template or a catalogue for {self.language}, or use a translator into {code}."
            )


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def spliced(text: AnyStr, edits: dict[tuple[int, int], AnyStr]) -> AnyStr:
    """`text` with each span replaced. All else stays exactly as it was."""
    parts: list[AnyStr] = []
    done = 0
    for (start, end), new in sorted(edits.items()):
        parts.extend((text[done:start], new))
        done = end
    parts.append(text[done:])
    return text[:0].join(parts)
