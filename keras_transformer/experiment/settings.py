"""Every setting of a run, and their TOML form."""

import dataclasses
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import tomli_w

from keras_transformer.config import PRESETS, TransformerConfig
from keras_transformer.decoding.options import DecodingOptions, handling_options
from keras_transformer.evaluation.scores import TOKENIZERS
from keras_transformer.experiment.corpus_settings import IN_PYTHON, CorpusSettings, as_declared
from keras_transformer.support.errors import InputError
from keras_transformer.support.lines import read_lines
from keras_transformer.support.options import check_names, field_names, option
from keras_transformer.training import STRATEGIES

PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
PARTS = ("encoder", "decoder", "embeddings")
SPEECH_SCORES = ("wer", "cer")
SCORES = ("bleu", "chrf", "exact_match", "rouge", *SPEECH_SCORES, "loss", "custom")
LOWER_IS_BETTER = ("loss", *SPEECH_SCORES)
SET_BY_TOKENIZER = ("vocab_size", "target_vocab_size", "start_id", "end_id", "pad_id")
MODEL_FIELDS = [field for field in dataclasses.fields(TransformerConfig) if field.name not in SET_BY_TOKENIZER]
MODEL_NAMES = [field.name for field in MODEL_FIELDS]
# Each row lists ways to say the same thing.
ALTERNATIVES = (
    ({"epochs"}, {"steps"}),
    ({"init_from"}, {"tokenizer_from"}),
    ({"source", "target"}, {"table"}, {"dataset"}),
    ({"valid_source", "valid_target"}, {"valid_table"}),
)


