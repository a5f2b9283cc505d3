"""The signature of a speech model's SavedModel: the bytes of WAV files in, and their texts out."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.checks import FLAGS
from keras_transformer.speech.graph import Segments, SpeechGraph
from keras_transformer.speech.wav import Wav, read_wav
from keras_transformer.speech.windows import Parts, rows_where


def serving_default(graph: SpeechGraph, language: int, codes: dict[int, str | None]) -> Any:
    """A concrete function. `language` is a token, or 0 to detect each window's."""

    def serve(audio: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.size(audio)
        specs = Wav(tf.RaggedTensorSpec([None], tf.float32, 0), tf.TensorSpec([], tf.string))
        samples, status = tf.map_fn(read_wav, audio, fn_output_signature=specs, parallel_iterations=1)
        parts = Parts(
            samples=samples.values,
            lengths=tf.cast(samples.row_lengths(), tf.int32),
            goes_on=tf.fill([rows], False),
            untimed=tf.fill([rows], True),
            given_languages=tf.fill([rows], language),
            earlier_languages=tf.fill([rows], 0),
        )
        segments = graph(parts).segments
        texts = rows_where(segments, segments.texts != "")
        return {
            "text": tf.strings.unsorted_segment_join(texts.texts, texts.parts, rows, " "),
            "status": status,
            "flags": _flags(segments, rows),
            "language": _last_languages(texts, rows, codes),
            "score": tf.math.unsorted_segment_sum(segments.scores, segments.parts, rows),
        }

    return tf.function(serve, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string, name="audio"))


def _flags(segments: Segments, rows: tf.Tensor) -> tf.Tensor:
    """The names of those that any of a row's segments has, with commas between."""
    raised = tf.math.unsorted_segment_max(tf.cast(segments.flags, tf.int32), segments.parts, rows) > 0
    names = tf.strings.reduce_join(tf.where(raised, [f",{name}" for name in FLAGS], ""), axis=1)
    return tf.strings.regex_replace(names, "^,", "")


def _last_languages(segments: Segments, rows: tf.Tensor, codes: dict[int, str | None]) -> tf.Tensor:
    """The code of each row's last segment."""
    places = tf.range(1, tf.size(segments.parts) + 1)  # from 1, so that 0 is for none
    last = tf.maximum(tf.math.unsorted_segment_max(places, segments.parts, rows), 0)
    tokens = tf.gather(tf.pad(segments.languages, [[1, 0]]), last)
    names = tf.where(tokens[:, None] == list(codes), [code or "" for code in codes.values()], "")
    return tf.strings.reduce_join(names, axis=1)


def probes() -> list[bytes]:
    """For warm-up, and to check an export: a file that is none, and a sound that is like a vowel."""
    time = np.arange(RATE // 2) / (RATE // 2)
    vowel = sum(np.sin(2 * np.pi * harmonic * (110 + 20 * time) * time) / harmonic for harmonic in range(1, 12))
    samples = (0.2 * vowel * np.sin(np.pi * time) ** 4).astype(np.float32)
    return [b"", tf.audio.encode_wav(samples[:, None], RATE // 2).numpy()]
