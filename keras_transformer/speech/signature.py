"""The signature of a speech model's SavedModel: the bytes of WAV files in, and their texts out."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.checks import FLAGS
from keras_transformer.speech.graph import Parts, SpeechGraph
from keras_transformer.speech.wav import Wav, read_wav


def serving_default(graph: SpeechGraph, language: int, codes: dict[int, str | None]) -> Any:
    """A concrete function. `language` is a token, or 0 to detect each row's."""

    def serve(audio: tf.Tensor) -> dict[str, tf.Tensor]:
        rows, specs = tf.size(audio), Wav(tf.RaggedTensorSpec([None], tf.float32, 0), tf.TensorSpec([], tf.string))
        samples, status = tf.map_fn(read_wav, audio, fn_output_signature=specs, parallel_iterations=1)
        lengths = tf.cast(samples.row_lengths(), tf.int32)
        parts = Parts(samples.values, lengths, *(tf.fill([rows], each) for each in (False, True, language)))
        segments = graph(parts).segments

        def by_row(reduce: Any, column: tf.Tensor) -> tf.Tensor:
            return reduce(column, segments.parts, rows)

        raised = by_row(tf.math.unsorted_segment_max, tf.cast(segments.flags, tf.int32)) > 0
        flags = tf.strings.reduce_join(tf.where(raised, [f",{name}" for name in FLAGS], ""), axis=1)
        last = by_row(tf.math.unsorted_segment_max, tf.range(1, tf.size(segments.parts) + 1))
        tokens = tf.gather(tf.pad(segments.languages, [[1, 0]]), tf.maximum(last, 0))
        return {
            "text": tf.strings.unsorted_segment_join(segments.texts, segments.parts, rows, " "),
            "status": status,
            "flags": tf.strings.regex_replace(flags, "^,", ""),
            "language": tf.strings.reduce_join(
                tf.where(tokens[:, None] == list(codes), [code or "" for code in codes.values()], ""), axis=1
            ),
            "score": by_row(tf.math.unsorted_segment_sum, segments.scores),
        }

    return tf.function(serve, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string, name="audio"))


def probes() -> list[bytes]:
    """For warm-up, and to check an export: a file that is none, and a sound that is like a vowel."""
    time = np.arange(RATE // 2) / (RATE // 2)
    vowel = sum(np.sin(2 * np.pi * harmonic * (110 + 20 * time) * time) / harmonic for harmonic in range(1, 12))
    samples = (0.2 * vowel * np.sin(np.pi * time) ** 4).astype(np.float32)
    return [b"", tf.audio.encode_wav(samples[:, None], RATE // 2).numpy()]
