"""Clips as batches for `fit`. A clip is filled up only to the shortest window that holds it, and not to 30 s.

Batch n of a run is a function of n and the seed, so a run resumes anywhere at once.
"""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.speech import RATE
from keras_transformer.speech.audio import AudioError, Recording
from keras_transformer.speech.clips import Clip
from keras_transformer.speech.features import log_mel
from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.progress import progress_bar
from keras_transformer.support.special_ids import END, PAD, START

logger = logging.getLogger(__name__)

WINDOWS = (1, 2, 4, 8, 16, 30)  # seconds
CLIPS_FOR_EACH_NOISE = 25
LATEST_START = RATE * 3 // 10  # as much silence as a window keeps before its sound


class Example(NamedTuple):
    clip: Clip
    samples: np.ndarray  # on disk

    @property
    def window(self) -> int:
        return next(seconds for seconds in WINDOWS if len(self.samples) <= seconds * RATE)


def decoded(clips: Sequence[Clip], name: str) -> list[Example]:
    """Each file is read once, into a temporary file. One that cannot be used is left out, with a warning."""
    kept, ends, faults = [], [0], dict[str, list[object]]()
    with tempfile.TemporaryFile() as spool:
        for clip in progress_bar(iterable=clips, unit=" clips", delay=2):
            try:
                samples = Recording(clip.path).read(WINDOWS[-1] * RATE + 1)
            except AudioError as error:
                logger.warning(f"Left out: {error}")
                continue
            if not clip.text or len(samples) > WINDOWS[-1] * RATE:
                faults.setdefault(f"are over {WINDOWS[-1]} s" if clip.text else "have no text", []).append(clip.path)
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


class ClipBatches:
    """An endless, seekable stream of `((features, target_in), target_out)`, as `Batches` is for text.

    Args:
        prompt: What the decoder is given after the start token.
        batch_tokens: The most positions of the encoder in a batch, at 50 a second.
        seed: None is for validation: no shuffling, no noise, and no silence before a clip.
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
    ) -> None:
        self.examples, self.prompt, self.bins, self.seed, self.position = examples, prompt, bins, seed, 0
        self.ids = tokenizer.tokenize([each.clip.text for each in examples]).to_list()
        self.pairs, self.target_tokens = len(examples), sum(map(len, self.ids)) + len(examples)
        self.description = {"corpus": digest_of(examples), "batch_tokens": batch_tokens, "seed": seed}
        self._groups: list[tuple[int, np.ndarray, int]] = []  # each window, its rows, and their number of batches
        windows = np.array([each.window for each in examples])
        for seconds in np.unique(windows).tolist():
            rows = np.flatnonzero(windows == seconds)
            # Rows of -1 are noise, with no text. A model that only ever heard words would find one in any sound.
            rows = np.append(rows, np.full(0 if seed is None else len(rows) // CLIPS_FOR_EACH_NOISE, -1))
            self._groups.append((seconds, rows, -(-len(rows) // max(batch_tokens // (seconds * TICKS_A_SECOND), 1))))
        self.windows = [seconds for seconds, _, _ in self._groups]
        self._epoch = lru_cache(1)(self._plan_epoch)

    def __len__(self) -> int:
        return sum(batches for _, _, batches in self._groups)

    def at(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        samples, target_in, target_out = self._read(position)
        return self._features(tf.constant(samples)).numpy(), target_in, target_out

    def pipeline(self) -> tf.data.Dataset:
        def one_pass() -> Iterator[Any]:
            first, self.position = self.position, self.position + len(self)
            yield from map(self._read, range(first, first + len(self)))

        specs = tuple(tf.TensorSpec([None, None], dtype) for dtype in (tf.float32, tf.int32, tf.int32))
        dataset = tf.data.Dataset.from_generator(one_pass, output_signature=specs)
        dataset = dataset.map(lambda samples, target_in, labels: ((self._features(samples), target_in), labels))
        options = tf.data.Options()  # for the same reasons as in `Batches`
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        options.autotune.enabled = False
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self))).prefetch(2).with_options(options)

    def _features(self, samples: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(lambda row: log_mel(row, tf.size(row) // RATE, self.bins), samples)

    def _plan_epoch(self, epoch: int) -> list[tuple[int, np.ndarray]]:
        order: Any = np.arange if self.seed is None else np.random.default_rng((self.seed, epoch, 0)).permutation
        batches = [
            (seconds, part)
            for seconds, rows, parts in self._groups
            for part in np.array_split(rows[order(len(rows))], parts)
        ]
        return [batches[index] for index in order(len(batches))]

    def _read(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        epoch, index = divmod(position, len(self))
        (seconds, rows), random = self._epoch(epoch)[index], np.random.default_rng((self.seed or 0, position, 1))
        texts: list[list[int]] = [[] if row < 0 else self.ids[row] for row in rows]
        samples = np.zeros((len(rows), seconds * RATE), np.float32)
        target_in, labels = np.full((2, len(rows), 1 + len(self.prompt) + max(map(len, texts))), PAD, np.int32)
        for at, row, ids in zip(count(), rows, texts):
            sound = _noise(random, seconds * RATE) if row < 0 else self.examples[row].samples
            room = 0 if self.seed is None else min(LATEST_START, seconds * RATE - len(sound))
            samples[at, max(random.integers(-room, room + 1), 0) :][: len(sound)] = sound
            target_in[at, : 1 + len(self.prompt) + len(ids)] = [START, *self.prompt, *ids]
            labels[at, len(self.prompt) :][: len(ids) + 1] = [*ids, END]
        return samples, target_in, labels


def _noise(random: np.random.Generator, most: int) -> np.ndarray:
    """From white to brown, in bursts or swelling. Steady noise never reaches the model."""
    length = 2 * random.integers(most // 8, most // 2 + 1)
    spectrum = np.fft.rfft(random.normal(size=length))
    noise = np.fft.irfft(spectrum / np.linspace(0.005, 1, len(spectrum)) ** random.uniform(0, 1))
    knots = random.uniform(-0.5, 1, 2 + int(random.uniform(0, 12) * length / RATE))
    envelope = np.maximum(np.interp(np.linspace(0, len(knots) - 1, length), range(len(knots)), knots), 0.01)
    return noise / noise.std() * envelope * 10 ** random.uniform(-3, -0.7)
