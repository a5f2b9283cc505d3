"""The pairs that a run trains on. Nothing is read until something needs them, so a resumed run may read nothing."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from keras_transformer.data.batching.mixing import passes_in_an_epoch
from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.corpus.spool import Spool
from keras_transformer.data.tokenizer.tags import tagged
from keras_transformer.experiment.texts import Text, validation_sets
from keras_transformer.support.errors import InputError

FIRST_PAIRS = 3
VOCABULARY_PAIRS = 100_000  # as many sentences as `Tokenizer.train` learns from


class Findings(NamedTuple):
    """What reading has found, as JSON can hold it."""

    first_pairs: list[list[Pair]]  # by corpus
    held_out: list[list[Pair]]  # by text
    removed: int  # from training: the held-out pairs, and others with their sources
    seen: list[int]  # by validation set, the pairs whose source also trains


def with_tag(tag: str, pairs: Iterable[Pair]) -> Iterable[Pair]:
    """An empty source stays so, and is still dropped."""
    return ((source and tagged(tag, source), target) for source, target in pairs) if tag else pairs


class Tagged:
    """A spool's pairs as the model reads them."""

    def __init__(self, spool: Spool, tag: str) -> None:
        self.spool, self.tag, self.name, self.size = spool, tag, spool.name, spool.size

    def __iter__(self) -> Iterator[Pair]:
        return iter(with_tag(self.tag, self.spool))


class TrainingPairs:
    def __init__(self, texts: Sequence[Text], seed: int) -> None:
        self.texts, self.seed = texts, seed
        self.training = [text for text in texts if text.corpus]
        weights = [text.part.weight for text in self.training]
        self.weights = [weight or 1.0 for weight in weights] if any(weights) else None

    def corpora(self) -> list[Tagged]:
        return [Tagged(spool, text.tag) for text, spool in zip(self.training, self._spools, strict=True)]

    def findings(self) -> Findings:
        sources = [[source for source, _ in each.pairs] for each in validation_sets(self.texts, self._held_out)]
        wanted = set(chain.from_iterable(sources))
        seen = wanted.intersection(source for spool in self._spools for source, _ in spool) if wanted else set()
        return Findings(
            [list(islice(filter(all, spool), FIRST_PAIRS)) for spool in self._spools],
            self._held_out,
            sum(text.spool.size for text in self.training) - sum(spool.size for spool in self._spools),
            [sum(source in seen for source in each) for each in sources],
        )

    def target_bytes(self) -> float:
        """In an epoch."""
        return sum(passes * spool.target_bytes for passes, spool in zip(self._passes(), self._spools, strict=True))

    def sample(self, count: int) -> list[list[Pair]]:
        """About that many untagged pairs at most, by corpus. Each has the share that it has of an epoch."""
        sizes = [passes * spool.size for passes, spool in zip(self._passes(), self._spools, strict=True)]
        scale = min(count, sum(spool.size for spool in self._spools)) / max(sum(sizes), 1)
        return [spool.sample(round(size * scale), self.seed) for size, spool in zip(sizes, self._spools, strict=True)]

    def for_vocabulary(self) -> Iterable[Pair]:
        if len(self.training) == 1:
            return self.corpora()[0]
        samples = zip(self.training, self.sample(VOCABULARY_PAIRS), strict=True)
        return [pair for text, pairs in samples for pair in with_tag(text.tag, pairs)]

    def _passes(self) -> list[float]:
        return passes_in_an_epoch([max(spool.size, 1) for spool in self._spools], self.weights)

    @cached_property
    def _held_out(self) -> list[list[Pair]]:
        return [text.spool.held_out(text.holds_out, self.seed) if text.holds_out else [] for text in self.texts]

    @cached_property
    def _spools(self) -> list[Spool]:
        """No corpus keeps a source that any has held out."""
        held = {source for pairs in self._held_out for source, _ in pairs}
        return [without(held, text.spool) if held else text.spool for text in self.training]


def without(sources: set[str], whole: Spool) -> Spool:
    rest = Spool((pair for pair in whole if pair[0] not in sources), whole.name)
    if 2 * rest.size < whole.size:
        raise InputError(
            f"hold_out would leave {rest.size:,} of the {whole.size:,} pairs of {whole.name} to train on, as every "
            "pair with a held-out source goes. Hold out fewer."
        )
    return rest
