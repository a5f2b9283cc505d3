"""What each format needs to rewrite a document in another language."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import AnyStr

from keras_transformer.errors import InputError
from keras_transformer.languages import language_of, same_language
from keras_transformer.notes import Notes


@dataclass(frozen=True)
class Job:
    name: str  # of the file, for messages
    translate: Callable[[str], str]
    language: str | None  # the target, as a standard code
    notes: Notes = field(default_factory=Notes)

    def is_foreign(self, code: str | None) -> bool:
        """Whether a language that the file names is known not to be the target."""
        return bool(self.language and language_of(code or "", surely=True) and not same_language(code, self.language))

    def refuse_to_mix(self, code: str | None) -> None:
        """For a catalogue that holds translations already."""
        if self.is_foreign(code):
            raise InputError(
                f"{self.name} holds translations into {code}, but the target language is {self.language}. "
                "Give the untranslated template, or a translator into that language."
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
