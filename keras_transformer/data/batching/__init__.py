"""From tokenized pairs to a `tf.data.Dataset`."""
