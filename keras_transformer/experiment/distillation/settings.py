"""The settings of `distill`: its own, and those of `train` that the teacher leaves open."""

import dataclasses
from dataclasses import dataclass

from keras_transformer.experiment.settings import MODEL_FIELDS, Settings
from keras_transformer.support.options import check_fields, option

NOT_FOR_A_STUDENT = (
    *("mix", "weight", "preset", "init_from", "lora_rank"),
    *("tokenizer_from", "vocab_size", "target_vocab_size"),
)
SIZES = ("encoder_layers", "decoder_layers", "d_model", "d_ff", "num_heads", "dropout")


@dataclass(frozen=True, kw_only=True)
class Decoding:
    teacher_beam_size: int | None = option(
        None, "The beam that the teacher translates with. By default its own.", minimum=1, maximum=256
    )
    beam_size: int | None = option(
        None, "The beam to save with the student. By default validation chooses 1, 2 or 4.", minimum=1, maximum=256
    )

    text_handling: bool | None = option(
        None, "Every kind of text handling, and the checks, for the teacher and the student. By default the teacher's."
    )

    def __post_init__(self) -> None:
        check_fields(self)


FIELDS = [
    *(field for field in dataclasses.fields(Settings) if field.name not in NOT_FOR_A_STUDENT),
    *(field for field in MODEL_FIELDS if field.name in SIZES),
    *dataclasses.fields(Decoding),
]
