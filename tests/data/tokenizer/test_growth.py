import io
import random

import pytest
import sentencepiece
from test_byte_pairs import learnt
from test_tokenizer import round_trip

import keras_transformer as kt
from keras_transformer.data.tokenizer.growth import grown, new_pieces
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary

RUSSIAN = [" ".join(random.Random(seed).choices(["один", "два", "три", "one"], k=9)) for seed in range(500)]


@pytest.fixture(scope="module", params=["unigram", "bpe"])
def published(request, pairs):
    """With no bytes to fall back on, and with a control that holds characters which it cannot spell."""
    texts, model = (text for pair in pairs for text in pair), io.BytesIO()
    options = {"model_type": request.param, "vocab_size": 60, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=model, **options)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = (*SPECIAL_PIECES, *processor.id_to_piece(list(range(3, len(processor)))), "<{x}>")
    return kt.Tokenizer(model.getvalue(), vocabulary=Vocabulary(pieces, tuple(range(len(pieces))), ("<{x}>",)))


def test_new_text_is_spelt_and_old_text_keeps_its_ids(published, pairs):
    new, old = ["Öl {one} <zwei>", *RUSSIAN], [text for pair in pairs for text in pair]
    larger = grown(published, ["\n", *new_pieces(published, new)])
    assert round_trip(larger, [*new, "один\ntwo"]) == [*new, "один\ntwo"]
    assert larger.tokenize(old).to_list() == published.tokenize(old).to_list()
    assert larger.count_pieces("один два") < 6
    assert larger.original_ids(range(larger.vocab_size)) == list(range(larger.vocab_size))
    assert new_pieces(larger, new) == []


def test_rare_characters_are_added_only_if_room_is_given(published):
    texts = ["one"] * 20_000 + ["Ö"] * 10 + ["{"] * 9
    assert new_pieces(published, texts) == new_pieces(published, texts, room=1) == ["Ö"]
    assert new_pieces(published, texts, room=2) == ["Ö", "{"]


def test_what_bytes_can_spell_gets_pieces_only_if_room_is_given(tokenizer):
    assert new_pieces(tokenizer, RUSSIAN) == []
    larger = grown(tokenizer, new_pieces(tokenizer, RUSSIAN, room=17))
    assert larger.vocab_size == tokenizer.vocab_size + 17
    assert round_trip(larger, RUSSIAN) == RUSSIAN
    assert larger.count_pieces("один два") < 6


def test_byte_level_pairs_need_no_new_id_to_write_line_breaks():
    _, before = learnt()
    after = grown(before, ["\n"])
    assert after.ids("a\n b") == before.ids("a\n b")
    assert round_trip(before, ["a\n b"]) + round_trip(after, ["a\n b"]) == ["a  b", "a\n b"]
