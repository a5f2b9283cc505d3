"""Finding what is not prose: code, links, tags, and the placeholders of any template language.

No list of placeholders is complete. So besides what brackets enclose, any token counts that has a sigil, a brace, a
backslash, an underscore or an inner dot. Each span is taken out of its text, and leaves a mark of its kind.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.support import printf
from keras_transformer.translation.handling.strings import (
    CUT,
    Parts,
    among,
    chosen,
    contains,
    cut,
    following,
    matches,
    previous,
    running_count,
    split,
)
from keras_transformer.translation.handling.words import SPACES, UNSPACED

# Noncharacters, which Unicode sets aside for a program's own use. The model reads a stand-in such as X1 for a WORD, so
# that the sentence stays a sentence. It never sees the others. A BLOCK ends a sentence, as a line break does.
WORD, OPEN, CLOSE, POINT, BLOCK = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
MARK = f"[{WORD}-{BLOCK}]"
STAND_IN = r"\bX\d+"
OWN = rf"{MARK}|{STAND_IN}\w*"  # a text that looks like our marks or stand-ins is protected from them

SIGILS = r"$@#%~^|=§&+"
BRACES = r"\{(?:[^{}\n]|\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*\})*\})*\})*\}"  # four deep
_FENCED = "|".join(  # <% so %>, [# so #] and the like
    rf"[<\[(]{sigil}[^\n{sigil}]*{sigil}[>\])]" for sigil in map(re.escape, "?*!:" + SIGILS)
)
_BRACKETED = (
    rf"{BRACES}|{_FENCED}|\[\[[^\[\]\n]+\]\]|\(\([\w. ]+\)\)|<<[\w. ]+>>|%%\pL(?:[.-]?\w)*"
    rf"|[{SIGILS}]+(?:[a-z]\w*)?(?:\([^()\n]*\)|\[[^\[\]\n]*\])|[$%@#]+<[\w.-]+>(?:[\d.]*[a-z]\b)?"
)
DIRECTIVE = rf"%#@\w+@|%%|(?:{printf.DIRECTIVE})\b|%(?:\d+\$)?@|%\d+\$[sd]"

_URL_PART = r"[^\s\pZ<>\"“”„«»()\[\]\x{3000}-\x{303F}\x{FF00}-\x{FF65}\x{1F000}-\x{1FAFF}]"
_URL = rf"\b(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|(?i:www)\.)(?:{_URL_PART}|\({_URL_PART}*\))*(?:[\pL\pN/=_#}}-]|\(\w*\))"
_ADDRESS = r"[\w\x{C0}-\x{24F}.%+-]{1,64}@[\w\x{C0}-\x{24F}-]+(?:\.[\w\x{C0}-\x{24F}-]+)+"
_CODE = r"``[^\n`](?:`?[^\n`])*``|`[^`\n]+`"
_TAG_START = r"""<(?:\d+|[A-Za-z][\w:.-]*(?:\s(?:[^<>"']|"[^"<]*"|'[^'<]*')*)?)"""
_BBCODE = "(?i:b|i|u|s|url|color|size|font|quote|code|center|spoiler)"
_BBCODE_START = rf"\[{_BBCODE}(?:=[^\[\]\n]*)?\]"
_CLOSING = rf"</[\w:.-]+\s*>|\[/{_BBCODE}\]"
TAG = rf"{_TAG_START}/?>|{_BBCODE_START}|{_CLOSING}|<!--[^<]*?-->"
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_PICTURE = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B00}-\x{2BFF}\x{231A}-\x{23FF}]|[#*\d©®™‼-◾]\x{FE0F}"
_EMOJI = rf"(?:(?:{_PICTURE})[\x{{FE0E}}\x{{FE0F}}\x{{200D}}\x{{20E3}}\x{{E0020}}-\x{{E007F}}]*)+"
_LINK = f"<(?:{_URL}|{_ADDRESS})>|{_URL}|{_ADDRESS}"
_NAMED_DIRECTIVE = r"%\([^()\s]*\)[-+#0\d.]*[a-zA-Z]\b"
_ENCLOSED = f"{_CODE}|{_LINK}|{_NAMED_DIRECTIVE}|{_BRACKETED}|{TAG}|'[{{}}]+'|{DIRECTIVE}|{_ENTITY}|{_EMOJI}"

# A token is what stands between spaces, without the punctuation of the sentence around it.
_APART = rf"""{SPACES}{UNSPACED}()\[\]"“”„«»—–…\x{{3000}}-\x{{303F}}\x{{FF00}}-\x{{FF65}}"""
_CALL = rf"\([^{SPACES}()]*\)|\[[^{SPACES}\[\]]*\]"
_EDGE = rf"[^{_APART}'‘’.,;:!?*¿¡]"
_TOKEN = rf"\.\.\.+|:\w+:|!\w+!|\*?(?:(?:\.\.?/|[.:!])?{_EDGE})(?:(?:[^{_APART}]|{_CALL})*(?:\|\*|{_EDGE}|{_CALL}))?"
_SIGNS = (
    rf"[{{}}\\_]|[{SIGILS}][^\pL\pN]*\pL|\pL[{SIGILS}]|&&|^(?:[.:!/]|--|\.\.?/)\pL|\pL(?:::|\(\))"
    rf"|^\$\d$|^(?:[@%&|^=]|[{SIGILS}]{{2}})\d|^[{SIGILS}]\d+[{SIGILS}]$"  # not #1, ~5 or $49
    r"|[\pL\pN)\]]\.\pL|\pL\d+\.\d|\d\.\d\d?\.\d|^:\w+:$"
)
_PROSE = (  # in spite of a sign
    r"\d*(?:\pL(?:\.\pL)+|\p{Lu}\p{Ll}?\.\p{Lu}\p{Ll}?)\.?(?:[-'’/]\pL+)*"  # U.S.-led, 5p.m, Ph.D
    r"|[A-Z]{0,3}\$\d[\d.,]*[\pL-]*|[\d.,-]+(?:%[-\pL]*|[A-Z]{0,3}\$)"  # US$5bn, 5%-Grenze
    r"|\pL+&\p{Lu}\pL*(?:[-'’]\pL+)*|\pL+\.{2,}\pL+"  # AT&T's, well...no
)
_ESCAPED_BREAK = r"(?:\\[nNrt])+"
_STRESSED = "not|never|cannot|no|must|always|only|all|any|before|after"  # in _underscores_, these are no identifiers
_AMOUNT = r"[ -](?i:[mb]n|k|[mb]illi|trilli|thousand|hundred).*"  # "$1 million" holds no placeholder
MAY_HOLD_SPANS = rf"{_ENCLOSED}|{OWN}|[{{}}\\_/{SIGILS}]|[.:!-][\pL\d]\S|\.\pL|\+\+|\(\)"

_BLOCKS = "p|div|br|hr|li|ul|ol|dl|dt|dd|h[1-6]|table|tr|td|th|blockquote|title|option"
_VOID = r"(?i:<(?:br|hr|img|wbr|input|meta|link)(?:[\s/].*)?>)|<!--.*"


class Spans(NamedTuple):
    """Texts in parts, of which some are spans."""

    values: tf.Tensor  # [parts]
    rows: tf.Tensor  # [parts]: the text that each is from
    marks: tf.Tensor  # [parts]: empty for prose
    targets: tf.Tensor  # [parts]: what a span comes back as

    @property
    def parts(self) -> Parts:
        return Parts(self.values, self.rows)

    @property
    def is_span(self) -> tf.Tensor:
        return self.marks != ""

    def finer(self, cut_prose: Callable[[tf.Tensor], Parts]) -> "Spans":
        """With the prose in smaller parts. Only a text's first part may be empty."""
        finer = cut_prose(tf.where(self.is_span, "", self.values))
        values, rows, marks, targets = (tf.gather(field, finer.rows) for field in self)
        values, targets = (tf.where(marks == "", finer.values, each) for each in (values, targets))
        kept = (values != "") | Parts(values, rows).is_first
        return Spans(*chosen(kept, values, rows, marks, targets))

    def merged(self, starts: tf.Tensor) -> "Spans":
        """Each part that is no start is joined to the one before, whose mark it takes."""
        groups = Parts(self.values, running_count(starts))
        rows, marks = chosen(starts, self.rows, self.marks)
        return Spans(groups.join(self.values), rows, marks, groups.join(self.targets))


def find(texts: tf.Tensor, *, protect: bool = True, with_blocks: bool = False) -> Spans:
    """Without `protect`, only what looks like our own marks. The prose is cut into tokens and what lies between."""
    parts = cut(texts, f"{_ENCLOSED}|{OWN}" if protect else OWN)
    found = Spans(*parts, tf.where(parts.is_odd, _marks(parts, with_blocks), ""), parts.values)
    if not protect:
        return found
    found = _with_inline_markup(found, with_blocks).finer(lambda prose: cut(prose, _TOKEN))
    tokens, after = found.values, following(found.values, "")
    is_amount = matches(tokens, r"\$\d") & matches(after + following(after, ""), _AMOUNT)
    is_code = contains(tokens, _SIGNS) & (~matches(tokens, _PROSE) | matches(tokens, r"\$\d")) & ~is_amount
    return found._replace(marks=tf.where(~found.is_span & is_code, WORD, found.marks))


def listed(texts: tf.Tensor) -> list[list[str]]:
    """Each text's spans, outside a graph."""
    found = find(texts)
    lists: list[list[str]] = [[] for _ in range(len(texts))]
    for row, span in zip(found.rows[found.is_span].numpy(), found.values[found.is_span].numpy(), strict=True):
        lists[row].append(span.decode())
    return lists


def _with_inline_markup(found: Spans, with_blocks: bool) -> Spans:
    """Marks a written-out line break between sentences, and the underscores around a stressed word."""

    def cut_out(prose: tf.Tensor) -> Parts:
        marked = CUT + rb"\2" + CUT + rb"\3"
        prose = tf.strings.regex_replace(
            prose, rf"([\pL.!?:,])({_ESCAPED_BREAK})(\p{{Lu}}\p{{Ll}}|I | |$)", rb"\1" + marked
        )
        stress = rf"(^|[ (])(__?)({_STRESSED})(__?)($|[ .,;:!?)])"
        return split(tf.strings.regex_replace(prose, stress, rb"\1" + marked + CUT + rb"\4" + CUT + rb"\5"))

    found = found.finer(cut_out)
    is_break = matches(found.values, _ESCAPED_BREAK)
    opens, closes = (
        matches(found.values, "__?") & matches(side(found.values, ""), _STRESSED) for side in (following, previous)
    )
    marks = tf.where(opens, OPEN, tf.where(closes, CLOSE, tf.where(is_break, BLOCK if with_blocks else POINT, "")))
    return found._replace(marks=tf.where(found.is_span, found.marks, marks))


def _marks(parts: Parts, with_blocks: bool) -> tf.Tensor:
    spans = tf.where(parts.is_odd, parts.values, "")
    # A tag that never closes, and that no word follows at once, is a word itself: "Press <Enter> to go on."
    names = tf.strings.regex_replace(spans, r"(?s)^[<\[]/?([\w:.-]+).*", r"\1")
    closes = among(parts._replace(values=names), parts._replace(values=tf.where(matches(spans, _CLOSING), names, "")))
    after = following(parts.values, "")
    stands_alone = matches(after, rf"[{SPACES}.,;:!?)+/].*") | (
        (after == "") & following(following(parts.is_first, True), True)
    )
    kinds = [
        (OPEN, matches(spans, f"{_TAG_START}>|{_BBCODE_START}") & (closes | ~stands_alone)),
        (WORD, matches(spans, ".*/>")),
        (CLOSE, matches(spans, _CLOSING)),
        (POINT, matches(spans, f"{_VOID}|{_ENTITY}|{_EMOJI}|{MARK}") & (spans != "&amp;")),
        (BLOCK, matches(spans, rf"(?i:</?(?:{_BLOCKS})(?:[\s/].*)?>)") & with_blocks),
    ]
    marks = tf.fill(tf.shape(spans), WORD)
    for mark, applies in kinds:  # a later one wins
        marks = tf.where(applies, mark, marks)
    return marks
