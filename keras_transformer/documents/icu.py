"""Interface strings, some of which are ICU messages: `You have {n, plural, one {# file} other {# files}}`."""

import re

from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Kind, Piece, words

_CHOICE = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?")
_BRANCH = re.compile(r"\s*[^\s{}]+\s*\{")
_END = re.compile(r"\s*\}")
_TOKEN = re.compile(r"(?P<atom>\{[^{}]*\}|'[{}#](?:[^']|'')*'?)|''|[#']|[^{}#']+")


class _MalformedError(ValueError):
    pass


def translate_message(text: str, job: Job) -> str:
    """Each branch of a plural or a selection is translated alone. Any other string goes to the model whole."""
    if not _CHOICE.search(text):
        return job.translate(text)
    try:
        message, end = _message(text, 0, job, counts=False)
        if end == len(text):
            return message
    except _MalformedError:
        pass
    job.notes["malformed ICU messages left untranslated"] += 1
    return text


def _message(text: str, at: int, job: Job, *, counts: bool) -> tuple[str, int]:
    """The translation of the text up to its closing brace, and where that is. Where it `counts`, # is the number."""
    pieces: list[Piece] = []
    while at < len(text) and text[at] != "}":
        if choice := _CHOICE.match(text, at):
            raw, at = _choice(choice, job, counts=counts or choice[1] != "select")
            pieces.append(Piece(Kind.ATOM, raw))
        elif token := _TOKEN.match(text, at):
            at = token.end()
            if token["atom"] or (counts and token[0] == "#"):
                pieces.append(Piece(Kind.ATOM, token[0]))
            else:
                pieces += [Piece(Kind.TEXT, "''", "'")] if token[0] == "''" else words(token[0])
        else:
            raise _MalformedError

    def escape(new: str) -> str:
        new = re.sub(r"'(?!\w)", "''", new)  # before a brace, one alone would start a quotation
        return re.sub("[{}#][{}#']*" if counts else "[{}][{}']*", lambda run: f"'{run[0]}'", new)

    return written(translated(pieces, job, flowing=False), escape), at


def _choice(opening: re.Match[str], job: Job, *, counts: bool) -> tuple[str, int]:
    text, raw, at = opening.string, opening[0], opening.end()
    while branch := _BRANCH.match(text, at):
        message, at = _message(text, branch.end(), job, counts=counts)
        raw, at = f"{raw}{branch[0]}{message}}}", at + 1
    if not (end := _END.match(text, at)):
        raise _MalformedError
    return raw + end[0], end.end()
