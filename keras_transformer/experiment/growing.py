"""Growing a translator's vocabulary for fine-tuning: new pieces, and rows for them in its tables."""

import logging
from collections.abc import Sequence

import numpy as np

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.tokenizer.growth import grown, new_pieces
from keras_transformer.data.tokenizer.segmenter import LINE_BREAK, are_line_breaks_usual
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.experiment.settings import Settings
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import listed
from keras_transformer.support.special_ids import UNKNOWN

logger = logging.getLogger(__name__)

HINT = 0.3  # with less, T5 cannot tell Ä from Ö at first. With more, it writes them where they do not belong


def grown_tokenizers(parent: Stored, pairs: Sequence[Pair], settings: Settings) -> tuple[Tokenizer, Tokenizer]:
    source, target = parent.tokenizer, parent.target_tokenizer
    sources, targets = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    line_break = not target.line_breaks and are_line_breaks_usual(sum(LINE_BREAK in t for t in targets), len(targets))
    if parent.model.config.target_vocab_size:
        for_source = _pieces(source, sources, settings.vocab_size, line_break=False)
        for_target = _pieces(target, targets, settings.target_vocab_size, line_break=line_break)
        return grown(source, for_source), grown(target, for_target)
    pieces = _pieces(target, sources + targets, settings.vocab_size, line_break=line_break)
    larger = grown(source, pieces)
    return larger, larger if target is source else grown(target, pieces)  # two segmenters can share a table


def _pieces(tokenizer: Tokenizer, texts: list[str], most: int | None, *, line_break: bool) -> list[str]:
    size, first = tokenizer.vocab_size, [LINE_BREAK] * line_break
    if most is not None and (most <= size or tokenizer.is_byte_level):
        if most != size:
            reason = "cannot shrink" if most < size else "spells any text already"
            logger.warning(f"The vocabulary keeps its {size:,} pieces, and not {most:,}, as it {reason}.")
        return first if tokenizer.is_byte_level else []
    if pieces := first + new_pieces(tokenizer, texts, most and most - size - len(first)):
        logger.info(f"The vocabulary gains {listed(map(repr, pieces), 10)}.")
    return pieces


def with_new_rows(weight: np.ndarray, old: Tokenizer, new: Tokenizer, seed: int) -> np.ndarray:
    """A table or an output bias. A new piece starts near what the model read and wrote in its place.

    That is the unknown token, or bytes. A hint tells the pieces apart: the same in lower case, or else chance.
    """
    pieces = new.pieces(range(old.vocab_size, new.vocab_size))
    if weight.ndim == 1:
        return np.pad(weight, (0, len(pieces)))
    ids = {piece: index for index, piece in enumerate(old.pieces(range(old.vocab_size)))}
    mean, spread, generator = weight.mean(axis=0), weight.std(axis=0), np.random.default_rng(seed)
    rows = []
    for piece, before in zip(pieces, old.tokenize(pieces).to_list(), strict=True):
        before = [index for index in before if index != ids.get("▁")] or [UNKNOWN]
        lower = [ids[each] for each in (piece.lower(), f"▁{piece.lower()}") if each in ids]
        hint = weight[lower].mean(axis=0) - mean if lower else generator.normal(0, spread)
        rows.append(weight[before].mean(axis=0) + HINT * hint)
    return np.concatenate([weight, rows], dtype=weight.dtype)
