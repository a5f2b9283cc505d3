"""An imported T5 beside transformers, on real text: token ids, log-probabilities and greedy output."""

import argparse

import numpy as np
import torch
import transformers

import keras_transformer as kt

PREFIX, BATCH = "translate English to German: ", 25


def their_scores(model, tokenizer, pairs):
    sources, targets = zip(*pairs, strict=True)
    batch = tokenizer([PREFIX + text for text in sources], text_target=targets, padding=True, return_tensors="pt")
    log_probs = model(**batch).logits.log_softmax(-1).gather(-1, batch["labels"][..., None])[..., 0]
    return (log_probs.double() * (batch["labels"] != tokenizer.pad_token_id)).sum(1).tolist()


def their_greedy(model, tokenizer, pairs):
    batch = tokenizer([PREFIX + source for source, _ in pairs], padding=True, return_tensors="pt")
    outputs = model.generate(**batch, num_beams=1, max_new_tokens=200).tolist()
    return [[token for token in row if token != tokenizer.pad_token_id] for row in outputs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", help="English, one sentence a line.")
    parser.add_argument("target", help="Its German.")
    parser.add_argument("--every", type=int, default=1, help="Run the models on every n-th pair. Ids are for all.")
    arguments = parser.parse_args()
    ours = kt.Translator.from_pretrained(arguments.model, prefix=PREFIX)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(arguments.model).eval()

    pairs = list(kt.Corpus.from_files(arguments.source, arguments.target))
    texts = [text for pair in pairs for text in pair]
    ids = map(ours.tokenizer.original_ids, ours.tokenizer.tokenize(texts).to_list())
    same = sum(a == b for a, b in zip(ids, tokenizer(texts, add_special_tokens=False)["input_ids"], strict=True))
    print(f"The same ids: {same:,} of {len(texts):,} texts", flush=True)

    pairs = sorted(pairs[:: arguments.every], key=lambda pair: len(pair[0]))
    with torch.no_grad():
        scores, outputs = (
            [each for at in range(0, len(pairs), BATCH) for each in work(model, tokenizer, pairs[at : at + BATCH])]
            for work in (their_scores, their_greedy)
        )
    sources, targets = zip(*pairs, strict=True)
    difference = np.abs(np.subtract(ours.score(sources, targets), scores)).max()
    print(f"The largest difference in log-probability: {difference:.1e}")
    index = {piece: at for at, piece in enumerate(ours.tokenizer.pieces(range(ours.tokenizer.vocab_size)))}
    found = (
        ours.tokenizer.original_ids(map(index.get, best.pieces))
        for (best,) in ours.candidates(sources, beam_size=1, max_length=200)
    )
    print(f"The same greedy output: {sum(a == b for a, b in zip(found, outputs, strict=True)):,} of {len(pairs):,}")


if __name__ == "__main__":
    main()