@dataclass(frozen=True, kw_only=True)
class Settings(CorpusSettings):
    """None leaves a choice to the preset."""

    mix: tuple[dict[str, Any], ...] = option(
        (), "Another corpus, as in source=a.en,target=a.fr,tag=fr,weight=2. Repeat it for several."
    )
    out: str | None = option(None, "The folder for the model, its checkpoints and its logs.")

    preset: str | None = option(
        None, "The sizes, and settings to suit. By default tiny, or as --init-from.", choices=PRESETS
    )
    init_from: str | None = option(None, "Fine-tune this model: take its sizes, weights and tokenizer.")
    lora_rank: int | None = option(None, "Fine-tune only adapters of this rank, and merge them at the end.", minimum=1)
    freeze: tuple[str, ...] = option(
        (), "A part that fine-tuning leaves as it is. Repeat it for several.", choices=PARTS
    )
    language: str | None = option(None, "For speech, the language of the clips. By default it is detected.")
    tokenizer_from: str | None = option(None, "Take this translator's tokenizer, as an ensemble needs.")
    vocab_size: int | None = option(
        None,
        "The most pieces in the vocabulary. By default 8,000, or with --init-from as many more as the corpus needs.",
        minimum=1,
    )
    target_vocab_size: int | None = option(None, "Give the target a vocabulary of its own, this large.", minimum=1)
    max_length: int = option(256, "Drop training pairs with more pieces than this on a side.", minimum=1)
    truncate: bool = option(False, "Cut a source that is longer than --max-length, and keep its pair.")

    epochs: int | None = option(None, "Passes over the corpus.", minimum=1)
    steps: int | None = option(None, "Updates, in place of --epochs.", minimum=1)
    seed: int = option(1, "Seeds the weights, the batches and dropout.", minimum=0, below=2**32)
    batch_tokens: int | None = option(None, "The most tokens on a side of a batch, over all devices.", minimum=1)
    accumulation_steps: int = option(1, "Batches that make up one update.", minimum=1)
    optimizer: str | None = option(
        None, "Muon updates the layers' matrices, and leaves the rest to Adam.", choices=("adam", "muon")
    )
    schedule: str | None = option(None, "How the rate falls after warm-up.", choices=("inverse_sqrt", "linear"))
    learning_rate: float | None = option(None, "The rate at the end of warm-up.", above=0)
    warmup_steps: int | None = option(None, "Updates over which the rate rises.", minimum=1)
    label_smoothing: float = option(0.1, "The share of each target spread over the vocabulary.", minimum=0, below=1)
    weight_decay: float | None = option(None, "Decoupled weight decay on the matrices.", minimum=0)
    token_dropout: float = option(0.0, "The share of input pieces hidden from the model.", minimum=0, below=1)
    clip_norm: float | None = option(None, "Clip the gradient to this global norm.", above=0)
    ema: float | None = option(None, "Deliver a moving average of the weights, with this momentum.", above=0, below=1)

    strategy: str = option("auto", "How to use the devices.", choices=STRATEGIES)
    precision: str = option("float32", "The dtype policy. Mixed ones pay on GPUs and TPUs.", choices=PRECISIONS)
    xla: bool = option(
        False, "On TensorFlow, compile the step with XLA, for a few fixed batch shapes. JAX always does."
    )
    recompute: bool = option(False, "Run each layer again for its gradient: the same update in less memory.")

    checkpoint_every: int = option(1000, "Updates between checkpoints. Each epoch also ends with one.", minimum=1)
    average_checkpoints: int = option(1, "Deliver the mean of this many last checkpoints.", minimum=1)
    validate_every: int | None = option(None, "Updates between validations. By default each epoch.", minimum=1)
    patience: int | None = option(None, "Stop after this many validations with no better score.", minimum=1)
    best_by: str | None = option(
        None,
        "The score that best/ and --patience follow. By default bleu or wer. custom is a function, in Python.",
        choices=SCORES,
    )
    valid_tokenize: str | None = option(
        None, "sacreBLEU's tokenizer for validation. By default the targets' script decides.", choices=TOKENIZERS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs and self.steps:
            raise InputError("Both epochs and steps are set. Give one.")
        if self.ema and self.average_checkpoints > 1:
            raise InputError("ema and average_checkpoints are two ways to average the weights. Choose one.")
        if self.init_from and self.tokenizer_from:
            raise InputError("init_from brings its own tokenizer. Leave out tokenizer_from.")
        if (self.lora_rank or self.freeze) and not self.init_from:
            raise InputError("lora_rank and freeze are for fine-tuning. Name a model with --init-from.")


@dataclass(frozen=True)
class Recipe:
    """Settings, with the fields of `TransformerConfig` and `DecodingOptions` that are overridden."""

    settings: Settings
    model: dict[str, Any]
    decoding: dict[str, Any]
    custom_score: Callable[[list[str], list[str]], float] | None = None  # of outputs and their references

    @classmethod
    def read(cls, path: Path | None, flags: dict[str, Any], decoding: dict[str, Any] | None = None) -> Self:
        """A TOML file's keys, `[model]` and `[decoding]`, with the flags on top."""
        keys, model, saved_decoding = _read_toml(path) if path else ({}, {}, {})
        check_names(flags, [*field_names(Settings), *MODEL_NAMES, "text_handling"], "the settings")
        flags = {name: value for name, value in flags.items() if value is not None}
        handling = {"text_handling": flags.pop("text_handling", None)}
        custom_score = flags["best_by"] if callable(flags.get("best_by")) else None
        flags |= {"best_by": "custom"} if custom_score else {}
        model.update({name: flags.pop(name) for name in MODEL_NAMES if name in flags})
        keys = {**_without_displaced(keys, flags), **flags}
        decoding = {**_spelt_out(saved_decoding), **_spelt_out({**handling, **(decoding or {})})}
        DecodingOptions().with_changes(**decoding)  # a mistake should not cost a run
        settings = {
            field.name: as_declared(field, keys[field.name]) for field in fields(Settings) if field.name in keys
        }
        return cls(Settings(**settings), model, decoding, custom_score)

    def to_toml(self) -> bytes:
        def given(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if value is not None and value != ()}

        tables = {"model": given(self.model), "decoding": given(self.decoding)}
        mix = tuple({name: keys[name] for name in keys if name not in IN_PYTHON} for keys in self.settings.mix)
        keys = given({**vars(self.settings), "mix": mix})
        return tomli_w.dumps({**keys, **tables}).encode(errors="replace")  # any file name


def _spelt_out(decoding: dict[str, Any]) -> dict[str, Any]:
    """With `text_handling` as the options that it stands for, so that it overrides a file's and a run's choices."""
    others = {name: value for name, value in decoding.items() if name != "text_handling"}
    return {**handling_options(decoding.get("text_handling")), **others}


def _read_toml(path: Path) -> tuple[dict[str, Any], ...]:
    """The top-level keys, `[model]` and `[decoding]`."""
    try:
        keys = tomllib.loads("\n".join(line.rstrip("\r") for line in read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    tables = {"model": MODEL_NAMES, "decoding": [*field_names(DecodingOptions), "text_handling"]}
    model, decoding = (_table(keys, name, known, path) for name, known in tables.items())
    for name, known in tables.items():
        if misplaced := sorted((keys.keys() & known) - set(field_names(Settings))):
            raise InputError(f"{misplaced[0]!r} in {path} belongs under [{name}]. Move it there.")
    check_names(keys, [*field_names(Settings), *tables], str(path))
    return keys, model, decoding


def _without_displaced(keys: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A flag also overrides the file's other ways to say the same."""
    displaced = set[str]()
    for ways in ALTERNATIVES:
        if any(way & flags.keys() for way in ways):
            displaced.update(*(way for way in ways if not way & flags.keys()))
    return {name: value for name, value in keys.items() if name not in displaced}


def _table(keys: dict[str, Any], name: str, known: list[str], path: Path | None) -> dict[str, Any]:
    table = keys.pop(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{name} in {path} must be a table that starts with [{name}].")
    if misplaced := sorted((table.keys() & field_names(Settings)) - set(known)):
        raise InputError(f"{misplaced[0]!r} in {path} does not belong under [{name}]. Move it above the first table.")
    check_names(table, known, f"[{name}] of {path}")
    return table
