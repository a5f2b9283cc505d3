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
    runs,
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

_UNTIDY = f"[{words.INVISIBLE}{words.NO_BREAK}{words.APOSTROPHES}]|''"
_NEEDS_HANDLING = f"{spans.MAY_HOLD_SPANS}|{sentences.POSSIBLE_BREAK}|{_UNTIDY}"


class Split(NamedTuple):
    """Texts as sentences, and what each sentence cannot tell by itself."""

    sentences: Sentences
    apostrophes: tf.Tensor  # [sentences]: how its translation writes one
    is_fragment: tf.Tensor  # [sentences]: whether a limit made it by cutting a sentence

    @classmethod
    def whole(cls, texts: tf.Tensor) -> Self:
        return cls(sentences.whole(texts), tf.fill(tf.shape(texts), "'"), tf.fill(tf.shape(texts), False))


class ModelInput(NamedTuple):
    """Each field has one string or flag for each sentence."""

    text: tf.Tensor  # what the model reads
    text_with_terms: tf.Tensor  # the same with the glossary's translations in place of its terms
    stand_ins: tf.Tensor  # their names, as `with_stand_ins` lists them
    required: tf.Tensor  # the stand-ins and translated terms that an output must hold, with a line break after each
    constraints: tf.Tensor  # the same for a search, with a capital on a term that starts the sentence
    marked: tf.Tensor  # `text` with marks for its markup
    protected: tf.Tensor  # the spans that its stand-ins replace, with CUT after each
    markup: tf.Tensor  # its tags, entities and emoji, likewise
    accelerator: tf.Tensor  # such as "&x"
    copy: tf.Tensor  # what comes back if it `is_copied`
    is_copied: tf.Tensor  # whether it needs no translating, or can have none
    is_unreadable: tf.Tensor  # whether that is because the model can spell none of its words
    in_capitals: tf.Tensor
    too_long: tf.Tensor

    @classmethod
    def plain(cls, texts: tf.Tensor) -> Self:
        """For texts that the model reads as they are."""
        empty, false = tf.zeros_like(texts), tf.fill(tf.shape(texts), False)
        blank = cls._make(empty if spec.dtype == tf.string else false for spec in SPECS)
        return blank._replace(text=texts, text_with_terms=texts)

    def of_rows(self, rows: tf.Tensor) -> Self:
        return tf.nest.map_structure(lambda field: tf.gather(field, rows), self)


SPECS = ModelInput._make(tf.TensorSpec([None], kind) for kind in [tf.string] * 10 + [tf.bool] * 4)


