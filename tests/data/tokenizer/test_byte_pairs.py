import json
import random
import sys

import pytest
import tensorflow as tf
from cpp_loader import Server

import keras_transformer as kt
from keras_transformer.data.tokenizer.byte_pairs import byte_pair_model
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary

tokenizers = pytest.importorskip("tokenizers")

ODD = [
    *" \t\n\r\v\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff\0▁Ġ²1.'a😀日",
    "  ",
    "'s",
    "'ll",
    "'S",
    " the",
    "</s>",
]


def odd_texts(count):
    generator = random.Random(0)

    def part():
        return generator.choice(ODD) if generator.random() < 0.8 else chr(generator.randrange(0x800))

    return ["".join(part() for _ in range(generator.randrange(20))) for _ in range(count)]


def ours_for(theirs, **options):
    model = json.loads(theirs.to_str())["model"]
    ids = {piece: index for piece, index in model["vocab"].items() if piece not in SPECIAL_PIECES}
    vocabulary = Vocabulary((*SPECIAL_PIECES, *ids), (0, 0, 0, 0, *ids.values()))
    return kt.Tokenizer(byte_pair_model(model["merges"], **options), vocabulary=vocabulary)


def learnt(**options):
    theirs = tokenizers.ByteLevelBPETokenizer(**options)
    theirs.train_from_iterator(odd_texts(1000), vocab_size=800, show_progress=False)
    return theirs, ours_for(theirs, **options)


def assert_same_ids(theirs, ours, texts):
    expected = [each.ids for each in theirs.encode_batch(texts, add_special_tokens=False)]
    assert list(map(ours.original_ids, ours.tokenize(texts).to_list())) == expected


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_ids_equal_those_of_hugging_face(add_prefix_space):
    assert_same_ids(*learnt(add_prefix_space=add_prefix_space), odd_texts(3000))


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["facebook/bart-large-cnn", "openai/whisper-tiny"])
def test_ids_equal_those_of_a_published_model(name):
    theirs = tokenizers.Tokenizer.from_pretrained(name)
    theirs.encode_special_tokens = True  # a user's "</s>" is text
    assert_same_ids(theirs, ours_for(theirs), odd_texts(5000))


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_offsets_give_each_byte_to_one_piece(add_prefix_space):
    _, ours = learnt(add_prefix_space=add_prefix_space)
    texts = odd_texts(50)
    ids, starts, ends = (each.to_list() for each in ours.tokenize_with_offsets(tf.constant(texts)))
    for text, row, first, last in zip(texts, ids, starts, ends, strict=True):
        assert [*first, len(text.encode())] == [0, *last]
        assert [end - start for start, end in zip(first, last, strict=True)][1:] == list(map(len, ours.pieces(row)))[1:]
    assert list(map(ours.count_pieces, texts)) == list(map(len, ids))


@pytest.mark.skipif(sys.platform != "linux", reason="The server's loader is called through a Linux library.")
def test_text_round_trips_in_the_server_and_no_row_fails_its_batch(tmp_path):
    module = tf.Module()
    _, module.tokenizer = learnt()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(text):
        return {"text": module.tokenizer.detokenize(module.tokenizer.tokenize(text))}

    tf.saved_model.save(module, str(tmp_path), serve)
    server, texts = Server(tmp_path), ["Öl  {x}\t<0x41> ▁😀 </s>".encode(), b"", b"a\xff\0b", b"one\ntwo"]
    assert server.predict(text=texts)["text"] == [texts[0].decode(), "", "a\ufffd\0b", "one two"]
    assert server.predict(text=[b""])["text"] == [""]


def test_merges_that_would_be_applied_differently_are_refused():
    with pytest.raises(kt.InputError, match="'a bc' can never apply"):
        byte_pair_model(["a b", "b c", "a bc"])
