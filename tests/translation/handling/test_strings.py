import tensorflow as tf

from keras_transformer.translation.handling.strings import OUTPUTS, update_each


def test_only_the_chosen_outputs_are_updated_and_there_may_be_none():
    def marked(outputs):
        return update_each(outputs == "a", lambda row, slot: outputs[row, slot] + tf.strings.as_string(row), outputs)

    for run in (marked, tf.function(marked, input_signature=[OUTPUTS], autograph=False)):
        assert run(tf.constant([["a", "b"], ["c", "a"]])).numpy().tolist() == [[b"a0", b"b"], [b"c", b"a1"]]
        assert run(tf.constant([["b"]])).numpy().tolist() == [[b"b"]]