class Preprocessor:
    def __init__(self, tokenizer: Tokenizer, options: DecodingOptions, max_pieces: int) -> None:
        self.tokenizer, self.options = tokenizer, options
        self.longest = min(LONGEST_SENTENCE, max(1, max_pieces * 9 // 10))  # cased anew, a sentence may grow
        # Both `split` and `prepare` use these, which are slow to trace.
        self._find = Traced(partial(spans.find, protect=options.protect, with_blocks=options.split_sentences), TEXTS)
        self._hide = Traced(self._with_all_hidden, spans.SPECS, glossary.SPECS)

    def is_plain(self, texts: tf.Tensor, terms: Terms) -> tf.Tensor:
        """For each text, a quick test of whether the model would read it whole and as it is."""
        short = tf.where(tf.strings.length(texts) < self.longest, texts, "")
        without_last_stop = tf.strings.regex_replace(short, "[。！？]$", "")
        is_plain = contains(short, casing.NO_CAPITAL) & ~contains(without_last_stop, _NEEDS_HANDLING)
        is_plain &= ~casing.in_title_case(short) & unspellable.round_trips(short, self.tokenizer)
        return is_plain & (tf.size(terms.hashes) == 0)

    def split(self, texts: tf.Tensor, terms: Terms) -> Split:
        """Each line is split by itself, so that no other line has a say in its translation."""
        if not self.options.split_sentences:
            return Split.whole(texts)._replace(apostrophes=self._apostrophes(texts))
        lines = sentences.lines(texts)
        parts, is_fragment = self._split_lines(lines.texts, terms)
        starts_line = Parts(parts.texts, parts.rows).is_first
        gaps = tf.where(starts_line, tf.gather(lines.gaps, parts.rows), "") + parts.gaps
        apostrophes = tf.gather(self._apostrophes(lines.texts), parts.rows)
        return Split(Sentences(gaps, parts.texts, tf.gather(lines.rows, parts.rows)), apostrophes, is_fragment)

    def prepare(self, texts: tf.Tensor, terms: Terms) -> ModelInput:
        """For sentences."""
        options, found, accelerator = self.options, self._find(texts), tf.zeros_like(texts)
        if options.protect:
            found, accelerator = accelerators.take_out(found, texts, self.tokenizer)
        found, has_unspellable_word = self._hide(found, terms)
        parts = found.parts

        prose_units = words.tidy(found.values) if options.tidy_characters else found.values
        prose_units = tf.where(found.is_span, "", prose_units)
        prose = parts.join(prose_units)
        has_letters = contains(prose, r"\pL")
        is_unreadable = has_unspellable_word & ~has_letters
        has_content = has_letters if options.copy_letterless else contains(prose, f"[^{words.SPACES}]")
        is_copied = is_unreadable | ~has_content

        in_capitals = casing.in_capitals(prose) & options.match_capitals
        if options.match_capitals:
            in_title_case = casing.in_title_case(self._with_marks(found, prose_units))
            prose_units = self._in_ordinary_case(Parts(prose_units, found.rows), in_capitals, in_title_case)

        marked, names = stand_ins.with_stand_ins(tf.where(is_copied, "", self._with_marks(found, prose_units)))
        text = stand_ins.without_marks(marked)
        text_with_terms, required, constraints = tf.cond(
            tf.reduce_all(terms.hidden),  # also if there are none
            lambda: (text, names, names),
            lambda: self._with_terms(found, prose_units, names, terms),
        )
        return ModelInput(
            text=text,
            text_with_terms=text_with_terms,
            stand_ins=names,
            required=required,
            constraints=constraints,
            marked=marked,
            protected=_spans_with_marks(found, WORD),
            markup=_spans_with_marks(found, OPEN + CLOSE + POINT),
            accelerator=accelerator,
            copy=parts.join(found.targets),
            is_copied=is_copied,
            is_unreadable=is_unreadable,
            in_capitals=in_capitals,
            too_long=(parts.sum(found.is_span) > MOST_MARKS) & ~is_copied,
        )

    def _split_lines(self, lines: tf.Tensor, terms: Terms) -> tuple[Sentences, tf.Tensor]:
        """The sentences, and which are fragments. Spans are marks meanwhile, so no sentence ends inside one."""
        found, _ = self._hide(self._find(lines), terms)
        # The splitter must see stops and spaces, even those that the model will not.
        is_visible = (found.marks == POINT) & matches(found.values, rf"[\pP{words.SPACES}]+")
        marks = tf.where(is_visible, "", found.marks)
        whole = sentences.split(found.parts.join(tf.where(marks == "", found.values, marks)))

        # While the limits cut, a part's row is its sentence. Only gaps hold the marks of blocks.
        is_verbatim = tf.boolean_mask(found.values == found.targets, (marks != "") & (marks != BLOCK))
        parts = whole._replace(rows=tf.range(tf.size(whole.texts)))
        parts = crowding.cut_at_crowded_spans(parts, is_verbatim)
        parts = sentences.cut_at_clauses(parts, self._count_pieces, self.longest)
        part_counts = tf.math.segment_sum(tf.ones_like(parts.rows), parts.rows)
        is_fragment = tf.gather(part_counts > 1, parts.rows)

        gaps_and_texts = tf.reshape(tf.stack([parts.gaps, parts.texts], axis=1), [-1])
        pieces = cut(gaps_and_texts, spans.MARK)
        hidden = tf.boolean_mask(found.values, marks != "")
        restored = pieces.join(with_rows(pieces.values, indexes(pieces.is_odd), hidden))
        return Sentences(restored[0::2], restored[1::2], tf.gather(whole.rows, parts.rows)), is_fragment

    def _apostrophes(self, lines: tf.Tensor) -> tf.Tensor:
        """How each line's translation writes one. In ICU and MessageFormat, a plain one quotes the braces after it."""
        if not self.options.protect:
            return tf.fill(tf.shape(lines), "'")
        is_doubled = contains(lines, r"\pL''\pL") | (contains(lines, "''") & contains(lines, r"\{\w"))
        has_argument = contains(lines, r"\{\d|\{\w+\}|\{\w+,")
        return tf.where(is_doubled, "''", tf.where(has_argument, "’", "'"))

    def _with_all_hidden(self, found: Spans, terms: Terms) -> tuple[Spans, tf.Tensor]:
        """Units of prose, and all that the model does not see. Also which texts have a word that it cannot spell."""
        units = found.with_prose_cut(words.units)
        is_unspellable = tf.zeros_like(units.is_span)
        if self.options.protect:
            units, is_unspellable = unspellable.mark_unspellable(units, self.tokenizer)
        has_unspellable_word = units.parts.sum(is_unspellable & contains(units.values, r"\pL")) > 0
        units, is_unspellable = tf.cond(
            tf.size(terms.hashes) > 0,
            lambda: _with_hidden_terms(units, is_unspellable, terms),
            lambda: (units, is_unspellable),
        )
        if self.options.protect:
            units = runs.merge_runs(units, is_unspellable)
        return units, has_unspellable_word

    def _with_marks(self, found: Spans, prose_units: tf.Tensor) -> tf.Tensor:
        """The sentences, with a mark for each span."""
        texts = found.parts.join(tf.where(found.is_span, found.marks, prose_units))
        return tf.strings.regex_replace(texts, "''", "'") if self.options.protect else texts  # as MessageFormat does

    def _with_terms(
        self, found: Spans, prose_units: tf.Tensor, names: tf.Tensor, terms: Terms
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The fields `text_with_terms`, `required` and `constraints`."""
        parts = found.parts
        term, starts_term = terms.find(parts)
        in_term = (term >= 0) & ~found.is_span
        targets = tf.where(in_term & starts_term, tf.gather(terms.targets, tf.maximum(term, 0)), "")
        cased_targets = _in_case_of_start(targets, parts)
        marked = self._with_marks(found, tf.where(in_term, cased_targets, prose_units))
        text = stand_ins.without_marks(stand_ins.with_stand_ins(marked).marked)
        line_ends = tf.where(targets == "", "", "\n")
        return text, names + parts.join(targets + line_ends), names + parts.join(cased_targets + line_ends)

    def _in_ordinary_case(self, units: Parts, in_capitals: tf.Tensor, in_title_case: tf.Tensor) -> tf.Tensor:
        is_recased = tf.gather(in_capitals | in_title_case, units.rows)

        def recased() -> tf.Tensor:
            chosen = units._replace(values=tf.where(is_recased, units.values, ""))
            ordinary = casing.ordinary_case(chosen, tf.gather(in_capitals, units.rows), self.tokenizer)
            return tf.where(is_recased, ordinary, units.values)

        return tf.cond(tf.reduce_any(is_recased), recased, lambda: units.values)

    def _count_pieces(self, marked: tf.Tensor) -> tf.Tensor:
        ids = self.tokenizer.tokenize(tf.strings.regex_replace(marked, spans.MARK, " X10 "))
        return tf.cast(ids.row_lengths(), tf.int32)


def _spans_with_marks(found: Spans, marks: str) -> tf.Tensor:
    """For each text, those of its spans, with CUT after each."""
    return found.parts.join(tf.where(matches(found.marks, f"[{marks}]"), found.targets + CUT, ""))


def _with_hidden_terms(units: Spans, is_unspellable: tf.Tensor, terms: Terms) -> tuple[Spans, tf.Tensor]:
    """A term becomes a span if it is to be kept, or if the model could not read it or write its translation."""
    term, starts_term = terms.find(units.parts)
    groups = running_count(starts_term | (term < 0))  # the units of a term share one
    holds_span = tf.gather(Parts(units.values, groups).sum(units.is_span) > 0, groups)
    is_hidden = (term >= 0) & (tf.gather(terms.hidden, tf.maximum(term, 0)) | holds_span)

    translations = tf.where(is_hidden, tf.gather(terms.targets, tf.maximum(term, 0)), "")
    once_for_each_term = tf.where(starts_term, _in_case_of_start(translations, units.parts), "")
    targets = tf.where(translations == "", units.targets, once_for_each_term)
    units = units._replace(marks=tf.where(is_hidden, WORD, units.marks), targets=targets)
    starts = starts_term | ~is_hidden
    return units.merged(starts), tf.boolean_mask(is_unspellable & ~is_hidden, starts)


def _in_case_of_start(targets: tf.Tensor, units: Parts) -> tf.Tensor:
    """A term's translation takes the capital with which the term starts its sentence, unless it is like "iPhone"."""
    is_first_word = units.count_before(contains(units.values, r"[\pL\pN]")) == 0
    has_capital = matches(units.values, r"\p{Lu}.*")
    is_lowercase = matches(targets, r"\P{Lu}+(?: .*)?")
    return tf.where(is_first_word & has_capital & is_lowercase, casing.capitalized(targets), targets)
