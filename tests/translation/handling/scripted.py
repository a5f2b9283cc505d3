"""A translator whose model writes what a test tells it to, with a vocabulary like T5's: NFKC, and unknown pieces."""

import io
import re

import sentencepiece
import tensorflow as tf
from helpers import small_model

import keras_transformer as kt
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary
from keras_transformer.decoding import Decoded
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.support.special_ids import END
from keras_transformer.translation.graph import Translations
from keras_transformer.translation.pipeline import Pipeline

WORDS = "simple ways to keep your kitchen tidy show hidden files the is empty cart öffnen öl ärzte österreich Paris"
ALPHABET = " ".join("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789äöüé.,:;!?'\"()[]-/%$€&@#_*+=>|’")


def lossy_tokenizer():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([ALPHABET, *[WORDS] * 50]),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = (*SPECIAL_PIECES, *processor.id_to_piece(list(range(3, processor.vocab_size()))))
    return kt.Tokenizer(model.getvalue(), vocabulary=Vocabulary(pieces, tuple(range(len(pieces)))))


def shout(text):
    """The default translation. It keeps numbers and stand-ins, as a real model does."""
    return re.sub("[a-z]", lambda letter: letter[0].upper(), text)


class Scripted:
    """`script` maps what the model reads to its candidates: texts, or texts with scores. `read` is all that it read."""

    def __init__(self):
        tokenizer = lossy_tokenizer()
        self.translator = kt.Translator(small_model(tokenizer.vocab_size), tokenizer, text_handling=True)
        self.translator.languages = "en", "de"
        self.script, self.read = {}, []

    def __call__(self, texts, script=None, **options):
        """The best hypothesis for each text."""
        self.script, self.read, search = script or {}, [], Pipeline.search
        Pipeline.search = lambda _, texts, request, wanted=None: self._search(texts, request.hypotheses)
        try:
            return [best for best, *_ in self.translator.candidates(texts, n_best=1, **options)]
        finally:
            Pipeline.search = search

    def _search(self, texts, count):
        tokenizer, texts = self.translator.tokenizer, [" ".join(text.decode().split()) for text in texts.numpy()]
        self.read += filter(None, texts)
        rows = [[*self.script.get(text, [shout(text)]), *[("", NO_SCORE)] * count][:count] for text in texts]
        outputs, scores = zip(
            *((each, -0.1) if isinstance(each, str) else each for row in rows for each in row), strict=True
        )
        ids = tf.concat([tokenizer.tokenize(outputs), tf.fill([len(outputs), 1], END)], axis=1)
        shape, padded = [len(texts), count], ids.to_tensor()
        padded = tf.reshape(padded, [*shape, -1])
        lengths, scores = tf.reshape(tf.cast(ids.row_lengths(), tf.int32), shape), tf.reshape(scores, shape)
        decoded = Decoded(padded, tf.zeros(padded.shape), scores, lengths, scores > NO_SCORE)
        return Translations(tf.reshape(tokenizer.detokenize(ids), shape), decoded, tf.fill(shape[:1], "ok"))
