"""Clips as batches for `fit`. A clip is filled up only to the shortest window that holds it, and not to 30 s.

Batch n of a run is a function of n and the seed, so a run resumes anywhere at once.
"""

import hashlib
import logging
import math
import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.speech import RATE
from keras_transformer.speech.audio import AudioError, Recording
from keras_transformer.speech.clips import Clip
from keras_transformer.speech.features import FRAMES_A_SECOND, log_mel
from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.progress import progress_bar
from keras_transformer.support.special_ids import END, PAD, START
from keras_transformer.training.tf_data import dataset_by_position

logger = logging.getLogger(__name__)

WINDOWS = (1, 2, 4, 8, 16, 30)  # seconds
CLIPS_FOR_EACH_NOISE = 25
NOISE = -1  # in place of a clip's index: a burst of noise, with no text
LATEST_START = RATE * 3 // 10  # as much silence as a window keeps before its sound


class Example(NamedTuple):
    clip: Clip
    samples: np.ndarray  # on disk

    @property
    def window(self) -> int:
        return next(seconds for seconds in WINDOWS if len(self.samples) <= seconds * RATE)


def decoded(clips: Sequence[Clip], name: str) -> list[Example]:
    """Each file is read once, into a temporary file. One that cannot be used is left out, with a warning."""
    kept: list[Clip] = []
    ends = [0]  # of their samples in the file
    faults: dict[str, list[object]] = {}
    with tempfile.TemporaryFile() as spool:
        for clip in progress_bar(iterable=clips, unit=" clips", delay=2):
            try:
                samples = Recording(clip.path).read(WINDOWS[-1] * RATE + 1)
            except AudioError as error:
                logger.warning(f"Left out: {error}")
                continue
            if not clip.text or len(samples) > WINDOWS[-1] * RATE:
                fault = f"are over {WINDOWS[-1]} s" if clip.text else "have no text"
                faults.setdefault(fault, []).append(clip.path)
                continue
            spool.write(samples.tobytes())
            kept.append(clip)
            ends.append(ends[-1] + len(samples))
        for fault, paths in faults.items():
            logger.warning(f"Left out {len(paths):,} clips of {name} that {fault}: {listed(paths, 3)}.")
        if not kept:
            raise InputError(f"No clip of {name} can be used. Give paths relative to the table, and texts.")
        spool.flush()
        stored = np.memmap(spool, np.float32, "r")
    return [Example(clip, stored[ends[at] : ends[at + 1]]) for at, clip in enumerate(kept)]


def digest_of(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.samples.tobytes() + example.clip.text.encode())
    return digest.hexdigest()


class Bucket(NamedTuple):
    """The clips that share a window."""

    seconds: int
    clips: np.ndarray  # their indexes, and `NOISE`
    rows: int  # the most in a batch
    width: int  # of its longest target

    @property
    def batches(self) -> int:
        return math.ceil(len(self.clips) / self.rows)


