"""The published model in transformers on PyTorch. It gets our ids, as their values cost nothing."""

import torch
import transformers
from turns import TASK, batches, take_turns

model = transformers.AutoModelForSeq2SeqLM.from_pretrained(TASK["published"]).train()
optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
triples, tokens = batches()


def one_round(_):
    for triple in triples:
        source, _, labels = (torch.from_numpy(ids).long() for ids in triple)
        model(source, source != 0, labels=labels.masked_fill(labels == 0, -100), use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return tokens


take_turns(one_round)
