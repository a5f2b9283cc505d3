"""The search for a batch of windows: the choice of a language, and then the text with its times.

It is in `keras.ops`, so every engine runs the same one.
"""

from typing import Any, NamedTuple

from keras import ops

from keras_transformer.decoding import Decoded, forbid
from keras_transformer.decoding.backend import gather
from keras_transformer.decoding.model_steps import CachedDecoder, after_prompt
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import search
from keras_transformer.decoding.step import IMPOSSIBLE, Step, StepOutput, indexes, run_step
from keras_transformer.layers.tensors import Tensor
from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN

SURE = 0.5  # the probability at which a window decides its own language


class WindowFacts(NamedTuple):
    """What the search knows of each window beside its sound. They are in the order of their recordings and times."""

    limits: Tensor
    timed: Tensor  # whether the model is to write times
    recordings: Tensor
    has_voice: Tensor
    given_languages: Tensor  # tokens, or 0 to detect one
    earlier_languages: Tensor  # of the recording's last text in an earlier batch, or 0


class WindowResult(NamedTuple):
    decoded: Decoded  # one hypothesis for each row, without that axis
    no_speech: Tensor  # its probability
    languages: Tensor  # the tokens that the rows were decoded with


def prompt_length(setup: SpeechSetup) -> int:
    """The start token, the language's if the model has such tokens, and the model's own."""
    return 1 + bool(setup.languages) + len(setup.prompt)


def search_windows(
    decoder: CachedDecoder, setup: SpeechSetup, options: DecodingOptions, facts: WindowFacts, longest: int | None = None
) -> WindowResult:
    zeros = ops.zeros_like(facts.limits)
    no_speech, languages = ops.cast(zeros, "float32"), facts.given_languages
    if setup.languages or setup.no_speech:
        logits, _ = decoder.step(zeros + START, ops.convert_to_tensor(0, "int32"), decoder.first_state)
        after_start = ops.softmax(ops.cast(logits, "float32"))
    if setup.no_speech:
        no_speech = after_start[:, setup.no_speech]
    if setup.languages:
        languages = _languages(after_start, list(setup.languages.values()), facts)

    columns = [START, languages, *setup.prompt] if setup.languages else [START, *setup.prompt]
    prompt = ops.stack([zeros + column for column in columns], axis=1)
    step, state = after_prompt(decoder.step, decoder.first_state, prompt[:, :-1])
    step = forbid(step, sorted({PAD, UNKNOWN, START, *setup.languages.values(), *setup.forbidden}))
    if setup.no_timestamps:
        step, state = with_timestamps(step, state, facts.timed, setup.no_timestamps, setup.forbidden_first)
    options = options.with_changes(min_length=0)
    decoded = search(step, state, facts.limits, options, start=prompt[:, -1], longest=longest)
    decoder.release()
    return WindowResult(Decoded(*(part[:, 0] for part in decoded)), no_speech, languages)


def _languages(probabilities: Tensor, tokens: list[int], facts: WindowFacts) -> Tensor:
    """Each window has its own language, unless one was given.

    One word says little, and music nothing. So a window that is unsure, or has no voice, keeps the language before it.
    """
    language_tokens = ops.convert_to_tensor(tokens, "int32")
    of_languages = ops.take(probabilities, language_tokens, axis=1)  # [rows, languages]
    likeliest = gather(language_tokens, ops.argmax(of_languages, axis=1))
    sure = facts.has_voice & (ops.max(of_languages, axis=1) > SURE)

    rows = indexes(ops.shape(sure)[0])
    same_recording = ops.equal(facts.recordings, facts.recordings[:, None])  # [rows, rows]
    last_sure = ops.max(ops.where(sure & same_recording & (rows <= rows[:, None]), rows, -1), axis=1)
    if_none_is_sure = ops.where(facts.earlier_languages > 0, facts.earlier_languages, likeliest)
    detected = ops.where(last_sure >= 0, gather(likeliest, ops.maximum(last_sure, 0)), if_none_is_sure)
    return ops.where(facts.given_languages > 0, facts.given_languages, detected)


class _Timing(NamedTuple):
    """Each is `[rows, 1]`."""

    timed: Tensor
    in_text: Tensor  # whether the token before the last was text
    latest: Tensor  # the highest time so far, in ticks


def with_timestamps(
    step: Step, state: Any, timed: Tensor, no_timestamps: int, forbidden_first: list[int]
) -> tuple[Step, Any]:
    """Rows that are `timed` put each run of text between rising times. The others first write `no_timestamps`."""
    time_zero = no_timestamps + 1  # the times are the last tokens of the vocabulary
    never_first = ops.convert_to_tensor([[token] for token in (no_timestamps, *forbidden_first)], "int32")

    def wrapped(tokens: Tensor, position: Tensor, state: Any) -> tuple[StepOutput, Any]:
        (timed, in_text, latest), inner = state
        output, inner = run_step(step, tokens, position, inner)
        text, times = output.logits[:, :time_zero], output.logits[:, time_zero:]
        ids, ticks = indexes(time_zero), indexes(times.shape[1])
        last = ops.expand_dims(tokens, 1)
        is_first, last_is_time = position == 0, last >= time_zero
        just_opened, just_closed = last_is_time & ~in_text, last_is_time & in_text
        latest = ops.maximum(latest, last - time_zero)

        rising = ops.where(just_closed, ticks >= latest, ticks > latest)
        in_order = ops.where(is_first, ticks <= TICKS_A_SECOND, rising)
        times = ops.where(timed & ~just_opened & in_order, times, IMPOSSIBLE)

        may_begin = ops.scatter(never_first, ops.ones((len(forbidden_first) + 1,), "float32"), (time_zero,)) == 0
        within_text = ops.where(last == no_timestamps, may_begin, ids != no_timestamps)
        later = ops.where(just_closed, ids == END, within_text)
        text = ops.where(ops.where(is_first, ~timed & (ids == no_timestamps), later), text, IMPOSSIBLE)

        # A time is due once all times together are likelier than any piece.
        time_is_due = ops.logsumexp(times, axis=1, keepdims=True) > ops.max(text, axis=1, keepdims=True)
        logits = ops.concatenate([ops.where(time_is_due, IMPOSSIBLE, text), times], axis=1)
        return output._replace(logits=logits), (_Timing(timed, ~last_is_time & ~is_first, latest), inner)

    timed = ops.expand_dims(timed, 1)
    return wrapped, (_Timing(timed, ops.zeros_like(timed), ops.zeros_like(timed, "int32")), state)
