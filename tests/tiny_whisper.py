"""A random Whisper as transformers saves one, with windows of 2 s."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

FIXTURE = Path(__file__).parent / "fixtures/speech-1"
CONTROLS = "endoftext startoftranscript en de translate transcribe nospeech notimestamps".split()
WIDTH = 8


def write_whisper(folder, generation=None, more_config=None):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    pieces = [*map(chr, printable), *map(chr, range(256, 256 + 256 - len(printable)))]
    controls = [{"content": f"<|{name}|>", "id": 256 + at} for at, name in enumerate(CONTROLS)]
    vocab_size = 256 + len(CONTROLS) + 1501
    config = {"model_type": "whisper", "vocab_size": vocab_size, "d_model": WIDTH, "activation_function": "gelu"}
    config |= {"num_mel_bins": 80, "max_source_positions": 100, "max_target_positions": 24, "dropout": 0.0}
    config |= {
        "eos_token_id": 256,
        "decoder_start_token_id": 257,
        "suppress_tokens": [*range(64), *range(90, 256)],
        "begin_suppress_tokens": [256],
    }
    shapes = {"encoder.conv1": (WIDTH, 80, 3), "encoder.conv2": (WIDTH, WIDTH, 3)}
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        config |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": WIDTH, f"{stack}_attention_heads": 2}
        matrices = ["fc1", "fc2", *(f"{each}.{part}_proj" for each in attentions for part in ("q", "k", "v", "out"))]
        shapes |= {f"{stack}.layers.0.{name}": (WIDTH, WIDTH) for name in matrices}
        shapes |= {f"{stack}.layers.0.{name}_layer_norm": (WIDTH,) for name in (*attentions, "final")}
        shapes[f"{stack}.layer_norm"] = (WIDTH,)
    weights = {f"{name}.weight": shape for name, shape in shapes.items()}
    weights |= {f"{name}.bias": (WIDTH,) for name in shapes if not name.endswith("k_proj")}
    tables = {"encoder.embed_positions": 100, "decoder.embed_positions": 24, "decoder.embed_tokens": vocab_size}
    weights |= {f"{name}.weight": (rows, WIDTH) for name, rows in tables.items()}

    folder.mkdir()
    random = np.random.default_rng(0)
    arrays = {f"model.{name}": random.normal(0, 0.7, shape).astype(np.float32) for name, shape in weights.items()}
    save_file(arrays, folder / "model.safetensors")
    model = {"vocab": {piece: at for at, piece in enumerate(pieces)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, "added_tokens": controls}))
    (folder / "config.json").write_text(json.dumps(config | (more_config or {})))
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder
