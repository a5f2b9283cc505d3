"""The work that every contestant gets: Multi30k batches and sentences, and one model in each one's format."""

import dataclasses
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
from race import WORK

import keras_transformer as kt
from keras_transformer.data.corpus.named import named_corpus
from keras_transformer.layers.names import named_weights
from keras_transformer.layers.positions import sinusoids


def training_task(preset, tokenizer, data_dir):
    task, batches = some_batches({"tiny": 12, "base": 2}[preset], 2048, tokenizer, data_dir)
    config = kt.TransformerConfig.preset(preset, vocab_size=tokenizer.vocab_size, dropout=0.1)
    task.update(config=dataclasses.asdict(config), vocabulary=_opennmt_vocabulary(tokenizer))
    return task, _matmul_flops(config, batches)


def some_batches(count, tokens, tokenizer, data_dir):
    dataset = kt.make_dataset(named_corpus("multi30k:en-de", "train", data_dir), tokenizer, batch_tokens=tokens)
    batches = list(islice(dataset.as_numpy_iterator(), count))
    np.savez(WORK / "batches.npz", *(ids for x, y in batches for ids in (*x, y)))
    return {"batches": str(WORK / "batches.npz"), "count": count}, batches


def validation_texts(data_dir):
    return [source for source, _ in named_corpus("multi30k:en-de", "validation", data_dir)]


def decoding_task(translator, texts, alone, batched):
    """So many of `texts` come one at a time, and so many in batches. The peers get pieces."""
    tokenizer, texts = translator.tokenizer, texts[:batched]
    pieces = [tokenizer.pieces(ids) for ids in tokenizer.tokenize(texts).to_list()]
    if tokenizer.vocabulary:
        pieces = [[*tokenizer.vocabulary.source_prefix, *each] for each in pieces]
    return {
        "sentences": {"1": alone, "32": batched},
        "texts": texts,
        "pieces": pieces,
        "translator": str(translator.folder),
    }


def exported(translator, name, **options):
    shutil.rmtree(WORK / "exports" / name, ignore_errors=True)
    return str(translator.export(WORK / "exports" / name, **options))


def exported_by(checkout, folder, name):
    """The same export with no text handling, by the code of another checkout."""
    shutil.rmtree(WORK / "exports" / name, ignore_errors=True)
    command = [sys.executable, "-m", "keras_transformer", "export", folder.resolve(), WORK / "exports" / name]
    command += ["--no-text-handling", "--beam-size", "4", "--length-penalty", "0.6"]
    return subprocess.check_output(command, cwd=checkout, text=True).strip()


def for_ctranslate2(translator, name, kinds=("float32", "int8")):
    return {kind: exported(translator, f"{name}-{kind}", format="ctranslate2", quantization=kind) for kind in kinds}


def for_opennmt(translator):
    weights = {name: weight.numpy() for name, weight in named_weights(translator.model).items()}
    table = weights["embedding/table"][_opennmt_order(translator.tokenizer)]
    np.savez(WORK / "weights.npz", **weights, table=table, positions=sinusoids(256, table.shape[1]))
    task = {"weights": str(WORK / "weights.npz"), "config": dataclasses.asdict(translator.model.config)}
    return {**task, "vocabulary": _opennmt_vocabulary(translator.tokenizer)}


def _opennmt_order(tokenizer):
    """OpenNMT-tf wants padding, start and end first, and adds the unknown token last itself."""
    return [0, *range(2, tokenizer.vocab_size), 1]


def _opennmt_vocabulary(tokenizer):
    pieces = ["<blank>", *tokenizer.pieces(_opennmt_order(tokenizer)[1:-1])]
    (WORK / "vocabulary.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    return str(WORK / "vocabulary.txt")


def _matmul_flops(config, batches):
    """Of the weights' products on real tokens: 2 for each weight forward, and 4 backward."""
    square, wide = config.d_model**2, 2 * config.d_model * config.d_ff
    per_source = config.encoder_layers * (4 * square + wide) + config.decoder_layers * 2 * square
    per_target = config.decoder_layers * (6 * square + wide) + config.d_model * config.vocab_size
    return 6 * sum(per_source * np.count_nonzero(x[0]) + per_target * np.count_nonzero(y) for x, y in batches)
