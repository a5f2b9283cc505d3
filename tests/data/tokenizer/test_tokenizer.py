import json
import random
import re
import sys
import unicodedata

import keras
import pytest
import sentencepiece
import tensorflow as tf
from cpp_loader import Server

import keras_transformer as kt
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary


def round_trip(tokenizer, texts):
    return [text.decode() for text in tokenizer.detokenize(tokenizer.tokenize(texts)).numpy()]


def test_text_round_trips_but_for_nfc_and_breaking_spaces(tokenizer):
    generator = random.Random(0)
    alphabet = [
        *"ab ²½™ﬁ①Ａ😀日本한\t\u00a0\u2028\u212b\u200d",
        "e\u0301",
        "e\u0302\u0323",
        "ê\u0323",
        "\u1112\u1161\u11ab",
        "</s>",
    ]
    texts = ["".join(generator.choices(alphabet, k=generator.randrange(12))) for _ in range(500)]
    assert round_trip(tokenizer, texts) == [
        re.sub(r"[^\S\u00a0]+", " ", unicodedata.normalize("NFC", text)).strip(" ") for text in texts
    ]
    library = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
    assert tokenizer.tokenize(texts).to_list() == library.encode(texts)


def test_detokenizing_stops_at_the_end_token_and_writes_one_line(tokenizer):
    one, two = tokenizer.tokenize(["one", "two"]).to_list()
    pieces = tokenizer.pieces(range(tokenizer.vocab_size))
    separator = [pieces.index(f"<0x{byte:02X}>") for byte in "\u2028".encode()]
    first, second = tokenizer.detokenize([[*one, 3, *two], [*one, *separator, *two]]).numpy()
    assert first == b"one"
    assert second.decode().splitlines() == ["one  two"]
    assert pieces.index("<0x0A>") in tokenizer.unwritable_ids


def test_training_is_repeatable_and_samples_the_whole_corpus():
    corpus = kt.Corpus.from_pairs([("early", "early")] * 2000 + [("zzzz", "zzzz")] * 2000)
    first, second = (kt.Tokenizer.train(corpus, sample_size=100) for _ in range(2))
    assert first.model == second.model
    assert first.tokenize(["early zzzz"]).row_lengths() == 2


def test_a_vocabulary_that_is_too_small_names_the_least_size(pairs):
    with pytest.raises(kt.InputError, match=r"needs at least 2\d\d"):
        kt.Tokenizer.train(kt.Corpus.from_pairs(pairs), vocab_size=100)


def test_a_tokenizer_outlives_a_new_seed(tokenizer):
    before = tokenizer.tokenize(["one"]).to_list()
    keras.utils.set_random_seed(1)
    assert tokenizer.tokenize(["one"]).to_list() == before


def test_pieces_are_learnt_from_documents_too():
    tokenizer = kt.Tokenizer.train(kt.Corpus.from_pairs([("document " * 3000, "short"), ("文書" * 3000, "short")]))
    assert tokenizer.count_pieces("document") == 1
    assert tokenizer.count_pieces("文書文書") < 4


def test_line_breaks_are_kept_if_the_targets_have_them():
    corpus = kt.Corpus.from_pairs([("one two", "\n one \r\n\r\n two\u2028three\n")])
    assert list(corpus) == [("one two", "one two three")]
    assert list(corpus.with_line_breaks()) == [("one two", "one\n\ntwo three")]
    tokenizer, texts = kt.Tokenizer.train(corpus, vocab_size=280), ["one \r\n\ntwo\n", "", "\nö\ntwo one"]
    assert tokenizer.vocab_size == 280
    assert round_trip(tokenizer, texts) == ["one\n\ntwo", "", "\nö\ntwo one"]
    assert tokenizer.ids("one\ntwo") == [*tokenizer.ids("one"), 279, *tokenizer.ids("two")]
    ids, starts, ends = (each.to_list() for each in tokenizer.tokenize_with_offsets(tf.constant(texts)))
    assert list(map(tokenizer.count_pieces, texts)) == list(map(len, ids))
    assert (
        b"".join(texts[2].encode()[start:end] for start, end in zip(starts[2], ends[2], strict=True))
        == texts[2].encode()
    )


