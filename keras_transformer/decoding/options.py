"""How a translator decodes."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_fields, check_names, field_names, option

logger = logging.getLogger(__name__)

WINDOW = 1024  # texts that are decoded in one call of the graph
SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": None, "top_p": None}
UNSERVABLE = {"sample": False, "mbr": None, "alignment": False}  # with the value that turns each off
HANDLING = ("split_sentences", "protect", "copy_letterless", "match_capitals", "tidy_characters", "retry")
ALL_HANDLING = dict.fromkeys(HANDLING, True)
NO_HANDLING: dict[str, Any] = {**dict.fromkeys(HANDLING, False), "check": False, "keep": (), "glossary": ()}
SENTENCE_BYTES, PARAGRAPH_BYTES, SERVED_BYTES = 2**14, 2**22, 2**16  # what max_source_bytes is, unless it is chosen
LONGEST_TERM = 200  # characters


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """The keyword options of `Translator` and its methods, and the flags of `translate`."""

    beam_size: int = option(4, "Hypotheses kept at each step. 1 is greedy decoding.", minimum=1, maximum=256)
    length_penalty: float = option(0.6, "alpha in log p / ((5 + length) / 6)^alpha. More favours length.", minimum=0)
    n_best: int | None = option(None, "How many candidates to give for each text.", minimum=1, maximum=256)
    min_length: int = option(1, "The fewest pieces in an output, before its end token.", minimum=0, maximum=16384)
    max_length: int | None = option(
        None,
        "The most pieces in an output, end token included. By default the source's length decides.",
        minimum=1,
        maximum=16384,
    )
    length_ratio: float = option(
        1.0, "With no max_length, an output may have this many pieces for each of its source's.", minimum=0, maximum=64
    )
    extra_length: int = option(50, "And this many more. `train` sets both from its corpus.", minimum=1, maximum=16384)
    no_repeat_ngram: int | None = option(None, "Write no run of this many pieces twice.", minimum=1, maximum=2**20)
    sample: bool = option(False, "Draw outputs at random, in place of a search.")
    temperature: float = option(1.0, "Sampling: divides the logits.", above=0)
    top_k: int | None = option(None, "Sampling: draw from the k likeliest pieces.", minimum=1)
    top_p: float | None = option(None, "Sampling: draw from the likeliest pieces with this total.", above=0, maximum=1)
    seed: int = option(1, "Sampling: the same seed gives the same outputs.", minimum=0, below=2**63)
    mbr: int | None = option(
        None,
        "Make this many candidates, and prefer the one closest to the rest by chrF. 0 is off.",
        minimum=2,
        maximum=256,
    )
    max_source_pieces: int = option(1024, "A sentence with more pieces is too long, or is split.", minimum=1)
    max_source_bytes: int = option(
        SENTENCE_BYTES,
        "A text with more bytes is too long. Splitting sentences raises it to 4 MiB.",
        minimum=1,
        below=2**31,
    )
    truncate: bool = option(False, "Cut a text that is too long, in place of refusing it.")
    batch_size: int = option(32, "The most sentences decoded together. It does not change the outputs.", minimum=1)
    tag: str | None = option(None, "The language or domain that is wanted, of those that the model was trained with.")
    split_sentences: bool = option(False, "Translate a text sentence by sentence, and keep what lies between.")
    protect: bool = option(
        False, "Bring placeholders, code, tags and all that the model cannot spell through untouched."
    )
    copy_letterless: bool = option(False, "Give back a sentence with no letters as it is.")
    match_capitals: bool = option(
        False, "Read capitals and Title Case as ordinary text. Answer capitals with capitals."
    )
    tidy_characters: bool = option(False, "Hide soft hyphens, invisible spaces and curly apostrophes from the model.")
    check: bool = option(True, "Check each output, and flag what looks wrong.")
    retry: bool = option(False, "Search again where an output is flagged as omitted, repeated or untranslated.")
    unsure_below: float = option(
        -1.0, "The mean log-probability under which an output is unsure. `train` sets it.", maximum=0
    )
    keep: tuple[str, ...] = option((), "A word or phrase to leave untranslated. Repeat it for several.")
    glossary: tuple[tuple[str, str], ...] = option((), "A table of terms, and the translations that they must get.")
    alignment: bool = option(False, "Tell for each word of a candidate which word of the source it translates.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "keep", checked_words(self.keep))
        object.__setattr__(self, "glossary", checked_entries(self.glossary))
        check_fields(self)
        if not self.sample and (self.temperature != 1 or self.top_k or self.top_p):
            raise InputError("temperature, top_k and top_p only shape sampling. Add sample=True (--sample).")
        if self.max_length is not None and self.min_length > self.max_length:
            raise InputError(f"min_length={self.min_length} is more than max_length={self.max_length}. Change one.")
        name, most = ("mbr", self.mbr) if self.mbr else ("beam_size", None if self.sample else self.beam_size)
        if self.n_best and most and self.n_best > most:
            raise InputError(f"n_best={self.n_best} is more than {name}={most}. Raise {name}.")

    def with_changes(self, **changes: Any) -> Self:
        """A named option wins over one that conflicts with it: a beam of 1 overrides a saved n_best of 3.

        `text_handling` turns every kind of handling, and the checks, on or off at once.
        """
        check_names(changes, [*field_names(self), "text_handling"], "the decoding options")
        changes = {**handling_options(changes.pop("text_handling", None)), **changes}
        if changes.get("mbr") == 0:
            changes["mbr"] = None
        values = {**vars(self), **(SAMPLING_DEFAULTS if changes.get("sample") is False else {}), **changes}
        unchosen = "max_source_bytes" not in changes and self.max_source_bytes in (SENTENCE_BYTES, PARAGRAPH_BYTES)
        if unchosen and values["split_sentences"] != self.split_sentences:
            values["max_source_bytes"] = PARAGRAPH_BYTES if values["split_sentences"] else SENTENCE_BYTES
        if "max_length" not in changes and changes.keys() & {"length_ratio", "extra_length"}:
            values["max_length"] = None
        shortest, longest = values["min_length"], values["max_length"]
        if isinstance(shortest, Integral) and isinstance(longest, Integral) and 0 < int(longest) < int(shortest):
            if "min_length" not in changes:
                values["min_length"] = longest
            elif "max_length" not in changes:
                values["max_length"] = shortest
        most = values["mbr"] or (None if values["sample"] else values["beam_size"])
        if "n_best" not in changes and self.n_best and isinstance(most, Integral):
            values["n_best"] = max(1, min(self.n_best, int(most)))
        return type(self)(**values)

    def for_export(self, changes: Mapping[str, Any], *, bakes_in: bool) -> Self:
        """What a server cannot do is refused if it is asked for, and left out aloud if it was only saved."""
        unservable = UNSERVABLE if bakes_in else {**UNSERVABLE, "truncate": False}
        for name, value in changes.items():
            if name in unservable and value:
                raise InputError(f"An export cannot bake in {name}. Leave it out.")
            if name not in (*unservable, "tag") and (name, value) != ("text_handling", False) and not bakes_in:
                raise InputError(f"This format cannot bake in {name}. Its callers pass decoding options.")
        saved = [name for name in unservable if getattr(self, name) and name not in changes]
        if saved:
            logger.warning(f"The export goes without the translator's {' and '.join(saved)}, which it cannot bake in.")
        options = self.with_changes(**{**changes, **unservable})
        if options.handles_text and not bakes_in:
            logger.warning("The export holds only the model. Its callers split sentences and keep placeholders.")
        if options.max_source_bytes == PARAGRAPH_BYTES and "max_source_bytes" not in changes:
            return options.with_changes(max_source_bytes=SERVED_BYTES)  # a merged batch shares one deadline
        return options

    @property
    def handles_text(self) -> bool:
        return any(getattr(self, name) for name in (*HANDLING, "keep", "glossary"))

    @property
    def list_length(self) -> int:
        """How many candidates a list of them holds."""
        return self.n_best or self.mbr or (1 if self.sample else self.beam_size)


def handling_options(text_handling: Any) -> dict[str, Any]:
    """The options that `text_handling` stands for."""
    if not isinstance(text_handling, bool | None):
        raise InputError(f"text_handling must be true or false, but is {text_handling!r:.60}.")
    return {} if text_handling is None else {**ALL_HANDLING, "check": True} if text_handling else {**NO_HANDLING}


class _Checked(tuple[Any, ...]):
    """So that a long list is not checked again with each change of options."""


def checked_words(words: Any) -> tuple[str, ...]:
    if isinstance(words, _Checked):
        return words
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise InputError(f"keep must be a list of words or phrases, but is {words!r:.60}.")
    return _Checked(_term(word, "keep") for word in words)


def checked_entries(glossary: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(glossary, _Checked):
        return glossary
    entries = list(glossary.items()) if isinstance(glossary, Mapping) else [] if glossary is None else glossary
    if not isinstance(entries, list | tuple) or not all(isinstance(e, list | tuple) and len(e) == 2 for e in entries):
        raise InputError(f"glossary must map each term to its translation, but is {glossary!r:.60}.")
    return _Checked((_term(source, "glossary"), _term(target, "glossary")) for source, target in entries)


def _term(term: Any, name: str) -> str:
    if not (isinstance(term, str) and term.strip() and len(term) <= LONGEST_TERM):
        raise InputError(
            f"Each term of {name} must be text of 1 to {LONGEST_TERM} characters, but one is {term!r:.60}."
        )
    return " ".join(filter(None, (word for line in term.strip().splitlines() for word in line.split(" "))))
