"""Raised and lowered text. A model sees no tags, so it would read `10<sup>6</sup>` as 106."""

import re

from keras_transformer.documents.job import has_letters
from keras_transformer.documents.pieces import Kind, Piece, paired, phrases

_SCRIPTS = ("sup", "sub")
_LONGEST = 40  # pieces in a script, or characters in the word before it
_LAST_WORD = re.compile(r"""[^\s(\["'“‘„«\u0e00-\u0eff\u3000-\u9fff]+$""")  # of a script that has spaces
_FORMULA_END = re.compile(r"(?:[A-Z][a-z]?|[\d/]){1,8}(?![^\W_])")  # the O of H₂O


def may_have_scripts(run: list[Piece]) -> bool:
    return any(piece.name in _SCRIPTS or piece.text[-1:].isdigit() for piece in run)


def with_scripts_attached(run: list[Piece]) -> list[Piece]:
    """Each script becomes one piece with what it follows. So do tagged digits that end a word: `$49<b>99</b>`."""
    partners = paired(run)[1]
    result: list[Piece] = []
    index, before = 0, ""  # the last character that a reader sees
    while index < len(run):
        piece, end = run[index], partners.get(index, index) + 1
        is_candidate = 1 < end - index < _LONGEST and (
            piece.name in _SCRIPTS or (before.isascii() and before.isalnum())
        )
        inner = run[index:end] if is_candidate else []
        is_attached = bool(inner and before.strip()) and result[-1].kind in (Kind.TEXT, Kind.ATOM, Kind.CLOSE)
        if not inner or not _is_script(inner, is_attached):
            result.append(piece)
            index, before = index + 1, piece.text[-1:] or ("x" if piece.kind is Kind.ATOM else before)
            continue
        raw, index = "".join(each.raw for each in inner), end
        if is_attached:
            result += _attached(result.pop(), raw, is_lowered=piece.name == "sub")
        else:
            result.append(Piece(Kind.ATOM if before else Kind.MARK, raw))
        rest = run[index].raw if index < len(run) and run[index].kind is Kind.TEXT else ""
        if result[-1].kind is Kind.ATOM and (found := _FORMULA_END.match(rest)):
            result[-1] = Piece(Kind.ATOM, result[-1].raw + found[0])
            result += phrases(rest[found.end() :])
            index += 1
        before = "x"
    return result


def _is_script(element: list[Piece], is_attached: bool) -> bool:
    text = "".join(piece.text for piece in element)
    if element[0].name in _SCRIPTS:
        return is_attached or not has_letters(text)
    return bool(re.fullmatch(r"[.,]?\d+", text))


def _attached(last: Piece, script: str, *, is_lowered: bool) -> list[Piece]:
    if last.kind is not Kind.TEXT:
        return [last._replace(raw=last.raw + script, longhand=last.longhand and last.longhand + script)]
    if last.raw != last.text:  # an entity
        return [Piece(Kind.ATOM, last.raw + script)]
    if re.search(r"[.!?。][\"'”’)]?$", last.text[-2:]):  # a footnote's mark after a sentence
        return [last, Piece(Kind.WALL, script)]
    word = _LAST_WORD.search(last.text[-_LONGEST:])
    base = re.sub(r"^[^\W\d_]{3,}-(?=.)", "", word[0]) if word else last.text[-1]
    head = phrases(last.text.removesuffix(base))
    if word and (is_lowered or not re.search(r"[^\W\d_]{3}", base) or re.search(r"\d", base)):  # CO₂, m² or $49¹
        return [*head, Piece(Kind.ATOM, base + script)]
    # A word is translated, and its mark follows it as a closing tag would.
    return [*head, Piece(Kind.OPEN, "", name="^"), *phrases(base), Piece(Kind.CLOSE, script, name="^")]
