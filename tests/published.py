"""Small checkpoints that transformers itself writes, with real SentencePiece models, in the published layouts."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M100_CODES
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

import keras_transformer as kt

PAIRS = [*kt.number_words(300), ("translate English to German French: A dog, 10²!", "Ein Hund läuft. Weiß?")]
LAYERS = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "dropout": 0.0, "max_position_embeddings": 200}
LAYERS |= {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in (("ffn_dim", 24), ("attention_heads", 2))}


def learn(path, texts, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=90,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(processor.vocab_size())]


def write(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def randomized(kind, config):
    """Every bias and norm too, which start as 0 and 1."""
    torch.manual_seed(0)
    model = kind(config).eval()
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if "embed_positions" not in name:
                weight += 0.2 * torch.randn_like(weight)
    return model


def both_sides():
    return [text for pair in PAIRS for text in pair]


def t5(folder, *, variant="t5"):
    pieces = learn(folder / "spiece.model", both_sides(), pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    write(folder, "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", "extra_ids": 4})
    tasks = {
        f"translation_en_to_{c}": {"prefix": f"translate English to {n}: "}
        for c, n in (("de", "German"), ("fr", "French"))
    }
    sizes = {"vocab_size": len(pieces) + 7, "d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    sizes |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "decoder_start_token_id": 0}
    if variant == "t5":
        model = randomized(
            transformers.T5ForConditionalGeneration, transformers.T5Config(**sizes, task_specific_params=tasks)
        )
    else:
        options = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
        prefix = "MT5" if variant == "mt5" else "T5"
        config = getattr(transformers, f"{prefix}Config")(**sizes, **options, task_specific_params=tasks)
        model = randomized(getattr(transformers, f"{prefix}ForConditionalGeneration"), config)
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder, max_shard_size="20KB")
    return model, transformers.AutoTokenizer.from_pretrained(folder), {"prefix": "translate English to German: "}


def marian(folder, *, tags=(), separate=False):
    sides = [
        learn(folder / f"{name}.spm", [pair[at] for pair in PAIRS]) for at, name in enumerate(("source", "target"))
    ]
    lists = sides if separate else [sorted({*sides[0], *sides[1]})] * 2
    source, target = (
        {piece: index for index, piece in enumerate(dict.fromkeys(["</s>", "<unk>", *pieces, *tags, "<pad>"]))}
        for pieces in ([piece for piece in each if piece != "<s>"] for each in lists)
    )
    write(folder, "vocab.json", source)
    if separate:
        write(folder, "target_vocab.json", target)
    settings = {"source_lang": "en", "target_lang": "gmw" if tags else "de", "separate_vocabs": separate}
    write(folder, "tokenizer_config.json", {"tokenizer_class": "MarianTokenizer", **settings})
    config = transformers.MarianConfig(
        **LAYERS,
        vocab_size=len(source),
        decoder_vocab_size=len(target),
        share_encoder_decoder_embeddings=not separate,
        scale_embedding=not separate,
        activation_function="swish",
        pad_token_id=min(len(source), len(target)) - 1 if separate else source["<pad>"],
        decoder_start_token_id=target["<pad>"],
    )
    model = randomized(transformers.MarianMTModel, config)
    model.save_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder), {"prefix": ">>deu<< " if tags else ""}


def m2m100(folder, *, nllb=False):
    pieces = learn(folder / "sentencepiece.bpe.model", both_sides(), model_type="bpe")
    if nllb:
        languages, tokens = ("eng_Latn", "deu_Latn"), NLLB_CODES
    else:
        languages, tokens = ("en", "de"), [f"__{code}__" for code in M2M100_CODES["m2m100"]]
        ordered = ["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:])]
        write(folder, "vocab.json", {piece: index for index, piece in enumerate(ordered)})
    write(folder, "special_tokens_map.json", {"additional_special_tokens": tokens})
    write(folder, "tokenizer_config.json", {"tokenizer_class": "NllbTokenizer" if nllb else "M2M100Tokenizer"})
    config = transformers.M2M100Config(**LAYERS, vocab_size=len(pieces) + len(tokens) + 9)
    model = randomized(transformers.M2M100ForConditionalGeneration, config)
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=languages[0], tgt_lang=languages[1])
    if nllb:  # the published tokenizer.json has the languages, which transformers does not take from the older file
        tokenizer.add_special_tokens({"extra_special_tokens": tokens})
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=languages[0], tgt_lang=languages[1])
    return model, tokenizer, {"forced": 1}


def bart(folder):
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(both_sides(), 320, special_tokens=["<s>", "<pad>", "</s>", "<unk>"], show_progress=False)
    pairs.save_model(str(folder))
    model = randomized(
        transformers.BartForConditionalGeneration, transformers.BartConfig(**LAYERS, vocab_size=pairs.get_vocab_size())
    )
    model.generation_config.forced_bos_token_id = 0
    model.save_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder), {"forced": 1}


def mbart(folder, *, fifty=False):
    pieces, codes = learn(folder / "sentencepiece.bpe.model", both_sides()), MBART50_CODES if fifty else MBART_CODES
    kind = transformers.MBart50Tokenizer if fifty else transformers.MBartTokenizer
    write(folder, "tokenizer_config.json", {"tokenizer_class": kind.__name__})
    config = transformers.MBartConfig(**LAYERS, vocab_size=len(pieces) + len(codes) + 2, scale_embedding=True)
    model = randomized(transformers.MBartForConditionalGeneration, config)
    model.save_pretrained(folder)
    tokenizer = kind.from_pretrained(folder, src_lang="en_XX", tgt_lang="de_DE")
    start = tokenizer.convert_tokens_to_ids("</s>" if fifty else "de_DE")
    model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = start
    return model, tokenizer, {"forced": int(fifty)}