@pytest.mark.parametrize("pairs", [[("one\ntwo", "one two")], [("a", "one\ntwo"), *[("a", "one")] * 200]])
def test_line_breaks_in_sources_alone_or_in_a_stray_target_are_spaces(pairs):
    assert round_trip(kt.Tokenizer.train(kt.Corpus.from_pairs(pairs)), ["one\ntwo"]) == ["one two"]


def test_a_foreign_vocabulary_has_its_own_ids_and_shows_what_it_lacks(tokenizer):
    one, two = (tokenizer.pieces(ids) for ids in tokenizer.tokenize(["one", "two"]).to_list())
    pieces = (*SPECIAL_PIECES, "<de>", *one)
    foreign = kt.Tokenizer(tokenizer.model, vocabulary=Vocabulary(pieces, (9, 8, 7, 6, 5, 4), ("<de>",), ("<de>",)))
    assert foreign.tokenize(["one two"]).to_list() == [[5, *[1] * len(two)]]
    assert foreign.detokenize([[4, 5, 1, 3, 5]]).numpy()[0].decode() == "one⁇"
    assert foreign.unspelt(["one two", "one"]).numpy().tolist() == [b"two", b""]
    assert kt.make_batch(["one"], ["one"], foreign)[0][0].numpy().tolist() == [[4, 5, 3]]
    assert foreign.original_ids([5, 0]) == [4, 9]


class Reader(keras.Layer):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer = tokenizer

    def call(self, text):
        return self.tokenizer.tokenize(text).to_tensor()


@pytest.mark.skipif(sys.platform != "linux", reason="The server's loader is called through a Linux library.")
@pytest.mark.parametrize("holder", ["module", "model"])
def test_a_tokenizer_in_a_module_or_a_keras_model_is_saved_with_it(tokenizer, holder, tmp_path):
    pieces = (*SPECIAL_PIECES, *tokenizer.pieces(range(300, tokenizer.vocab_size)))
    foreign = kt.Tokenizer(tokenizer.model, vocabulary=Vocabulary(pieces, tuple(range(len(pieces)))))
    spec, texts = tf.TensorSpec([None], tf.string, "text"), [b"one two", b"three"]
    if holder == "module":
        module = tf.Module()
        module.tokenizers = [tokenizer, foreign]
        module.read = tf.function(lambda text: foreign.tokenize(text).to_tensor(), input_signature=[spec])
        tf.saved_model.save(module, str(tmp_path), module.read)
    else:
        text = keras.Input((), dtype="string")
        model = keras.Model(text, Reader(foreign)(text))
        model.export(str(tmp_path), input_signature=[spec], verbose=False)
    expected = foreign.tokenize(texts).to_tensor().numpy().tolist()
    assert Server(tmp_path).predict(text=texts) == {"output_0": expected}
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.signatures["serving_default"](text=tf.constant(texts))["output_0"].numpy().tolist() == expected


def test_tensorflow_text_still_keeps_its_model_in_model_resource(tokenizer):
    import tensorflow_text

    assert tensorflow_text.SentencepieceTokenizer(tokenizer.model)._model_resource._resource_handle is not None


def test_a_stored_vocabularys_added_tokens_are_single_pieces_in_a_graph_and_beside_line_breaks():
    own = kt.Tokenizer.train([("a b", "a\nb")], vocab_size=300)
    pieces = [*own.pieces(range(own.vocab_size)), "<gap>", "<gap>s"]
    stored = {"pieces": pieces, "original_ids": list(range(len(pieces))), "added": pieces[-2:], "controls": ["<gap>"]}
    tokenizer = kt.Tokenizer(own.model, vocabulary=Vocabulary.from_json(json.dumps(stored).encode()))
    texts, expected = ["a\n<gap> b<gap>s", ""], [["▁a", "\n", "<gap>", "▁b", "<gap>s"], []]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def read(texts):
        return tokenizer.tokenize(texts), *tokenizer.tokenize_with_offsets(texts)

    ids, same_ids, starts, ends = (each.to_list() for each in read(texts))
    assert (list(map(tokenizer.pieces, ids)), same_ids) == (expected, ids)
    assert [texts[0][start:end].strip(" ") for start, end in zip(starts[0], ends[0], strict=True)] == [
        piece.lstrip("▁") for piece in expected[0]
    ]
    assert tokenizer.count_pieces(texts[0]) == len(expected[0])
    assert tokenizer.detokenize(ids)[0] == texts[0]
