"""From a user's texts to sentences, and from those to what the model reads."""

from functools import partial
from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.support.tensors import with_rows
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.handling import (
    accelerators,
    casing,
    crowding,
    glossary,
    sentences,
    spans,
    stand_ins,
    unspellable,
    words,
)
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.spans import BLOCK, CLOSE, OPEN, POINT, WORD, Spans
from keras_transformer.translation.handling.strings import (
    CUT,
    TEXTS,
    Parts,
    contains,
    cut,
    indexes,
    matches,
    running_count,
)

LONGEST_SENTENCE = 200  # pieces. Models learn from few that are longer, and leave parts of them out
MOST_MARKS = 256  # in a sentence, as placing each costs the square of its length


class ModelInput(NamedTuple):
    """Each field has one string or flag for each sentence."""

    text: tf.Tensor  # what the model reads
    hinted: tf.Tensor  # the same with the glossary's translations in place of its terms
    wanted: tf.Tensor  # the stand-ins and translated terms that an output must hold, with a line break after each
    forced: tf.Tensor  # the same, with a capital on a term that starts the sentence
    marked: tf.Tensor  # `text` with marks for its markup
    stood_for: tf.Tensor  # what its stand-ins stand for, with CUT after each
    markup: tf.Tensor  # its tags, entities and emoji, likewise
    accelerator: tf.Tensor  # such as "&x"
    copy: tf.Tensor  # what comes back if it is `copied`
    copied: tf.Tensor  # whether it needs no translating, or can have none
    unreadable: tf.Tensor  # whether that is because the model can spell none of its words
    capitals: tf.Tensor
    too_long: tf.Tensor

    @classmethod
    def plain(cls, texts: tf.Tensor) -> Self:
        none, false = tf.zeros_like(texts), tf.zeros(tf.shape(texts), tf.bool)
        return cls._make([texts, *[none] * 8, *[false] * 4])


SPECS = ModelInput._make(tf.TensorSpec([None], kind) for kind in [tf.string] * 9 + [tf.bool] * 4)


