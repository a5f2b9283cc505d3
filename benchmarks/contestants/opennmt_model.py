"""OpenNMT-tf's Transformer at the task's sizes."""

import opennmt
from turns import TASK


def build(params, **options):
    config = TASK["config"]
    model = opennmt.models.Transformer(
        *(opennmt.inputters.WordEmbedder(config["d_model"]) for _ in range(2)),
        num_layers=(config["encoder_layers"], config["decoder_layers"]),
        num_units=config["d_model"],
        num_heads=config["num_heads"],
        ffn_inner_dim=config["d_ff"],
        dropout=config["dropout"],
        attention_dropout=0,
        ffn_dropout=0,
        share_embeddings=opennmt.models.EmbeddingsSharingLevel.ALL,
        pre_norm=config["norm_first"],
        **options,
    )
    model.initialize({"source_vocabulary": TASK["vocabulary"], "target_vocabulary": TASK["vocabulary"]}, params)
    return model
