"""Refusing a published tokenizer whose files describe other steps than those that we would take."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from keras_transformer.pretrained.hub import Repository
from keras_transformer.support.errors import InputError

Step = Mapping[str, Any]  # of a tokenizer.json

GENERIC_CLASSES = "PreTrainedTokenizer|TokenizersBackend"  # these do just what tokenizer.json says
WHITESPACE_PATTERNS = (" {2,}", r"[\n\r\t]", r"\s{2,}|[\n\r\t]")  # SentencePiece collapses whitespace by itself
BPE_VARIANTS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")


def check_class(repository: Repository, known: str) -> None:
    """`known` is a pattern for the family's own classes of transformers."""
    settings = repository.json("config.json") | repository.json("tokenizer_config.json", optional=True)
    name = settings.get("tokenizer_class")
    if name and not re.fullmatch(f"({known}|{GENERIC_CLASSES})(Fast)?", str(name)):
        raise _refusal(repository, f"is a {name}")


def check_sentencepiece(repository: Repository, tokenizer: Step) -> None:
    _check_model(repository, tokenizer["model"], ("Unigram", "BPE"))
    for step in _steps(tokenizer.get("normalizer")):
        tidies_spaces = step["type"] == "Replace" and step["pattern"].get("Regex") in WHITESPACE_PATTERNS
        if not (step["type"] in ("Precompiled", "Strip") or tidies_spaces):
            raise _refusal(repository, f"has the normalizer {step['type']}")
    steps = [step for step in _steps(tokenizer.get("pre_tokenizer")) if step["type"] != "WhitespaceSplit"]
    if _names(steps) != "Metaspace":
        raise _refusal(repository, f"has the pre-tokenizer {_names(steps)}, in place of Metaspace")
    (metaspace,) = steps
    marks_first_word = metaspace.get("prepend_scheme") != "never" and metaspace.get("add_prefix_space", True)
    if metaspace["replacement"] != "▁" or not marks_first_word:
        raise _refusal(repository, "does not start every word with ▁")


def check_byte_level(repository: Repository, tokenizer: Step) -> bool:
    """Returns whether it puts a space before each text."""
    _check_model(repository, tokenizer["model"], ("BPE",))
    if normalizers := _steps(tokenizer.get("normalizer")):
        raise _refusal(repository, f"has the normalizer {_names(normalizers)}")
    steps = _steps(tokenizer.get("pre_tokenizer", {"type": "ByteLevel"}))
    if _names(steps) != "ByteLevel":
        raise _refusal(repository, f"has the pre-tokenizer {_names(steps)}, in place of ByteLevel")
    if not steps[0].get("use_regex", True):
        raise _refusal(repository, "does not cut text into words first")
    return bool(steps[0].get("add_prefix_space"))


def check_framing(repository: Repository, before: Sequence[str], after: Sequence[str]) -> None:
    """The tokens that it puts around each text."""
    if not repository.has("tokenizer.json"):
        return
    framed = ["text"]
    for step in _steps(repository.json("tokenizer.json").get("post_processor")):
        if step["type"] == "TemplateProcessing":
            framed = [part["SpecialToken"]["id"] if "SpecialToken" in part else "text" for part in step["single"]]
        elif "cls" in step:
            framed = [step["cls"][0], "text", step["sep"][0]]
    expected = [*before, "text", *after]
    if framed != expected:
        raise _refusal(repository, f"gives {' '.join(framed)!r} in place of {' '.join(expected)!r}")


def check_ids(repository: Repository, ids: Mapping[str, int]) -> None:
    """A folder may hold both a tokenizer.json and the files of another tokenizer, which we would read."""
    if not repository.has("tokenizer.json"):
        return
    tokenizer = repository.json("tokenizer.json")
    listed = tokenizer["model"]["vocab"]
    if isinstance(listed, list):  # pieces with their scores
        listed = {piece: index for index, (piece, _) in enumerate(listed)}
    added = {token["content"] for token in tokenizer.get("added_tokens", [])}
    for piece, index in listed.items():
        if piece not in added and ids.get(piece) != index:
            raise _refusal(repository, f"gives {piece!r} the id {index:,}")


def refuse_byte_fallback(repository: Repository, tokenizer: Step) -> None:
    if tokenizer["model"].get("byte_fallback"):
        raise _refusal(repository, "has byte_fallback but no SentencePiece file")


def _check_model(repository: Repository, model: Step, kinds: Sequence[str]) -> None:
    kind = model.get("type") or kind_of(model)
    if kind not in kinds:
        raise _refusal(repository, f"is of the kind {kind}")
    if variants := [name for name in BPE_VARIANTS if model.get(name)]:
        raise _refusal(repository, f"sets {variants[0]}")


def kind_of(model: Step) -> str:
    """Older files do not state it."""
    if "merges" in model:
        return "BPE"
    return "Unigram" if isinstance(model["vocab"], list) else "WordPiece"


def _steps(step: Step | None) -> list[Step]:
    """With nested sequences flattened."""
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    (members,) = (value for value in step.values() if isinstance(value, list))
    return [inner for member in members for inner in _steps(member)]


def _names(steps: Sequence[Step]) -> str:
    return " and ".join(step["type"] for step in steps) or "none"


def _refusal(repository: Repository, difference: str) -> InputError:
    return InputError(
        f"The tokenizer of {repository.name} {difference}, unlike that of its family. The model would be given other "
        "ids than it learnt, so it cannot be imported. If the folder mixes the files of two tokenizers, remove one's."
    )
