"""Whisper (Radford et al. 2022): the pre-norm Transformer behind two convolutions."""

from collections.abc import Mapping
from typing import Any

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.layers.audio import AudioFrontEnd
from keras_transformer.pretrained import fairseq
from keras_transformer.pretrained.building import build_model, build_tokenizer, origin_of
from keras_transformer.pretrained.family import Architecture, Side, Text, Weight
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.segmenters import read_byte_pairs
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import closest, language_of

FEATURES = {"sampling_rate": 16_000, "n_fft": 400, "hop_length": 160}  # what `speech/features.py` computes
POSITIONS_A_SECOND = 50
TIMESTAMPS = 1501  # the vocabulary ends with them
ENGLISH_ONLY = 51_864  # pieces, in the models that are told no language
TASKS = ("transcribe", "translate")
OTHER_NAMES = {  # of languages, which Whisper's configs may use and `language_of` does not know
    **{"cantonese": "yue", "castilian": "es", "flemish": "nl", "haitian": "ht", "hawaiian": "haw", "mandarin": "zh"},
    **{"letzeburgesch": "lb", "maori": "mi", "moldavian": "ro", "moldovan": "ro", "myanmar": "my", "nynorsk": "nn"},
    **{"panjabi": "pa", "pushto": "ps", "sinhalese": "si", "valencian": "ca"},
}


def import_whisper(repository: Repository, config: Mapping[str, Any]) -> Stored:
    features = repository.json("preprocessor_config.json", optional=True)
    if changed := [name for name, value in FEATURES.items() if features.get(name, value) != value]:
        raise InputError(f"{repository.name} has another {changed[0]} than Whisper's, which is not supported.")
    side = _side(repository, config)
    text = Text(side, side, [], [], (None, None))
    tokenizer = build_tokenizer(text, side)
    front_end = AudioFrontEnd(config["num_mel_bins"], config["d_model"], config["max_source_positions"])
    model = build_model(_architecture(config), repository.tensors(), text, front_end=front_end)
    language, task = _language_and_task(repository, config, side.controls)
    setup = _setup(config, repository.generation(), side.controls, tokenizer, task)
    language = _language_code(language, setup, repository.name) if setup.languages else "en"
    origin = origin_of(repository, (None, None))
    return Stored(
        model, tokenizer, tokenizer, DecodingOptions(beam_size=1), origin, (language,) * 2, speech=vars(setup)
    )


def _architecture(config: Mapping[str, Any]) -> Architecture:
    ours, weights = fairseq.network({**config, "scale_embedding": False}, norm_first=True)
    ours.update(positions="learned", max_positions=config["max_target_positions"])
    weights |= {name: weight._replace(optional=True) for name, weight in weights.items() if name.endswith("key/bias")}
    weights["embedding/table"] = Weight(("model.decoder.embed_tokens.weight", "proj_out.weight"))
    weights["embedding/positions/table"] = Weight(("model.decoder.embed_positions.weight",))
    weights["front_end/audio/positions/table"] = Weight(("model.encoder.embed_positions.weight",))
    convolutions = {"front_end/audio/first": "model.encoder.conv1", "front_end/audio/second": "model.encoder.conv2"}
    return Architecture(ours, weights | fairseq.weights_of(convolutions), unused="")


def _side(repository: Repository, config: Mapping[str, Any]) -> Side:
    segmenter, pieces = read_byte_pairs(repository, add_prefix_space=True)
    listed = repository.json("tokenizer.json", optional=True).get("added_tokens", [])
    controls = {token["content"]: token["id"] for token in listed} or repository.json("added_tokens.json")
    end = config["eos_token_id"]
    return Side(segmenter, pieces, controls, (end, end, config["decoder_start_token_id"], end), config["vocab_size"])


def _language_and_task(
    repository: Repository, config: Mapping[str, Any], controls: Mapping[str, int]
) -> tuple[Any, str]:
    """What a fine-tuned model is to be told. As in transformers, `forced_decoder_ids` count only if neither is set."""
    generation = repository.generation()
    language, task = generation.get("language"), generation.get("task")
    if language is None and task is None:
        forced = generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or []
        names = {original: name.strip("<|>") for name, original in controls.items()}
        for name in (names.get(token, "another token") for _, token in forced if token is not None):
            if name in TASKS:
                task = name
            elif _is_language(name):
                language = name
            elif name != "notimestamps":
                raise InputError(f"{repository.name} forces {name} on its decoder. Change its forced_decoder_ids.")
    if task not in (None, *TASKS):
        raise InputError(f"{repository.name} has the task {task!r}. Change it to one of: {', '.join(TASKS)}.")
    return language, task or "transcribe"


def _language_code(language: Any, setup: SpeechSetup, model_name: str) -> str | None:
    """From any of the forms "de", "<|de|>" and "German"."""
    if language is None:
        return None
    name = str(language).strip("<|>").lower()
    code = name if name in setup.languages else OTHER_NAMES.get(name) or language_of(name) or name
    matches = closest(code, setup.languages)
    if not matches:
        raise InputError(f"{model_name} is set to the unknown language {language!r}. Change it to a code such as de.")
    return matches[0]


def _is_language(control: str) -> bool:
    return control.isalpha() and len(control) <= 3


def _setup(
    config: Mapping[str, Any],
    generation: Mapping[str, Any],
    controls: Mapping[str, int],
    tokenizer: Tokenizer,
    task: str,
) -> SpeechSetup:
    ours = {original: at for at, original in enumerate(tokenizer.original_ids(range(tokenizer.vocab_size)))}
    ids = {name.strip("<|>"): ours[original] for name, original in controls.items()}
    multilingual = generation.get("is_multilingual", config["vocab_size"] != ENGLISH_ONLY)
    timed = tokenizer.vocab_size - ids["notimestamps"] > TIMESTAMPS
    prompt = [ids[task]] if multilingual else []
    if not timed:
        prompt.append(ids["notimestamps"])
    return SpeechSetup(
        windows=[config["max_source_positions"] // POSITIONS_A_SECOND],
        languages={name: at for name, at in ids.items() if multilingual and _is_language(name)},
        prompt=prompt,
        no_timestamps=ids["notimestamps"] if timed else None,
        no_speech=ids.get("nospeech") or ids.get("nocaptions"),
        forbidden=[ours[original] for original in generation.get("suppress_tokens") or ()],
        forbidden_first=[ours[original] for original in generation.get("begin_suppress_tokens") or ()],
    )
