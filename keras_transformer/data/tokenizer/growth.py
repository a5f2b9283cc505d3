"""New pieces for a fine-tuning corpus. Each holds a character that had no piece, so other text keeps its ids."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import sentencepiece

from keras_transformer.data.tokenizer.model_file import piece_fields
from keras_transformer.data.tokenizer.segmenter import learn_pieces
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.special_ids import END

# A rarer character would hardly be learnt. While it has no piece, text handling carries it past the model.
LEAST_COUNT = 10
NEW_SCRIPT_SHARE = 0.01  # rarer letters stay alone, just where the model has learnt to write its unknown token
LETTERS_FOR_A_PIECE = 500  # of a new script, in the corpus
MOST_NEW_PIECES = 8000
SPECIAL_AND_BYTE_PIECES = 260
UNKNOWN_PENALTY = 10  # SentencePiece scores an unknown character this far below its least likely piece


def new_pieces(tokenizer: Tokenizer, texts: Sequence[str], room: int | None = None) -> list[str]:
    """The characters that `texts` need, commonest first, and then longer pieces of a new script.

    With `room`, there are as many as fit: rare characters too, and those that could be spelt in bytes.
    """
    old = _text_pieces(tokenizer)
    if tokenizer.is_byte_level or (room is None and "<0x80>" in old):
        return []
    normalized = _processor(tokenizer).normalize(list(texts))
    least = 1 if room else min(LEAST_COUNT, len(texts) / 2000)
    counts = Counter("".join(normalized))
    characters = [each for each, count in counts.most_common() if count >= least and each not in old and each > " "]

    # A letter that lies inside an old piece is not foreign: a new piece with it could take that one's place.
    foreign = set(filter(str.isalpha, characters)) - set("".join(old))
    if room is None:
        letters = sum(counts[each] for each in foreign)
        is_new_script = letters > NEW_SCRIPT_SHARE * counts.total()
        room = min(MOST_NEW_PIECES, len(characters) + is_new_script * letters // LETTERS_FOR_A_PIECE)
    if not foreign or room <= len(characters):
        return characters[:room]
    words = [word[:1000] for text in normalized for word in text.split("▁") if not foreign.isdisjoint(word)]
    # Some of what is learnt has only old characters.
    learnt = Tokenizer(
        learn_pieces(words, SPECIAL_AND_BYTE_PIECES + len(counts) + 2 * min(room, 10**6), no_break_spaces=True)
    )
    longer = [piece for piece in learnt.pieces(range(SPECIAL_AND_BYTE_PIECES, learnt.vocab_size)) if piece[1:]]
    return [*characters, *(piece for piece in longer if not foreign.isdisjoint(piece))][:room]


def grown(tokenizer: Tokenizer, pieces: Sequence[str]) -> Tokenizer:
    """With ids for `pieces` after its own. A byte-level one can gain only a line break, and needs no id for it."""
    if not pieces:
        return tokenizer
    if tokenizer.is_byte_level:
        return Tokenizer(tokenizer.model.replace(b"\n", b" line_breaks\n", 1), vocabulary=tokenizer.vocabulary)
    processor, vocabulary = _processor(tokenizer), tokenizer.vocabulary
    numbers = list(range(processor.vocab_size()))
    # A new character costs what an unknown one did, so the old pieces around it stay. Longer pieces keep their order.
    score, known = min(processor.get_score(numbers)) - UNKNOWN_PENALTY, set(processor.id_to_piece(numbers))
    fields = [
        piece_fields(piece, score * (1 + rank / 1e5) if piece[1:] else score)
        for rank, piece in enumerate(pieces)
        if piece not in known
    ]
    if vocabulary:
        first = max(vocabulary.original_ids) + 1
        original_ids = (*vocabulary.original_ids, *range(first, first + len(pieces)))
        vocabulary = dataclasses.replace(vocabulary, pieces=(*vocabulary.pieces, *pieces), original_ids=original_ids)
    return Tokenizer(b"".join([tokenizer.model, *fields]), vocabulary=vocabulary)


def is_grown_from(tokenizer: Tokenizer, old: Tokenizer) -> bool:
    ids = range(old.vocab_size)
    return tokenizer.vocab_size >= old.vocab_size and tokenizer.pieces(ids) == old.pieces(ids)


def _text_pieces(tokenizer: Tokenizer) -> set[str]:
    controls = tokenizer.vocabulary.controls if tokenizer.vocabulary else ()
    return set(tokenizer.pieces(range(END + 1, tokenizer.vocab_size))).difference(controls)


def _processor(tokenizer: Tokenizer) -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