class Preprocessor:
    def __init__(self, tokenizer: Tokenizer, options: DecodingOptions, max_pieces: int) -> None:
        self.tokenizer, self.options = tokenizer, options
        self.longest = min(LONGEST_SENTENCE, max(1, max_pieces * 9 // 10))  # cased anew, a sentence may grow
        # Both stages use these, which are slow to trace.
        find = partial(spans.find, protect=options.protect, with_blocks=options.split_sentences)
        self._find = Traced(find, TEXTS)
        self._hide = Traced(
            self._with_spans, Spans(TEXTS, tf.TensorSpec([None], tf.int32), TEXTS, TEXTS), glossary.SPECS
        )

    def are_plain(self, texts: tf.Tensor, terms: Terms) -> tf.Tensor:
        """A quick test of whether the model would read all these texts whole and as they are."""
        untidy = f"[{words.INVISIBLE}{words.NO_BREAK}{words.APOSTROPHES}]|''"
        unusual = f"{spans.MAY_HOLD_SPANS}|{sentences.POSSIBLE_BREAK}|{untidy}"
        short = tf.where(tf.strings.length(texts) < self.longest, texts, "")
        plain = contains(short, casing.NO_CAPITAL) & ~contains(
            tf.strings.regex_replace(short, "[。！？]$", ""), unusual
        )
        plain &= ~casing.in_title_case(short) & unspellable.survive(short, self.tokenizer)
        return tf.reduce_all(plain) & (tf.size(terms.hashes) == 0)

    def split(self, texts: tf.Tensor, terms: Terms) -> Sentences:
        """No sentence ends inside a span."""
        found = self._hide(self._find(texts), terms)[0]
        # The splitter must see stops and spaces, even those that the model will not.
        is_visible = (found.marks == POINT) & matches(found.values, rf"[\pP{words.SPACES}]+")
        marks = tf.where(crowding.too_dense(found, texts), BLOCK, tf.where(is_visible, "", found.marks))
        marked = found.parts.join(tf.where(marks == "", found.values, marks))
        parts = sentences.cut_at_clauses(sentences.split(marked), self._count_pieces, self.longest)

        pieces = cut(tf.reshape(tf.stack([parts.gaps, parts.texts], axis=1), [-1]), spans.MARK)  # gaps, by turns
        originals = pieces.join(
            with_rows(pieces.values, indexes(pieces.is_odd), tf.boolean_mask(found.values, marks != ""))
        )
        return Sentences(originals[0::2], originals[1::2], parts.rows)

    def prepare(self, texts: tf.Tensor, terms: Terms) -> ModelInput:
        """For sentences."""
        options, keys = self.options, tf.zeros_like(texts)
        found = self._find(texts)
        if options.protect:
            found, keys = accelerators.take_out(found, texts, self.tokenizer)
        found, lost_words = self._hide(found, terms)
        parts = found.parts

        def joined(values: tf.Tensor) -> tf.Tensor:
            text = parts.join(tf.where(found.is_span, found.marks, values))
            return tf.strings.regex_replace(text, "''", "'") if options.protect else text  # MessageFormat's apostrophe

        def listed(marks: str) -> tf.Tensor:
            return parts.join(tf.where(matches(found.marks, f"[{marks}]"), found.targets + CUT, ""))

        values = tf.where(found.is_span, "", words.tidy(found.values) if options.tidy_characters else found.values)
        prose = parts.join(values)
        has_letters = contains(prose, r"\pL")
        unreadable = lost_words & ~has_letters
        copied = unreadable | ~(has_letters if options.copy_letterless else contains(prose, f"[^{words.SPACES}]"))
        capitals = casing.in_capitals(prose) & options.match_capitals
        if options.match_capitals:
            values = self._in_ordinary_case(Parts(values, found.rows), capitals, casing.in_title_case(joined(values)))

        marked, names = stand_ins.with_stand_ins(tf.where(copied, "", joined(values)))
        text = stand_ins.without_marks(marked)

        def with_terms() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            term, starts = terms.find(parts)
            shown = (term >= 0) & ~found.is_span
            targets = tf.where(shown & starts, tf.gather(terms.targets, tf.maximum(term, 0)), "")
            cased = _in_case_of_start(targets, parts)
            hinted = stand_ins.without_marks(stand_ins.with_stand_ins(joined(tf.where(shown, cased, values)))[0])
            lines = (names + parts.join(tf.where(each == "", "", each + "\n")) for each in (targets, cased))
            return hinted, *lines

        hinted, wanted, forced = tf.cond(tf.reduce_all(terms.hidden), lambda: (text, names, names), with_terms)
        return ModelInput(
            text,
            hinted,
            wanted,
            forced,
            marked,
            listed(WORD),
            listed(OPEN + CLOSE + POINT),
            keys,
            parts.join(found.targets),
            copied,
            unreadable,
            capitals,
            too_long=(parts.sum(found.is_span) > MOST_MARKS) & ~copied,
        )

    def _with_spans(self, found: Spans, terms: Terms) -> tuple[Spans, tf.Tensor]:
        """Units of prose, and all that the model does not see. Also which texts have a word that it cannot spell."""
        units = found.finer(words.units)
        lost = tf.zeros_like(units.is_span)
        if self.options.protect:
            units, lost = unspellable.with_lost_units(units, self.tokenizer)
        lost_words = units.parts.sum(lost & contains(units.values, r"\pL")) > 0
        units, lost = tf.cond(
            tf.size(terms.hashes) > 0, lambda: _with_hidden_terms(units, lost, terms), lambda: (units, lost)
        )
        return stand_ins.in_runs(units, lost) if self.options.protect else units, lost_words

    def _in_ordinary_case(self, units: Parts, capitals: tf.Tensor, titles: tf.Tensor) -> tf.Tensor:
        chosen = tf.gather(capitals | titles, units.rows)

        def recased() -> tf.Tensor:
            blanked = units._replace(values=tf.where(chosen, units.values, ""))
            ordinary = casing.ordinary_case(blanked, tf.gather(capitals, units.rows), self.tokenizer)
            return tf.where(chosen, ordinary, units.values)

        return tf.cond(tf.reduce_any(chosen), recased, lambda: units.values)

    def _count_pieces(self, marked: tf.Tensor) -> tf.Tensor:
        ids = self.tokenizer.tokenize(tf.strings.regex_replace(marked, spans.MARK, " X10 "))
        return tf.cast(ids.row_lengths(), tf.int32)


def _with_hidden_terms(units: Spans, lost: tf.Tensor, terms: Terms) -> tuple[Spans, tf.Tensor]:
    """A term becomes a span if it is to be kept, or if the model could not read it or write its translation."""
    term, starts = terms.find(units.parts)
    groups = running_count(starts | (term < 0))
    holds_span = tf.gather(Parts(units.values, groups).sum(units.is_span) > 0, groups)
    hidden = (term >= 0) & (tf.gather(terms.hidden, tf.maximum(term, 0)) | holds_span)
    targets = tf.where(hidden, tf.gather(terms.targets, tf.maximum(term, 0)), "")
    targets = tf.where(targets == "", units.targets, tf.where(starts, _in_case_of_start(targets, units.parts), ""))
    units, starts = units._replace(marks=tf.where(hidden, WORD, units.marks), targets=targets), starts | ~hidden
    return units.merged(starts), tf.boolean_mask(lost & ~hidden, starts)


def _in_case_of_start(targets: tf.Tensor, units: Parts) -> tf.Tensor:
    """A term's translation takes the capital with which the term starts its sentence, unless it is like "iPhone"."""
    is_start = (units.count_before(contains(units.values, r"[\pL\pN]")) == 0) & matches(units.values, r"\p{Lu}.*")
    return tf.where(is_start & matches(targets, r"\P{Lu}+(?: .*)?"), casing.capitalized(targets), targets)
