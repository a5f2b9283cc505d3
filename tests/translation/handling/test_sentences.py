import pytest
import tensorflow as tf

from keras_transformer.translation.handling import sentences


@pytest.mark.parametrize(
    "text",
    [
        "Mr. Smith met J. K. Rowling in the U.S. |The fee was 3.5 dollars! |“Yes.” |No.",
        "Am 3. Oktober kam er. |Er war 25. |Dann ging er.",
        "你好。|“再见！”|他走了",
        "वह घर गया। |वह सो गया।",
        "A headline\n\n|A text.",
        "Back it up. |uv deletes it, e.g. at 5 p.m. or so. |iPhone users wait. |© 2024 Acme Inc. and others",
        "“Why?” he asked at Yahoo! today, incl. the rest... and left.",
        "Name\t|Price   |Amount",
        "Man hurt in road crash |The driver fled. |He told The Times so.",
        "She gave it all to The Guardian today. |It is read.",
    ],
)
def test_a_text_is_split_between_its_sentences_and_loses_nothing(text):
    found = sentences.split(tf.constant([text.replace("|", "")]))
    assert [each.decode() for each in found.texts.numpy()] == [each.strip() for each in text.split("|")]
    assert b"".join((found.gaps + found.texts).numpy()).decode() == text.replace("|", "")


def test_a_long_sentence_is_cut_at_its_clauses():
    def count(texts):
        return tf.cast(tf.strings.split(texts).row_lengths(), tf.int32)

    found = sentences.cut_at_clauses(sentences.whole(tf.constant(["a b c d e f g, " * 2 + "h i j", "k"])), count, 9)
    assert found.texts.numpy().tolist() == [b"a b c d e f g,", b"a b c d e f g,", b"h i j", b"k"]
    assert found.rows.numpy().tolist() == [0, 0, 0, 1]


def test_only_chinese_and_japanese_sentences_are_joined_without_a_space():
    parts = sentences.split(tf.constant(["One. Two.", "一。二"]))
    joined = sentences.join(parts, tf.constant([["一。"], ["二。"], ["One."], ["Two."]]))
    assert [each.decode() for each in joined.numpy()[:, 0]] == ["一。二。", "One. Two."]
