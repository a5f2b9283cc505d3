"""A tokenizer as the files that transformers reads, under the published ids, with any pieces that fine-tuning added."""

import base64
from typing import Any

import sentencepiece
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from keras_transformer.data.tokenizer.model_file import BPE, UNIGRAM
from keras_transformer.data.tokenizer.segmenter import LINE_BREAK
from keras_transformer.data.tokenizer.tags import tagged
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import Vocabulary
from keras_transformer.pretrained.building import FIRST_TOKEN
from keras_transformer.pretrained.fairseq import FIRST_PIECES
from keras_transformer.pretrained.m2m100 import LANGUAGE_TOKEN
from keras_transformer.pretrained.mbart import LANGUAGE_TOKENS
from keras_transformer.support.languages import Languages
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN

Files = dict[str, Any]  # by name, bytes or what to write as JSON


def published_ids(tokenizer: Tokenizer) -> list[int]:
    """For each of our ids. M2M100's tokenizer numbers its languages after its pieces, so new pieces move them up."""
    ids, vocabulary = tokenizer.original_ids(range(tokenizer.vocab_size)), tokenizer.vocabulary
    if not (vocabulary and (languages := _m2m100_languages(vocabulary))):
        return ids
    first, controls = ids[vocabulary.pieces.index(languages[0])], set(vocabulary.controls)
    last = {index for index, piece in zip(ids, vocabulary.pieces, strict=True) if index >= first and piece in controls}
    moved = {index: at for at, index in enumerate(sorted(set(ids), key=lambda index: (index in last, index)))}
    return [moved[index] for index in ids]


def typed_prefix(tokenizer: Tokenizer, tag: str | None) -> str:
    """What a caller must put before each text: T5's task, Marian's language, and a tag. Its tokenizer adds the rest."""
    pieces = [piece for piece in tokenizer.pieces(tokenizer.source_prefix) if not _is_added_by_tokenizer(piece)]
    return f"{''.join(pieces).replace('▁', ' ')} {tagged(tag, '')}".lstrip()


def tokenizer_files(source: Tokenizer, target: Tokenizer, kind: str, languages: Languages, *, separate: bool) -> Files:
    """The tokenizer decides its class, and not the network, which may have been trained anew."""
    tokens, ids, vocabulary = _tokens(source), published_ids(source), source.vocabulary
    controls = {*FIRST_PIECES, *LANGUAGE_TOKENS, *(vocabulary.controls if vocabulary else ())}
    words = {LINE_BREAK, *(vocabulary.added if vocabulary else ())} - controls
    added = {
        index: {"content": token, "special": token in controls}
        | dict.fromkeys(("normalized", "single_word", "lstrip", "rstrip"), False)
        for token, index in tokens.items()
        if (token in controls or token in words) and not separate  # they would hide the target's own ids
    }
    special = [token["content"] for token in added.values() if token["special"]]
    settings: dict[str, Any] = {"added_tokens_decoder": added, "clean_up_tokenization_spaces": False}
    spelling = list(tokens)
    before, after, forced = (
        [spelling[ids[index]] for index in each if _is_added_by_tokenizer(spelling[ids[index]])]
        for each in (source.source_prefix, source.source_suffix, source.target_prefix)
    )

    if vocabulary and (codes := _m2m100_languages(vocabulary)):
        settings.update(tokenizer_class="M2M100Tokenizer", language_codes="wmt21" if len(codes) == 8 else "m2m100")
        settings.update(
            src_lang=before[0][2:-2], tgt_lang=(forced or before)[0][2:-2], additional_special_tokens=special
        )
        pieces = {token: index for token, index in tokens.items() if index < tokens[codes[0]]}
        return {"sentencepiece.bpe.model": source.model, "vocab.json": pieces, "tokenizer_config.json": settings}
    if source.is_byte_level:
        settings.update(tokenizer_class="BartTokenizer", add_prefix_space=_adds_space(source))
    elif after:
        settings.update(tokenizer_class="MBartTokenizer", src_lang=after[0], tgt_lang=spelling[ids[START]])
    elif forced:
        name = "MBart50Tokenizer" if forced[0] in LANGUAGE_TOKENS else "NllbTokenizer"
        settings.update(tokenizer_class=name, src_lang=before[0], tgt_lang=forced[0])
    elif kind in ("t5", "mt5") and ids[UNKNOWN] == 2:
        settings.update(tokenizer_class="T5Tokenizer", extra_ids=sum("<extra_id_" in token for token in tokens))
    else:  # Marian's runs SentencePiece itself, so it suits ours too
        settings.update(tokenizer_class="MarianTokenizer", separate_vocabs=separate, additional_special_tokens=special)
        settings.update(source_lang=languages[0], target_lang=languages[1])
        files = {"source.spm": source.model, "target.spm": target.model, "vocab.json": tokens}
        return {
            **files,
            **({"target_vocab.json": _tokens(target)} if separate else {}),
            "tokenizer_config.json": settings,
        }

    content = {
        "version": "1.0",
        "added_tokens": [{"id": index, **token} for index, token in added.items()],
        **(_byte_pairs(source, tokens) if source.is_byte_level else _sentencepiece(source, tokens, controls)),
        "post_processor": _template([*before, None, "</s>", *after], tokens),
    }
    return {"tokenizer.json": content, "tokenizer_config.json": settings}


