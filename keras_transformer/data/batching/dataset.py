"""Batches sized in tokens, as a `tf.data.Dataset`.

Batch n of a run is a function of n and the seed. So a run resumes anywhere at once, and every
worker sees the same stream.
"""

import hashlib
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from keras_transformer.data.batching.mixing import Mixture
from keras_transformer.data.batching.shapes import MOST_SHAPES, ROW_MULTIPLE, USUAL_SHAPES, BatchShapes
from keras_transformer.data.batching.shuffle import permute
from keras_transformer.data.batching.store import PairStore
from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.errors import InputError
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN
from keras_transformer.training.strategies import always_compiles
from keras_transformer.training.tf_data import BatchDataset, dataset_by_position


def make_dataset(
    corpus: Corpus,
    tokenizer: Tokenizer,
    *,
    target_tokenizer: Tokenizer | None = None,
    batch_tokens: int = 4096,
    max_length: int = 256,
    truncate: bool = False,
    shuffle: bool = True,
    seed: int = 1,
    static_shapes: bool | int | Literal["auto"] = "auto",
    replicas: int | None = None,
    token_dropout: float = 0.0,
) -> tf.data.Dataset:
    """Batches `((source, target_in), target_out)` of int32 ids, padded with 0. One pass is one epoch.

    The corpus is tokenized once, into a temporary file. Dropped pairs are counted in a logged warning.

    Args:
        target_tokenizer: For a separate target vocabulary.
        batch_tokens: The most tokens on either side of a batch, padding included, over all replicas.
            A longer pair is a batch of its own.
        max_length: Pairs with more pieces than this on a side are dropped, as are those with none.
        truncate: Cut a longer source to `max_length` pieces, and keep its pair.
        shuffle: Draw new batches, in a new order, on each pass.
        static_shapes: Use a few fixed batch shapes, because XLA compiles the step once for each. "auto" does so
            wherever the step is compiled: on JAX, on a TPU, and with `jit_compile=True`. It takes 8 shapes, or up
            to 32 if it needs more to keep the padding under 15%. A number is the most shapes, and True is 8.
        replicas: With static shapes, rows come in multiples of this. By default 8.
        token_dropout: The share of the pieces in `source` and `target_in` that become the unknown token.
    """
    for name, value, least in (("batch_tokens", batch_tokens, 1), ("max_length", max_length, 1), ("seed", seed, 0)):
        if value < least:
            raise InputError(f"{name} must be at least {least}, but is {value}.")
    if not 0 <= token_dropout < 1:
        raise InputError(f"token_dropout must be at least 0 and below 1, but is {token_dropout}.")

    if static_shapes != "auto" and not (isinstance(static_shapes, int) and static_shapes >= 0):
        raise InputError(f'static_shapes must be "auto", True, False or a number of shapes, but is {static_shapes!r}.')

    tokenizers = (tokenizer, target_tokenizer or tokenizer)
    pairs = corpus.with_line_breaks() if isinstance(corpus, Corpus) else corpus

    def dataset(shapes: BatchShapes, **options: Any) -> BatchDataset:
        store = PairStore.of([pairs], tokenizers, max_length, shapes.plan, truncate=truncate)
        store.warn_of_losses(max_length)
        return BatchDataset(Batches(store, tokenizers, shapes, seed if shuffle else None, token_dropout), **options)

    fixed = BatchShapes(batch_tokens, replicas or ROW_MULTIPLE, _most_shapes(static_shapes))
    if static_shapes == "auto" and not always_compiles():  # `fit` will know whether its model is compiled
        return dataset(BatchShapes(batch_tokens), with_fixed_shapes=cache(partial(dataset, fixed)))
    return dataset(fixed if static_shapes else BatchShapes(batch_tokens))


def _most_shapes(static_shapes: bool | int | str) -> int:
    if static_shapes == "auto":
        return MOST_SHAPES
    return USUAL_SHAPES if static_shapes is True else int(static_shapes)


