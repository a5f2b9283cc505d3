"""From a user's texts to the sentences that the model reads."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding_options import DecodingOptions
from keras_transformer.handling import casing, sentences, spans, words
from keras_transformer.handling.glossary import Terms
from keras_transformer.handling.sentences import Sentences
from keras_transformer.handling.strings import CUT, Parts, contains, cut, matches, running_count, update_rows
from keras_transformer.tokenizer.tokenizer import Tokenizer

LONGEST_SENTENCE = 200  # pieces. Models learn from few that are longer, and leave parts of them out
MOST_MARKS = 256  # in a sentence, as placing each costs the square of its length


class ModelInput(NamedTuple):
    """Each field has one string or flag for each sentence."""

    source: tf.Tensor  # as the user wrote it
    copied: tf.Tensor  # whether it comes back with no translating
    copy: tf.Tensor  # what comes back then
    text: tf.Tensor  # what the model reads
    hinted: tf.Tensor  # the same with the glossary's translations in place of its terms
    wanted: tf.Tensor  # the stand-ins and translated terms that an output must hold, with a line break after each
    marked: tf.Tensor  # `text` with marks for its markup
    stood_for: tf.Tensor  # what its stand-ins stand for, with CUT after each
    markup: tf.Tensor  # its tags, entities and emoji, likewise
    capitals: tf.Tensor
    too_long: tf.Tensor


class Preprocessor:
    def __init__(self, tokenizer: Tokenizer, options: DecodingOptions, max_pieces: int) -> None:
        self.tokenizer, self.options = tokenizer, options
        self.longest = min(LONGEST_SENTENCE, max(1, max_pieces * 9 // 10))  # cased anew, a sentence may grow

    def are_plain(self, texts: tf.Tensor) -> tf.Tensor:
        """A quick test for texts that the model would read whole and as they are."""
        unusual = (
            f"{spans.PROTECTED}|{spans.OWN}|{sentences.POSSIBLE_BREAK}"
            f"|[{words.INVISIBLE}{words.NO_BREAK}{words.APOSTROPHES}]"
        )
        short = tf.where(tf.strings.length(texts) < self.longest, texts, "")
        return contains(short, casing.NO_CAPITAL) & ~contains(tf.strings.regex_replace(short, "[。！？]$", ""), unusual)

    def read(self, texts: tf.Tensor, terms: Terms) -> tuple[Sentences, ModelInput]:
        marked, sources, targets = self._take_spans(texts, terms)
        found = sentences.whole(marked)
        if self.options.split_sentences:
            found = sentences.cut_at_clauses(sentences.split(marked), self._count_pieces, self.longest)

        parts = cut(tf.reshape(tf.stack([found.gaps, found.texts], axis=1), [-1]), spans.MARK)  # gaps, by turns
        places = tf.where(parts.is_odd)
        source, target = (tf.tensor_scatter_nd_update(parts.values, places, each) for each in (sources, targets))

        def listed(marks: str) -> tf.Tensor:
            return parts.join(tf.where(matches(parts.values, f"[{marks}]"), target + CUT, ""))[1::2]

        originals, markup = parts.join(source), listed(spans.OPEN + spans.CLOSE + spans.POINT)
        inputs = self._for_model(found.texts, terms)._replace(
            source=originals[1::2],
            copy=parts.join(target)[1::2],
            stood_for=listed(spans.WORD),
            markup=markup,
            too_long=parts.sum(parts.is_odd)[1::2] > MOST_MARKS,
        )
        return Sentences(originals[0::2], inputs.source, found.rows), inputs

    def _take_spans(self, texts: tf.Tensor, terms: Terms) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The texts with marks, and for each mark what it was and what it is to be."""
        parts, is_span = spans.find(texts, protect=self.options.protect)
        is_term, targets = tf.zeros_like(is_span), parts.values
        parts, is_span, is_term, targets = tf.cond(
            tf.reduce_any(terms.hidden),
            lambda: _with_hidden_terms(parts, is_span, terms),
            lambda: (parts, is_span, is_term, targets),
        )
        sources, places = tf.boolean_mask(parts.values, is_span), tf.where(is_span)
        marks = spans.marks(sources, with_blocks=self.options.split_sentences)
        marked = tf.where(is_term, spans.WORD, tf.tensor_scatter_nd_update(parts.values, places, marks))
        return parts.join(marked), sources, tf.boolean_mask(targets, is_span)

    def _count_pieces(self, marked: tf.Tensor) -> tf.Tensor:
        ids = self.tokenizer.tokenize(tf.strings.regex_replace(marked, spans.MARK, " X10 "))
        return tf.cast(ids.row_lengths(), tf.int32)

    def _for_model(self, marked: tf.Tensor, terms: Terms) -> ModelInput:
        options = self.options
        content = r"\pL" if options.copy_letterless else f"[^{words.SPACES}{spans.MARK[1:-1]}]"
        copied = ~contains(marked, content)
        marked = tf.where(copied, "", words.tidy(marked) if options.tidy_characters else marked)
        capitals = casing.in_capitals(marked) & options.match_capitals
        if options.match_capitals:
            marked = update_rows(
                capitals, lambda rows: casing.ordinary_case(tf.gather(marked, rows), self.tokenizer), marked
            )
        marked, stand_ins = spans.with_stand_ins(marked)
        text = spans.without_marks(marked)
        hinted, translated = tf.cond(
            tf.reduce_all(terms.hidden),
            lambda: (text, tf.fill(tf.shape(text), "")),
            lambda: _with_translated_terms(text, capitals, terms),
        )
        return ModelInput(None, copied, None, text, hinted, stand_ins + translated, marked, None, None, capitals, None)


def _with_hidden_terms(parts: Parts, is_span: tf.Tensor, terms: Terms) -> tuple[Parts, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Finer parts, with each hidden term as a span. Then which are spans, which terms, and what each becomes."""
    units = words.units(tf.where(is_span, "", parts.values))
    is_span = tf.gather(is_span, units.rows)
    values = tf.where(is_span, tf.gather(parts.values, units.rows), units.values)
    rows = tf.gather(parts.rows, units.rows)
    kept = (values != "") | Parts(values, rows).is_first
    units, is_span = Parts(tf.boolean_mask(values, kept), tf.boolean_mask(rows, kept)), tf.boolean_mask(is_span, kept)

    term, starts = terms.find(units)
    in_term = (term >= 0) & tf.gather(terms.hidden, tf.maximum(term, 0))
    starts |= ~in_term
    values = Parts(units.values, running_count(starts)).join(units.values)
    rows, is_span, is_term, term = (tf.boolean_mask(each, starts) for each in (units.rows, is_span, in_term, term))
    targets = tf.where(is_term, tf.gather(terms.targets, tf.maximum(term, 0)), "")
    return Parts(values, rows), is_span | is_term, is_term, tf.where(targets == "", values, targets)


def _with_translated_terms(texts: tf.Tensor, capitals: tf.Tensor, terms: Terms) -> tuple[tf.Tensor, tf.Tensor]:
    units = words.units(texts)
    written = tf.where(tf.gather(capitals, units.rows), casing.upper(units.values), units.values)
    term, starts = terms.find(units._replace(values=written))
    in_term = (term >= 0) & ~tf.gather(terms.hidden, tf.maximum(term, 0))
    targets = tf.where(in_term & starts, tf.gather(terms.targets, tf.maximum(term, 0)), "")
    hinted = units.join(tf.where(in_term, targets, units.values))
    return hinted, units.join(tf.where(in_term & starts, targets + "\n", ""))
