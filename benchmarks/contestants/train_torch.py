import torch
from turns import TASK, batches, take_turns

config = TASK["config"]
width = config["d_model"]
sizes = (config[name] for name in ("num_heads", "encoder_layers", "decoder_layers", "d_ff", "dropout"))
stack = torch.nn.Transformer(width, *sizes, batch_first=True, norm_first=config["norm_first"])
for module in stack.modules():  # the paper drops neither attention weights nor the hidden layer
    if isinstance(module, torch.nn.MultiheadAttention):
        module.dropout = 0.0
    elif hasattr(module, "linear1"):
        module.dropout = torch.nn.Identity()
table = torch.nn.Parameter(torch.randn(config["vocab_size"], width) * width**-0.5)
positions = torch.randn(1024, width)  # their values cost nothing
optimizer = torch.optim.Adam([table, *stack.parameters()], 1e-4, (0.9, 0.98), 1e-9, fused=True)
triples, tokens = batches()


def embed(ids):
    x = torch.nn.functional.embedding(ids, table) * width**0.5 + positions[: ids.shape[1]]
    return torch.nn.functional.dropout(x, config["dropout"])


def one_round(_):
    for triple in triples:
        source, target, labels = (torch.from_numpy(ids).long() for ids in triple)
        future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1)
        masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0, "tgt_mask": future}
        hidden = stack(embed(source), embed(target), tgt_is_causal=True, **masks)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            hidden[labels != 0] @ table.T, labels[labels != 0], label_smoothing=0.1
        ).backward()
        optimizer.step()
    return tokens


take_turns(one_round)