class Batches:
    """An endless, seekable stream of batches. Its length is that of one epoch.

    `position` is the number of the batch that the next pass starts with. A pass moves it on by one epoch, and
    `fit(checkpoint_dir=...)` sets it.
    """

    def __init__(
        self,
        store: PairStore,
        tokenizers: tuple[Tokenizer, Tokenizer],
        shapes: BatchShapes,
        seed: int | None,
        token_dropout: float,
    ) -> None:
        self.position = 0
        self._store = store
        self._seed = seed
        self._token_dropout = token_dropout
        self._static = shapes.are_fixed
        self._prefixes = tokenizers[0].source_prefix, tokenizers[1].target_prefix
        self._suffix = tokenizers[0].source_suffix
        self._mixture = Mixture(np.array(store.contents.sizes), store.contents.passes, seed or 0)

        # One value for each bucket.
        added = [len(self._prefixes[0]) + len(self._suffix), len(self._prefixes[1])]
        self._widths = np.array(store.contents.widths) + added  # [buckets, 2]
        self._sizes = self._mixture.quotas.sum(axis=1)  # pairs in an epoch
        self._counts, self._rows = shapes.divide(self._widths, self._sizes)  # batches, and the rows of each
        self._firsts = np.concatenate([[0], np.cumsum(self._counts)])  # its first batch, before shuffling

        self.pairs = int(self._sizes.sum())
        self.pairs_by_corpus: list[int] = self._mixture.quotas.sum(axis=0).tolist()
        self.target_tokens = store.contents.target_tokens
        self.description: dict[str, object] = {
            "corpus": store.contents.digest,
            "batch_tokens": shapes.batch_tokens,
            "seed": seed,
            "static_shapes": shapes.row_multiple,
            "token_dropout": token_dropout,
            "tokenizer": hashlib.sha256(b"".join(each.identity for each in tokenizers)).hexdigest(),
        }
        if shapes.are_fixed and len(self._sizes) > USUAL_SHAPES:
            self.description["number of batch shapes"] = len(self._sizes)
        if len(self.pairs_by_corpus) > 1:
            self.description["pairs that an epoch takes of each corpus"] = self.pairs_by_corpus

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def at(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The source, target input and target output of the batch at `position`, counted across epochs."""
        epoch, index = divmod(int(position), len(self))
        index = int(self._shuffled(np.array([index]), len(self), epoch, 0)[0])
        bucket = int(np.searchsorted(self._firsts, index, side="right")) - 1
        number, size, batches = index - self._firsts[bucket], int(self._sizes[bucket]), self._counts[bucket]
        rows = np.arange(number * size // batches, (number + 1) * size // batches)  # a bucket's batches are even
        places = self._shuffled(rows, size, epoch, bucket + 1)
        sides = self._store.read(bucket, self._mixture.rows(bucket, places, epoch))
        if self._static:
            source, target = (np.pad(side, ((0, self._rows[bucket] - len(rows)), (0, 0))) for side in sides)
        else:
            source, target = (side[:, side.any(axis=0)] for side in sides)
        shifted = np.concatenate([np.where(target[:, :1] == PAD, PAD, START), target[:, :-1]], axis=1)
        target_in = np.where(shifted == END, PAD, shifted).astype(np.int32)
        if self._token_dropout:
            generator = np.random.default_rng((self._seed or 0, int(position)))
            for ids in (source, target_in):
                ids[(generator.random(ids.shape) < self._token_dropout) & (ids > END)] = UNKNOWN  # no special id
        before_source, before_target = self._prefixes
        return (
            _insert(_after_end(source, self._suffix), 0, before_source),
            _insert(target_in, 1, before_target),
            _insert(target, 0, [PAD] * len(before_target)),  # the decoder is given its prefix, so that is no label
        )

    def pipeline(self) -> tf.data.Dataset:
        """One epoch. A pass reads `position` when it draws its first batch."""

        def begin_pass() -> int:
            first = self.position
            self.position += len(self)
            return first

        rows, source_width, target_width = map(self._static_size, (self._rows, *self._widths.T))
        source, target = (tf.TensorSpec([rows, width], tf.int32) for width in (source_width, target_width))
        dataset = dataset_by_position(begin_pass, len(self), self.at, ((source, target), target))

        options = tf.data.Options()
        # Workers each take their rows of the same batch. There are no files to share out.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        # There is nothing to tune, and the tuner's thread can miss an epoch's end and hold it up for a minute.
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)

    def _static_size(self, in_each_bucket: np.ndarray) -> int | None:
        return int(in_each_bucket[0]) if self._static and len(set(in_each_bucket)) == 1 else None

    def _shuffled(self, indexes: np.ndarray, size: int, epoch: int, stream: int) -> np.ndarray:
        return indexes if self._seed is None else permute(indexes, size, (self._seed, epoch, stream))


def _after_end(ids: np.ndarray, suffix: list[int]) -> np.ndarray:
    rows, ends = np.nonzero(ids == END)
    ids = np.pad(ids, ((0, 0), (0, len(suffix))))
    ids[rows[:, None], ends[:, None] + 1 + np.arange(len(suffix))] = suffix
    return ids


def _insert(ids: np.ndarray, column: int, inserted: list[int]) -> np.ndarray:
    """Rows of padding stay so."""
    if not inserted:
        return ids
    block = np.where(ids[:, :1] == PAD, PAD, inserted).astype(np.int32)
    return np.concatenate([ids[:, :column], block, ids[:, column:]], axis=1)
