"""The search for a batch of tokenized sentences. It is in `keras.ops`, so every engine of ours runs the same one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding import Decoded, ensemble
from keras_transformer.decoding.backend import is_compiling
from keras_transformer.decoding.model_steps import CachedDecoder, after_prompt, uncached_step
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import NO_LIMIT, Randomness, output_limits, search
from keras_transformer.layers.tensors import Tensor
from keras_transformer.model import Transformer
from keras_transformer.support.special_ids import START


class SentenceBatch(NamedTuple):
    """Ids are padded with 0."""

    source: Tensor  # [rows, length], with the tokens that the model expects around a sentence
    limits: Tensor  # [rows]
    prefix: Tensor | None  # [rows, length]
    phrases: Tensor | None  # [rows, phrases, length]
    randomness: Randomness | None


# From the sources, and the size of a fixed cache or None, to each model's decoder, or None if it can have no cache.
MakeDecoders = Callable[[Tensor, int | None], Sequence[CachedDecoder | None]]


class SentenceSearch:
    def __init__(self, models: Sequence[Transformer], target_tokenizer: Tokenizer, options: DecodingOptions) -> None:
        self.models, self.target_tokenizer, self.options = models, target_tokenizer, options
        self.prompt = [START, *target_tokenizer.target_prefix]  # what the decoder reads before it writes
        self.max_positions = min(model.max_positions or NO_LIMIT for model in models)
        self.room = self.max_positions + 1 - len(self.prompt)  # for an output

    def run(self, make_decoders: MakeDecoders, count: int, batch: SentenceBatch) -> Decoded:
        """`count` hypotheses for each sentence."""
        longest = self._highest_limit(batch) if is_compiling() else None
        size = None if longest is None else len(self.prompt) - 1 + longest
        rows = ops.shape(batch.source)[0]
        prompts = ops.zeros((rows, 1), "int32") + ops.convert_to_tensor([self.prompt], "int32")

        decoders = make_decoders(batch.source, size)
        steps, states = [], []
        for model, decoder in zip(self.models, decoders, strict=True):
            if decoder is None:
                lengths = ops.zeros((rows,), "int32") + len(self.prompt)
                step, state = uncached_step(model, batch.source, prompts, lengths, longest)
            else:
                step, state = after_prompt(decoder.step, decoder.first_state, prompts[:, :-1])
            steps.append(step)
            states.append(state)
        if len(self.models) > 1:
            step, state = ensemble(steps, states)

        decoded = search(
            step,
            state,
            batch.limits,
            self.options,
            count=count,
            start=self.prompt[-1],
            forbidden=self._unwritable_ids,
            prefix=batch.prefix,
            phrases=batch.phrases,
            randomness=batch.randomness,
            longest=longest,
        )
        for decoder in filter(None, decoders):
            decoder.release()
        return decoded

    @cached_property
    def _unwritable_ids(self) -> list[int]:
        return [int(index) for index in self.target_tokenizer.unwritable_ids]

    def _highest_limit(self, batch: SentenceBatch) -> int:
        """That a batch of these shapes can have."""
        forced_tokens = sum(int(np.prod(ids.shape[1:])) for ids in (batch.prefix, batch.phrases) if ids is not None)
        return int(output_limits(self.options, batch.source.shape[1], self.room, forced_tokens, xp=np))
