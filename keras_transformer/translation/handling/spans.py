"""Finding what is not prose: code, links, tags, and the placeholders of any template language.

No list of placeholders is complete. So besides what brackets enclose, any token counts that has a sigil, a brace, a
backslash, an underscore or an inner dot. Each span is taken out of its text, and leaves a mark of its kind.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.support import printf
from keras_transformer.translation.handling.paths import PATH_WITH_SPACES
from keras_transformer.translation.handling.strings import (
    CUT,
    TEXTS,
    Parts,
    contains,
    cut,
    following,
    is_in,
    matches,
    previous,
    running_count,
    select,
    split,
)
from keras_transformer.translation.handling.words import SPACES, UNSPACED

# Noncharacters, which Unicode sets aside for a program's own use. The model reads a stand-in such as X1 for a WORD, so
# that the sentence stays a sentence. It never sees the others. A BLOCK ends a sentence, as a line break does.
WORD, OPEN, CLOSE, POINT, BLOCK = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
MARK = f"[{WORD}-{BLOCK}]"
STAND_IN = r"\bX\d+"
LOOKALIKE = rf"{MARK}|{STAND_IN}\w*"  # text that looks like our marks or stand-ins is a span itself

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
_COMMENT = "<!--[^<]*?-->"
TAG = rf"{_TAG_START}/?>|{_BBCODE_START}|{_CLOSING}|{_COMMENT}"
# A tag may span lines only if it has an attribute with a value. Otherwise a stray < would swallow the next lines.
_ATTRIBUTE_VALUE = r"""=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+)"""
_NAME = r"[\w:.@-]+"
MULTILINE_TAG = rf"<[A-Za-z][\w:.-]*\s+{_NAME}{_ATTRIBUTE_VALUE}(?:\s+{_NAME}(?:{_ATTRIBUTE_VALUE})?)*\s*/?>|{_COMMENT}"
ESCAPED_TAG = r"&(?:lt|#60|#x3[Cc]);[/!?]?[A-Za-z-](?:[^&<>\n]|&(?:quot|amp|apos|#3[49]|#x2[27]);)*&(?:gt|#62|#x3[Ee]);"
_LETTER_ENTITY = r"&[A-Za-z]{1,2}(?:acute|grave|circ|uml|tilde|cedil|ring|slash|caron|lig);"
_WORD_WITH_ENTITY = rf"(?:\pL*{_LETTER_ENTITY})+\pL*|\b[A-Z]+&amp;[A-Z]\pL*"  # caf&eacute;, AT&amp;T
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_PICTURE = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B00}-\x{2BFF}\x{231A}-\x{23FF}]|[#*\d©®™‼-◾]\x{FE0F}"
_EMOJI = rf"(?:(?:{_PICTURE})[\x{{FE0E}}\x{{FE0F}}\x{{200D}}\x{{20E3}}\x{{E0020}}-\x{{E007F}}]*)+"
_LINK = f"<(?:{_URL}|{_ADDRESS})>|{_URL}|{_ADDRESS}"
_NAMED_DIRECTIVE = r"%\([^()\s]*\)[-+#0\d.]*[a-zA-Z]\b"
_ENCLOSED = "|".join(  # of two that start at the same place, the earlier wins
    [
        *(_CODE, _LINK, PATH_WITH_SPACES, _NAMED_DIRECTIVE, _BRACKETED, TAG, "'[{}]+'", DIRECTIVE),
        *(ESCAPED_TAG, _WORD_WITH_ENTITY, _ENTITY, _EMOJI),
    ]
)

# A token is what stands between spaces, without the punctuation of the sentence around it.
_APART = rf"""{SPACES}{UNSPACED}()\[\]"“”„«»—–…\x{{3000}}-\x{{303F}}\x{{FF00}}-\x{{FF65}}"""
_CALL = rf"\([^{SPACES}()]*\)|\[[^{SPACES}\[\]]*\]"
_EDGE = rf"[^{_APART}'‘’.,;:!?*¿¡]"
_TOKEN = rf"\.\.\.+|:\w+:|!\w+!|\*?(?:(?:\.\.?/|[.:!])?{_EDGE})(?:(?:[^{_APART}]|{_CALL})*(?:\|\*|{_EDGE}|{_CALL}))?"
_SIGNS = (
    rf"[{{}}\\_]|[{SIGILS}][^\pL\pN]*\pL|\pL[{SIGILS}]|&&|^(?:[.:!/]|--|\.\.?/)\pL|\pL(?:::|\(\))"
    rf"|^(?:[@%&|^=]|[{SIGILS}]{{2}})\d|^[{SIGILS}]\d+[{SIGILS}]$"  # not #1, ~5 or $49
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
# Every span holds one of these. They are far quicker to look for.
MAY_HOLD_SPANS = (
    rf"[{{}}<`\[\\_/{SIGILS}]|{LOOKALIKE}|{_PICTURE}|\([()?*!:]|[.:!][\pL\d]\S|[.:!]\pL|--\pL|::|(?i:www)\.|\pL\d+\.\d"
)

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

    def with_prose_cut(self, cut_prose: Callable[[tf.Tensor], Parts]) -> "Spans":
        """With the prose in smaller parts. Only a text's first part may be empty."""
        smaller = cut_prose(tf.where(self.is_span, "", self.values))
        values, rows, marks, targets = (tf.gather(field, smaller.rows) for field in self)
        values = tf.where(marks == "", smaller.values, values)
        targets = tf.where(marks == "", smaller.values, targets)
        kept = (values != "") | Parts(values, rows).is_first
        return Spans(*select(kept, values, rows, marks, targets))

    def merged(self, starts: tf.Tensor) -> "Spans":
        """Each part that is no start is joined to the one before, whose mark it takes."""
        groups = Parts(self.values, running_count(starts))
        rows, marks = select(starts, self.rows, self.marks)
        return Spans(groups.join(self.values), rows, marks, groups.join(self.targets))


SPECS = Spans(TEXTS, tf.TensorSpec([None], tf.int32), TEXTS, TEXTS)


def find(texts: tf.Tensor, *, protect: bool = True, with_blocks: bool = False) -> Spans:
    """Without `protect`, only what looks like our own marks. The prose is cut into tokens and what lies between."""
    parts = cut(texts, f"{_ENCLOSED}|{LOOKALIKE}" if protect else LOOKALIKE)
    marks = tf.where(parts.is_odd, _marks(parts, with_blocks), "")
    found = Spans(parts.values, parts.rows, marks, targets=parts.values)
    if not protect:
        return found
    found = _with_inline_markup(found, with_blocks)
    found = found.with_prose_cut(lambda prose: cut(prose, _TOKEN))
    tokens, after = found.values, following(found.values, "")
    is_argument = matches(tokens, r"\$\d") & ~matches(after + following(after, ""), _AMOUNT)
    is_code = is_argument | (contains(tokens, _SIGNS) & ~matches(tokens, _PROSE))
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
        line_break = rf"([\pL.!?:,])({_ESCAPED_BREAK})(\p{{Lu}}\p{{Ll}}|I | |$)"
        prose = tf.strings.regex_replace(prose, line_break, CUT.join([rb"\1", rb"\2", rb"\3"]))
        stress = rf"(^|[ (])(__?)({_STRESSED})(__?)($|[ .,;:!?)])"
        return split(tf.strings.regex_replace(prose, stress, CUT.join([rb"\1", rb"\2", rb"\3", rb"\4", rb"\5"])))

    found = found.with_prose_cut(cut_out)
    is_underscore = matches(found.values, "__?")
    opens = is_underscore & matches(following(found.values, ""), _STRESSED)
    closes = is_underscore & matches(previous(found.values, ""), _STRESSED)
    marks = tf.where(matches(found.values, _ESCAPED_BREAK), BLOCK if with_blocks else POINT, "")
    marks = tf.where(opens, OPEN, tf.where(closes, CLOSE, marks))
    return found._replace(marks=tf.where(found.is_span, found.marks, marks))


def _marks(parts: Parts, with_blocks: bool) -> tf.Tensor:
    """For each part that is a span, the mark of its kind."""
    spans = tf.where(parts.is_odd, parts.values, "")
    # A tag that never closes, and that no word follows at once, is a word itself: "Press <Enter> to go on."
    names = tf.strings.regex_replace(spans, r"(?s)^[<\[]/?([\w:.-]+).*", r"\1")
    closing_names = tf.where(matches(spans, _CLOSING), names, "")
    is_closed = is_in(Parts(names, parts.rows), Parts(closing_names, parts.rows))
    after = following(parts.values, "")
    ends_text = (after == "") & following(following(parts.is_first, True), True)
    stands_alone = ends_text | matches(after, rf"[{SPACES}.,;:!?)+/].*")
    is_point = matches(spans, f"{_VOID}|{_ENTITY}|{_EMOJI}|{MARK}") & ~matches(spans, f"&amp;|{_LETTER_ENTITY}")
    kinds = [
        (OPEN, matches(spans, f"{_TAG_START}>|{_BBCODE_START}") & (is_closed | ~stands_alone)),
        (WORD, matches(spans, ".*/>")),
        (CLOSE, matches(spans, _CLOSING)),
        (POINT, is_point),
        (BLOCK, matches(spans, rf"(?i:</?(?:{_BLOCKS})(?:[\s/].*)?>)") & with_blocks),
    ]
    marks = tf.fill(tf.shape(spans), WORD)
    for mark, applies in kinds:  # a later one wins
        marks = tf.where(applies, mark, marks)
    return marks
