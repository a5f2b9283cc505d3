"""A batch of windows through the model: the encoder, the choice of a language, and the search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding import Decoded, forbid
from keras_transformer.decoding.fused_step import decoder_over, prepare
from keras_transformer.decoding.model_steps import CachedDecoder, after_prompt
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import search
from keras_transformer.layers.long_attention import LONG, expecting_at_most
from keras_transformer.model import Transformer
from keras_transformer.speech import RATE
from keras_transformer.speech.features import log_mel
from keras_transformer.speech.timestamps import with_timestamps
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.support.special_ids import PAD, START, UNKNOWN

PIECES_A_SECOND, EXTRA_PIECES = 20, 24  # the limit of an output. Some scripts take several pieces for a letter
SURE = 0.5  # the probability at which a window decides its own language


class WindowBatch(NamedTuple):
    """Windows, in the order of their recordings and times."""

    samples: Callable[[tf.Tensor], tf.Tensor]  # of a row
    lengths: tf.Tensor  # in samples
    seconds: tf.Tensor  # that silence fills them all up to
    timed: tf.Tensor  # whether the model is to write times
    recordings: tf.Tensor
    has_voice: tf.Tensor
    given_languages: tf.Tensor  # tokens, or 0 to detect one
    earlier_languages: tf.Tensor  # of the recording's last text in an earlier batch, or 0


class WindowResult(NamedTuple):
    decoded: Decoded  # one hypothesis for each row, without that axis
    no_speech: tf.Tensor  # its probability
    languages: tf.Tensor  # the tokens that the rows were decoded with


def decode(
    model: Transformer, setup: SpeechSetup, options: DecodingOptions, windows: WindowBatch, engine: Any
) -> WindowResult:
    def features(row: tf.Tensor) -> tf.Tensor:
        return log_mel(windows.samples(row), windows.seconds, model.input[0].shape[-1])

    rows = tf.size(windows.lengths)
    if engine:
        decoder = engine.decoder(_for_each(features, rows, tf.TensorSpec(model.input[0].shape[1:])))
    else:
        spec = tf.TensorSpec([None, model.config.d_model], model.compute_dtype)
        decoder = _decoder(model, _for_each(lambda row: _encode(model, features(row)), rows, spec))
    no_speech, languages = tf.zeros([rows]), windows.given_languages
    if setup.languages or setup.no_speech:
        after_start = tf.nn.softmax(decoder.step(tf.fill([rows], START), 0, decoder.first_state)[0])
        no_speech = after_start[:, setup.no_speech] if setup.no_speech else no_speech
    if setup.languages:
        languages = _languages(after_start, list(setup.languages.values()), windows)
    columns = [START, *([languages] if setup.languages else []), *setup.prompt]
    prompt = tf.stack([tf.broadcast_to(column, [rows]) for column in columns], axis=1)
    step, state = after_prompt(decoder.step, decoder.first_state, prompt[:, :-1])

    step = forbid(step, sorted({PAD, UNKNOWN, START, *setup.languages.values(), *setup.forbidden}))
    if setup.no_timestamps:
        step, state = with_timestamps(step, state, windows.timed, setup.no_timestamps, setup.forbidden_first)
    room = (model.max_positions or 2**30) - len(columns)
    limits = tf.minimum(EXTRA_PIECES + windows.lengths // (RATE // PIECES_A_SECOND), room)
    decoded = search(step, state, limits, options.with_changes(min_length=0), start=prompt[:, -1], forbidden=())
    decoder.release()
    return WindowResult(Decoded(*(part[:, 0] for part in decoded)), no_speech, languages)


@expecting_at_most(LONG)
def _encode(model: Transformer, features: tf.Tensor) -> tf.Tensor:
    """`[frames, bins]` to `[positions, d_model]`."""
    return model.forward_pass.encode(features[None], training=False)[0]


def _for_each(function: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    return tf.map_fn(function, tf.range(rows), fn_output_signature=spec, parallel_iterations=1)  # to bound memory


def _decoder(model: Transformer, encoded: tf.Tensor) -> CachedDecoder:
    decoder = decoder_over(model, encoded, prepare(model))
    table, _, bias = decoder.logits

    def logits(hidden: tf.Tensor) -> tf.Tensor:
        """Transposing so large a table takes longer than it saves on one window."""
        return tf.cast(tf.matmul(hidden, table, transpose_b=True) + (0 if bias is None else bias), tf.float32)

    return decoder._replace(logits=logits)  # type: ignore[arg-type]


def _languages(probabilities: tf.Tensor, tokens: list[int], windows: WindowBatch) -> tf.Tensor:
    """Each window has its own language, unless one was given.

    One word says little, and music nothing. So a window that is unsure, or has no voice, keeps the language before it.
    """
    of_languages = tf.gather(probabilities, tokens, axis=1)  # [rows, languages]
    likeliest = tf.gather(tokens, tf.argmax(of_languages, axis=1))
    sure = windows.has_voice & (tf.reduce_max(of_languages, axis=1) > SURE)

    rows = tf.range(tf.size(sure))
    same_recording = windows.recordings == windows.recordings[:, None]  # [rows, rows]
    last_sure = tf.reduce_max(tf.where(sure & same_recording & (rows <= rows[:, None]), rows, -1), axis=1)
    if_none_is_sure = tf.where(windows.earlier_languages > 0, windows.earlier_languages, likeliest)
    detected = tf.where(last_sure >= 0, tf.gather(likeliest, tf.maximum(last_sure, 0)), if_none_is_sure)
    return tf.where(windows.given_languages > 0, windows.given_languages, detected)
