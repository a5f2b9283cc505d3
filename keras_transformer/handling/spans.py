"""Spans that must come through untouched. Each is taken out of its text, and leaves a mark of its kind.

The model reads a stand-in such as X1 where a WORD was, so that the sentence stays a sentence. It never sees the rest.
"""

import tensorflow as tf

from keras_transformer.handling.strings import CUT, Parts, contains, cut, following, matches, previous, split

# Noncharacters, which Unicode sets aside for a program's own use.
WORD, OPEN, CLOSE, POINT, BLOCK = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
MARK = f"[{WORD}-{BLOCK}]"
STAND_IN = r"\bX\d+"

_FORMAT = r"[-+#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLqjzt])?[@diouxXeEfFgGaAcspr]"
_PLACEHOLDER = (
    rf"%#@\w+@|%%|%(?:\d+\$|\([\w.-]+\))?{_FORMAT}|%\d\b|\$[A-Za-z_]\w*\$|\$[A-Z_]{{2,}}\w*"
    r"|\{\{\{?[^{}\n]*\}\}\}?|\{%[^{}\n]*%\}|[$#%]\{[^{}\n]*\}|\{[^{}\s]*(?:, *\w+)*\}|\{ \$?[\w.-]+ \}"
)
_URL_PART = r"[^\s\pZ<>\"“”„«»()\[\]\x{3000}-\x{303F}\x{FF00}-\x{FF65}\x{1F000}-\x{1FAFF}]"
_URL = rf"\b(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|(?i:www)\.)(?:{_URL_PART}|\({_URL_PART}*\))*(?:[\pL\pN/=_#-]|\(\w*\))"
_ADDRESS = r"[\w\x{C0}-\x{24F}.%+-]{1,64}@[\w\x{C0}-\x{24F}-]+(?:\.[\w\x{C0}-\x{24F}-]+)+"
_CODE = r"``[^\n`](?:`?[^\n`])*``|`[^`\n]+`"
_TAG_START = r"""<(?:\d+|[A-Za-z][\w:.-]*(?:\s(?:[^<>"']|"[^"<]*"|'[^'<]*')*)?)"""
_CLOSING = r"</[\w:.-]+\s*>"
_TAG = rf"{_TAG_START}/?>|{_CLOSING}|<!--[^<]*?-->"
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_PICTURE = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B00}-\x{2BFF}\x{231A}-\x{23FF}]|[#*\d©®™‼-◾]\x{FE0F}"
_EMOJI = rf"(?:(?:{_PICTURE})[\x{{FE0E}}\x{{FE0F}}\x{{200D}}\x{{20E3}}\x{{E0020}}-\x{{E007F}}]*)+"
_LINK = f"<(?:{_URL}|{_ADDRESS})>|{_URL}|{_ADDRESS}"
_PER_CENT = r"\d ?%[a-z]{3}"  # "50%off" holds no %o

OWN = rf"{MARK}|{STAND_IN}\w*"  # a text that looks like our marks or stand-ins is protected from them
PROTECTED = f"{_CODE}|{_LINK}|{_TAG}|(?:{_PLACEHOLDER})(?:[/:_-]?(?:{_PLACEHOLDER}))*|{_ENTITY}|{_EMOJI}"

_BLOCKS = "p|div|br|hr|li|ul|ol|dl|dt|dd|h[1-6]|table|tr|td|th|blockquote|title|option"
_VOID = r"(?i:<(?:br|hr|img|wbr|input|meta|link)(?:[\s/].*)?>)|<!--.*"
_UNNUMBERED = rf"%{_FORMAT}|\{{(?:[:!][^{{}}]*)?\}}"


def find(texts: tf.Tensor, *, protect: bool = True) -> tuple[Parts, tf.Tensor]:
    """The texts in parts, and which of those are spans."""
    pattern = f"({_PER_CENT})|({PROTECTED}|{OWN})" if protect else f"()({OWN})"
    parts = split(tf.strings.regex_replace(texts, pattern, rb"\1" + CUT + rb"\2" + CUT))
    return parts, parts.is_odd & (parts.values != "")


def listed(texts: tf.Tensor) -> list[list[str]]:
    """Each text's spans, outside a graph."""
    parts, is_span = find(texts)
    found: list[list[str]] = [[] for _ in range(len(texts))]
    for row, span in zip(parts.rows[is_span].numpy(), parts.values[is_span].numpy(), strict=True):
        found[row].append(span.decode())
    return found


def marks(spans: tf.Tensor, *, with_blocks: bool) -> tf.Tensor:
    """The mark for each span. A BLOCK is a tag that ends a sentence, as a line break does."""
    kinds = [
        (OPEN, f"{_TAG_START}>"),
        (WORD, ".*/>"),
        (CLOSE, _CLOSING),
        (POINT, f"{_VOID}|{_ENTITY}|{_EMOJI}|{MARK}"),
        (WORD, "&amp;"),
        *([(BLOCK, rf"(?i:</?(?:{_BLOCKS})(?:[\s/].*)?>)")] if with_blocks else []),
    ]
    found = tf.fill(tf.shape(spans), WORD)
    for mark, pattern in kinds:  # a later one wins
        found = tf.where(matches(spans, pattern), mark, found)
    return found


def with_stand_ins(marked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each text with X1, X2 and so on for its WORD marks, and those stand-ins with a line break after each."""
    parts = cut(marked, WORD)
    is_word = parts.is_odd
    first = tf.gather(_first_number(parts.sum(is_word)), parts.rows)
    names = "X" + tf.strings.as_string(first + parts.count_before(is_word))
    tags = f"[{OPEN}{CLOSE}]*"
    before = tf.where(matches(previous(parts.values, ""), rf".*[\pL\pN_]{tags}|[{OPEN}{CLOSE}]+"), " ", "")
    after = tf.where(matches(following(parts.values, ""), rf"{tags}[\pL\pN_].*|"), " ", "")
    return (
        parts.join(tf.where(is_word, before + names + after, parts.values)),
        parts.join(tf.where(is_word, names + "\n", "")),
    )


def without_marks(marked: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(tf.strings.regex_replace(marked, POINT, " "), MARK, "")


def without_invented(outputs: tf.Tensor) -> tf.Tensor:
    """A model that saw no span has made up any that it writes, and a stray %s or tag would break its reader."""
    kept = tf.strings.regex_replace(outputs, f"({_PER_CENT})|{PROTECTED}", rb"\1" + BLOCK.encode())
    kept = tf.strings.regex_replace(kept, f"({_PER_CENT}){BLOCK}", r"\1")
    return tf.strings.regex_replace(kept, f" *{BLOCK}[ {BLOCK}]*", " ")


def for_stand_ins(units: tf.Tensor, spans: tf.Tensor) -> tf.Tensor:
    """The units of one output, with each of its WORD `spans` once, where its stand-in first is."""
    parts, count = cut(units, STAND_IN), tf.size(spans)
    is_stand_in, first = parts.is_odd, _first_number(count)
    digits = tf.strings.substr(
        tf.where(is_stand_in, parts.values, "X0"), 1, tf.strings.length(tf.strings.as_string(first))
    )
    is_span = (tf.strings.to_number(digits, tf.int32) - first)[:, None] == tf.range(count)  # [parts, spans]
    is_span &= tf.cumsum(tf.cast(is_span, tf.int32)) == 1
    written = tf.strings.reduce_join(tf.where(is_span, spans, ""), axis=1)
    # Arguments fill unnumbered placeholders from left to right, so those keep their order.
    in_order = contains(tf.strings.regex_replace(spans, "%%", ""), f"^(?:{_UNNUMBERED})")
    slots = tf.where(tf.reduce_any(is_span & in_order, axis=1))
    written = tf.tensor_scatter_nd_update(written, slots, tf.boolean_mask(spans, in_order)[: tf.shape(slots)[0]])
    return parts.join(tf.where(is_stand_in, written, parts.values))


def _first_number(count: tf.Tensor) -> tf.Tensor:
    """A sentence's stand-ins are of one length, so that none begins another."""
    return tf.where(count < 10, 1, tf.where(count < 91, 10, 100))