class ClipBatches:
    """An endless, seekable stream of `((features, target_in), target_out)`, as `Batches` is for text.

    Args:
        prompt: What the decoder is given after the start token.
        batch_tokens: The most positions of the encoder in a batch, at 50 a second.
        seed: None is for validation: no shuffling, no noise, and no silence before a clip.
        row_multiple: Asks for static shapes, for XLA and TPUs: one for each window, with a multiple of so many rows.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: Tokenizer,
        prompt: list[int],
        bins: int,
        batch_tokens: int,
        *,
        seed: int | None,
        row_multiple: int | None = None,
    ) -> None:
        self.examples, self.prompt, self.bins = examples, prompt, bins
        self.batch_tokens, self.seed, self.row_multiple = batch_tokens, seed, row_multiple
        self.position = 0
        self.ids = tokenizer.tokenize([each.clip.text for each in examples]).to_list()
        self.pairs = len(examples)
        self.target_tokens = sum(len(ids) + 1 for ids in self.ids)
        self.description = {"corpus": digest_of(examples), "batch_tokens": batch_tokens, "seed": seed}
        if row_multiple:
            self.description["static_shapes"] = row_multiple
        self.windows = sorted({each.window for each in examples})
        self._buckets = [self._bucket(seconds) for seconds in self.windows]
        self._epoch = lru_cache(1)(self._plan_epoch)

    def __len__(self) -> int:
        return sum(bucket.batches for bucket in self._buckets)

    def at(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        samples, target_in, target_out = self._read(position)
        return self._features(tf.constant(samples)).numpy(), target_in, target_out

    def pipeline(self) -> tf.data.Dataset:
        def begin_pass() -> int:
            first = self.position
            self.position += len(self)
            return first

        rows = self._static_size([bucket.rows for bucket in self._buckets])
        frames = self._static_size([seconds * FRAMES_A_SECOND for seconds in self.windows])
        ids = tf.TensorSpec([rows, self._static_size([bucket.width for bucket in self._buckets])], tf.int32)

        def with_features(samples: tf.Tensor, target_in: tf.Tensor, labels: tf.Tensor) -> Any:
            return (tf.ensure_shape(self._features(samples), [rows, frames, self.bins]), target_in), labels

        specs = tf.TensorSpec([rows, None]), ids, ids
        dataset = dataset_by_position(begin_pass, len(self), self._read, specs).map(with_features)
        options = tf.data.Options()  # for the same reasons as in `Batches`
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)

    def _bucket(self, seconds: int) -> Bucket:
        clips = np.flatnonzero([each.window == seconds for each in self.examples])
        width = self._width(self.ids[clip] for clip in clips)
        if self.seed is not None:  # a model that is only trained on words would find one in any sound
            clips = np.append(clips, np.full(len(clips) // CLIPS_FOR_EACH_NOISE, NOISE))
        multiple = self.row_multiple or 1
        most_multiples = max(self.batch_tokens // (seconds * TICKS_A_SECOND) // multiple, 1)
        batches = math.ceil(len(clips) / (most_multiples * multiple))
        return Bucket(seconds, clips, math.ceil(len(clips) / batches / multiple) * multiple, width)

    def _width(self, texts: Iterable[list[int]]) -> int:
        return 1 + len(self.prompt) + max(map(len, texts))

    def _static_size(self, in_each_bucket: list[int]) -> int | None:
        return in_each_bucket[0] if self.row_multiple and len(set(in_each_bucket)) == 1 else None

    def _features(self, samples: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(lambda row: log_mel(row, tf.size(row) // RATE, self.bins), samples)

    def _plan_epoch(self, epoch: int) -> list[tuple[Bucket, np.ndarray]]:
        """Each batch's bucket and clips."""
        order: Any = np.arange if self.seed is None else np.random.default_rng((self.seed, epoch, 0)).permutation
        batches = []
        for bucket in self._buckets:
            shuffled = bucket.clips[order(len(bucket.clips))]
            batches += [(bucket, clips) for clips in np.array_split(shuffled, bucket.batches)]
        return [batches[index] for index in order(len(batches))]

    def _read(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Samples, target input and labels. Rows that only fill a static shape are silence and padding."""
        epoch, index = divmod(position, len(self))
        bucket, clips = self._epoch(epoch)[index]
        random = np.random.default_rng((self.seed or 0, position, 1))
        texts: list[list[int]] = [[] if clip == NOISE else self.ids[clip] for clip in clips]
        rows, width = (bucket.rows, bucket.width) if self.row_multiple else (len(clips), self._width(texts))
        length = bucket.seconds * RATE
        samples = np.zeros((rows, length), np.float32)
        target_in, labels = np.full((2, rows, width), PAD, np.int32)
        for row, (clip, ids) in enumerate(zip(clips, texts, strict=True)):
            sound = _noise(random, length) if clip == NOISE else self.examples[clip].samples
            room = 0 if self.seed is None else min(LATEST_START, length - len(sound))
            start = max(int(random.integers(-room, room + 1)), 0)  # half of the clips start at once
            samples[row, start : start + len(sound)] = sound
            end = self._width([ids])
            target_in[row, :end] = [START, *self.prompt, *ids]
            labels[row, len(self.prompt) : end] = [*ids, END]  # the prompt is given, so it is no label
        return samples, target_in, labels


def _noise(random: np.random.Generator, most: int) -> np.ndarray:
    """From white to brown, in bursts or swelling. Steady noise never reaches the model."""
    length = 2 * random.integers(most // 8, most // 2 + 1)
    spectrum = np.fft.rfft(random.normal(size=length))
    noise = np.fft.irfft(spectrum / np.linspace(0.005, 1, len(spectrum)) ** random.uniform(0, 1))
    knots = random.uniform(-0.5, 1, 2 + int(random.uniform(0, 12) * length / RATE))
    envelope = np.maximum(np.interp(np.linspace(0, len(knots) - 1, length), range(len(knots)), knots), 0.01)
    return noise / noise.std() * envelope * 10 ** random.uniform(-3, -0.7)
