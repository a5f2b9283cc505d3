"""Messages of ICU and of Java's MessageFormat: `You have {n, plural, one {# file} other {# files}}`."""

import re
from dataclasses import dataclass

from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Kind, Piece, phrases

_SELECTION = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(plural|selectordinal|select|choice)\s*+,(?:\s*+offset:\s*+\d+)?")
_BRANCH = re.compile(r"\s*+[^\s{}]++\s*+\{")
_LIMIT = re.compile(r"\|?\s*+[-\d.∞]++\s*+[#<≤]")  # what opens a branch of {0,choice,0#none|1#one|1<many}
_END = re.compile(r"\s*+\}")
_TOKEN = re.compile(r"(?P<atom>\{[^{}]*+\}|'[{}#|](?:[^']|'')*+'?)|''|[#'|]|[^{}#'|]+")


class _MalformedError(ValueError):
    pass


def is_message(text: str) -> bool:
    return bool(_SELECTION.search(text))


def translate(text: str, job: Job, *, is_java: bool) -> str:
    """Each branch of a plural or a selection is translated alone."""
    try:
        message, end = _Message(text, job, doubles=is_java or "''" in text).part(0, special="")
        if end == len(text):
            return message
    except _MalformedError:
        pass
    job.give_up("messages", "their braces do not make a valid ICU message")
    return text


@dataclass
class _Message:
    text: str
    job: Job
    doubles: bool  # Java needs every apostrophe doubled. ICU needs only those that could start a quotation

    def part(self, at: int, special: str) -> tuple[str, int]:
        """The translation of the text up to the end of its branch, and where that is.

        `special` holds the signs that have a meaning there, as braces do: # in a plural, and | in a choice.
        """
        pieces: list[Piece] = []
        while at < len(self.text) and self.text[at] not in ("}|" if "|" in special else "}"):
            if opening := _SELECTION.match(self.text, at):
                raw, at = self._selection(opening, special)
                pieces.append(Piece(Kind.ATOM, raw))
            elif token := _TOKEN.match(self.text, at):
                at = token.end()
                if token["atom"] or token[0] == special == "#":
                    pieces.append(Piece(Kind.ATOM, token[0]))
                else:
                    pieces += [Piece(Kind.TEXT, "''", "'")] if token[0] == "''" else phrases(token[0])
            else:
                raise _MalformedError
        return written(translated(pieces, self.job, flowing=False), lambda new: self._escaped(new, special)), at

    def _selection(self, opening: re.Match[str], special: str) -> tuple[str, int]:
        parts, at, is_choice = [opening[0]], opening.end(), opening[1] == "choice"
        special = "|#<≤" if is_choice else special if opening[1] == "select" else "#"
        while branch := (_LIMIT if is_choice else _BRANCH).match(self.text, at):
            message, at = self.part(branch.end(), special)
            closing = "" if is_choice else "}"
            parts += [branch[0], message, closing]
            at += len(closing)
        if not (end := _END.match(self.text, at)):
            raise _MalformedError
        return "".join(parts) + end[0], end.end()

    def _escaped(self, text: str, special: str) -> str:
        if "|" in special:  # Java unquotes a choice once or twice, by whether it holds a brace
            text = text.replace("'", "’")
        text = re.sub("'" if self.doubles else r"'(?!\w)", "''", text)
        return re.sub(f"[{{}}{special}][{{}}{special}']*", lambda run: f"'{run[0]}'", text)