def _is_added_by_tokenizer(piece: str) -> bool:
    return piece in ("<s>", FIRST_TOKEN, *LANGUAGE_TOKENS) or bool(LANGUAGE_TOKEN.fullmatch(piece))


def _m2m100_languages(vocabulary: Vocabulary) -> list[str]:
    return [token for token in vocabulary.controls if token.startswith("__") and LANGUAGE_TOKEN.fullmatch(token)]


def _adds_space(tokenizer: Tokenizer) -> bool:
    return tokenizer.pieces(tokenizer.ids("a"))[0] != "a"


def _tokens(tokenizer: Tokenizer) -> dict[str, int]:
    """Each published token and its id, in order. The import renamed those that have one of our special roles."""
    ids, pieces = published_ids(tokenizer), tokenizer.pieces(range(tokenizer.vocab_size))
    names = dict(zip(ids, pieces, strict=True))
    if tokenizer.source_suffix:  # mBART-25 starts with the target's language
        names[ids[START]] = next(token for token in LANGUAGE_TOKENS if token not in pieces)
    names |= {ids[role]: pieces[role] for role in (PAD, UNKNOWN, END)}
    if "<s>" not in names.values() and ids[PAD] == 1:  # fairseq's first token
        names |= {index: "<s>" for index, name in names.items() if name in (FIRST_TOKEN, "<unused_0>")}
    return {names[index]: index for index in sorted(names)}


def _byte_pairs(tokenizer: Tokenizer, tokens: dict[str, int]) -> dict[str, Any]:
    step = {"type": "ByteLevel", "add_prefix_space": _adds_space(tokenizer), "trim_offsets": True}
    model = {"type": "BPE", "vocab": tokens, "merges": tokenizer.model.decode().splitlines()[1:]}
    return {"pre_tokenizer": step, "model": model, "decoder": step}


def _sentencepiece(tokenizer: Tokenizer, tokens: dict[str, int], controls: set[str]) -> dict[str, Any]:
    processor = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
    scores = dict(zip(tokens, processor.get_score(processor.piece_to_id(list(tokens))), strict=True))
    model: dict[str, Any] = {"type": "Unigram", "unk_id": tokens["<unk>"], "vocab": list(scores.items())}
    if _field(_field(tokenizer.model, 2), 3, UNIGRAM) == BPE:  # trainer_spec.model_type
        # SentencePiece joins any two neighbours that spell a piece, the best piece first
        ranked = sorted((token for token in tokens if token not in controls), key=lambda token: -scores[token])
        halves = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
        merges = [" ".join(pair) for pair in halves if pair[0] in tokens and pair[1] in tokens]
        model = {"type": "BPE", "unk_token": "<unk>", "fuse_unk": True, "vocab": tokens, "merges": merges}
    rules = _field(_field(tokenizer.model, 3), 2)  # normalizer_spec.precompiled_charsmap
    normalizer = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()} if rules else None
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    words = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
    return {"normalizer": normalizer, "pre_tokenizer": words, "model": model, "decoder": spaces}


def _field(message: bytes, number: int, default: Any = b"") -> Any:
    fields = UnknownFieldSet(Empty.FromString(message))
    return next((each.data for each in fields if each.field_number == number), default)


def _template(framing: list[str | None], tokens: dict[str, int]) -> dict[str, Any]:
    """None stands for the text."""
    parts = [{"SpecialToken" if token else "Sequence": {"id": token or "A", "type_id": 0}} for token in framing]
    special = {token: {"id": token, "ids": [tokens[token]], "tokens": [token]} for token in framing if token}
    pair = [*parts, {"Sequence": {"id": "B", "type_id": 0}}]
    return {"type": "TemplateProcessing", "single": parts, "pair": pair, "special_tokens": special}
