"""Learning a translator's shortlist from parallel text, or from its own translations."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.data.cleaning.lexicon import Lexicon
from keras_transformer.data.tokenizer.tags import tagged
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import WINDOW
from keras_transformer.support.errors import InputError
from keras_transformer.support.special_ids import END
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

SUGGESTIONS = 20  # for each source piece
HELD_OUT = 20  # one pair in so many tells how much the list covers
COVERAGE = 0.999  # of the held-out pieces. With less, many sentences are searched twice


class Learnt(NamedTuple):
    arrays: dict[str, np.ndarray]  # as `scoring.Shortlist` takes them
    coverage: float  # the share of held-out target pieces that their sources' lists hold
    served: float  # the share of held-out sentences that are searched with the list


def learn_shortlist(
    translator: Translator, sources: Sequence[str], targets: Sequence[str] | None = None, *, common: int | None = None
) -> Learnt:
    """With no `targets`, the translator writes them. By default `common` is the least that reaches `COVERAGE`."""
    if sum(map(bool, sources)) < HELD_OUT:
        raise InputError(f"A shortlist needs {HELD_OUT} sentences at the least, and thousands to be good. Give more.")
    if targets is None:
        targets = translator.translate_all(sources, shortlist=False)
    sides = _ids(translator.tokenizer, sources), _ids(translator.target_tokenizer, targets)
    pairs = [pair for pair in zip(*sides, strict=True) if all(pair)]
    held_out, rest = pairs[::HELD_OUT], [pair for at, pair in enumerate(pairs) if at % HELD_OUT]
    if not rest:
        raise InputError("The targets are empty, so there is nothing to learn a shortlist from. Check them.")

    suggested = _suggestions(rest, translator.tokenizer, translator.target_tokenizer)
    counts = Counter(piece for _, target in rest for piece in target)
    ranks = {piece: rank for rank, (piece, _) in enumerate(counts.most_common())}
    # For each held-out piece, how many common pieces its sentence's list needs in order to hold it.
    needs = np.concatenate(
        [
            np.where(np.isin(target, suggested[source]), 0, [ranks.get(piece, len(ranks)) + 1 for piece in target])
            for source, target in held_out
        ]
    )
    if common is None:
        common = int(np.quantile(needs, COVERAGE, method="higher"))
    coverage = float(np.mean(needs <= min(common, len(ranks))))
    if coverage < 0.99:
        logger.warning(f"The list lacks {1 - coverage:.1%} of the held-out pieces, so it may be slow. Give more text.")

    tag = translator.tokenizer.ids(tagged(translator._with_tag(translator.options).tag, ""))
    arrays = {"common": list(ranks)[:common], "suggested": suggested, "tag": tag}
    served = float(np.mean([suggested[source, -1].all() for source, _ in held_out]))
    return Learnt({name: np.array(ids, "int32") for name, ids in arrays.items()}, coverage, served)


def _ids(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    return [ids for at in range(0, len(texts), WINDOW) for ids in tokenizer.tokenize(texts[at : at + WINDOW]).to_list()]


def _suggestions(pairs: list[tuple[list[int], list[int]]], source: Tokenizer, target: Tokenizer) -> np.ndarray:
    """`[source vocabulary, 1 + SUGGESTIONS]`. Each piece suggests itself first, so that names can be copied."""
    suggested = np.zeros((source.vocab_size, 1 + SUGGESTIONS), "int32")
    places = {piece: at for at, piece in enumerate(target.pieces(range(target.vocab_size)))}
    suggested[:, 0] = [places.get(piece, 0) for piece in source.pieces(range(source.vocab_size))]

    def as_words(ids: list[int]) -> str:
        return " ".join(map(str, list(dict.fromkeys(ids))[:128]))

    # A lexicon learns from as many pairs as fit its memory, so a large corpus takes several, whose counts add up.
    waiting = [(as_words(left), as_words(right)) for left, right in pairs]
    counts = defaultdict[str, Counter[str]](Counter)
    while waiting:
        lexicon = Lexicon(waiting, str.split)
        for piece, translations in lexicon.translations(2 * SUGGESTIONS).items():
            counts[piece].update(translations)
        del waiting[: lexicon.pairs_learnt]
    for piece, translations in counts.items():
        best = [int(translation) for translation, _ in translations.most_common(SUGGESTIONS)]
        suggested[int(piece), 1:] = best + [END] * (SUGGESTIONS - len(best))
    return suggested
