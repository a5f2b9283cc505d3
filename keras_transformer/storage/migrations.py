"""What earlier releases stored, brought up to today's format. `training/checkpoint_formats.py` does so for checkpoints.

The formats of `translator.json`:

1. A stock model, its tokenizer and its decoding options.
2. Adds classes, origin and vocabularies. The weights' file describes its model, and a run signs what it writes.
3. Adds languages, tags and text handling.
4. Adds the shortlist and the drafts.
5. Adds the checks of the output. `split_sentences` is true or false, and never null.
6. Drops the shortlist and the drafts. The model gains its special ids, an initializer and the rotary base.
   A vocabulary may list `added` tokens.

Each step below states its own values, as today's defaults may change.
"""

import logging
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

FORMAT_VERSION = 6
RETIRED_FILES = ("shortlist", "drafts")  # of formats 4 and 5. Each was also the name of a decoding option

Manifest = dict[str, Any]


def current_manifest(manifest: Manifest) -> Manifest:
    """The content of a `translator.json` of any format, as today's would state it."""
    steps = {2: _to_format_2, 3: _to_format_3, 5: _to_format_5, 6: _to_format_6}  # 4 only allowed more files
    for version, step in steps.items():
        if manifest["format_version"] < version:
            manifest = step(manifest)
    return {**manifest, "format_version": FORMAT_VERSION}


def _to_format_2(manifest: Manifest) -> Manifest:
    return {"classes": {}, "origin": None, **manifest}


def _to_format_3(manifest: Manifest) -> Manifest:
    """An imported model gets the languages that were chosen for it, and the text handling that an import gets."""
    origin, decoding = manifest["origin"] or {}, {**manifest["decoding"]}
    if origin:
        handling = "split_sentences", "protect", "copy_letterless", "match_capitals", "tidy_characters"
        decoding.update(dict.fromkeys(handling, True))
        if decoding["max_source_bytes"] == 2**14:  # the default for one sentence
            decoding["max_source_bytes"] = 2**22
    languages = origin.get("source_language"), origin.get("target_language")
    return {**manifest, "decoding": decoding, "languages": languages, "tags": ()}


def _to_format_5(manifest: Manifest) -> Manifest:
    decoding = current_handling(manifest["decoding"])
    return {**manifest, "decoding": {**decoding, "split_sentences": bool(decoding.get("split_sentences"))}}


def _to_format_6(manifest: Manifest) -> Manifest:
    manifest = {
        **manifest,
        "decoding": without_retired(manifest["decoding"]),
        "files": without_retired(manifest["files"]),
    }
    if "speech" in manifest and manifest["origin"]:
        # Fine-tuning on short clips took the parent's window away, and long recordings then lost words.
        parent_seconds = manifest["classes"]["front_end"]["config"]["max_length"] // 50
        windows = sorted({*manifest["speech"]["windows"], parent_seconds})
        manifest["speech"] = {**manifest["speech"], "windows": windows}
    return manifest


def without_retired(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if name not in RETIRED_FILES}


def current_handling(decoding: Mapping[str, Any]) -> dict[str, Any]:
    """Options from before `retry` get it if they split sentences and protect placeholders, as a translator's do."""
    translates = decoding.get("split_sentences") and decoding.get("protect")
    return {"retry": True, **decoding} if translates else {**decoding}


def tells_its_writer(manifest: Manifest) -> bool:
    """Whether a run would have signed this `translator.json`, which is given as it was stored."""
    return bool(manifest["format_version"] > 1)


def description_from_shapes(arrays: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """For weights of format 1, which do not describe their model. Shapes do not tell the activation, say."""
    heads, attention = config["num_heads"], "encoder/layer_0/self_attention"
    sizes: dict[str, Any] = dict(zip(("vocab_size", "d_model"), arrays["embedding/table"].shape, strict=True))
    sizes["target_vocab_size"] = len(arrays["target_embedding/table"]) if "target_embedding/table" in arrays else None
    sizes["d_ff"] = len(arrays["encoder/layer_0/feed_forward/expand/bias"])
    for stack in ("encoder", "decoder"):
        sizes[f"{stack}_layers"] = len(
            {match[0] for name in arrays if (match := re.match(rf"{stack}/layer_\d+", name))}
        )
    if "embedding/positions/table" in arrays:
        sizes["max_positions"] = len(arrays["embedding/positions/table"])
    elif config["positions"] == "learned":
        sizes["positions"] = "not learned"
    if config["key_dim"]:
        sizes["key_dim"] = len(arrays[f"{attention}/query/bias"]) / heads
    if config["value_dim"]:
        sizes["value_dim"] = len(arrays[f"{attention}/output/kernel"]) / heads
    return sizes


def current_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a run that has begun, with what its release did where it had no such setting yet."""
    settings = {**saved, "optimizer": saved["optimizer"] or "adam"}
    if not saved["best_by"]:  # its best score so far must compare with those to come
        settings.update(best_by="bleu", valid_tokenize=saved["valid_tokenize"] or "13a")
    return settings


def tokenizer_of_format_1(learn: Callable[..., Any], pairs: Iterable[tuple[str, str]], **options: Any) -> Any:
    """Such a run has checkpoints but no tokenizer, so it must learn the very same one again."""

    def as_read_then(text: str) -> str:
        plain = " ".join(text.split())
        return plain if len(plain.encode()) <= 4096 else ""

    then = ((as_read_then(source), as_read_then(target)) for source, target in pairs)
    return learn(then, no_break_spaces=False, **options)


def began_without_manifest(run: Path) -> bool:
    """A run of format 1 that was killed before its first checkpoint has left only these two."""
    return (run / "checkpoints" / ".lock").exists() and (run / "tensorboard").exists()


def move_text_out(run: Path, text_folder: Path, *, holds_out: bool) -> None:
    """Up to format 4, a run kept its text in its own folder. A user's folder of the same name stays."""
    (run / "checkpoints" / "tokenized.pairs").unlink(missing_ok=True)
    written_by_the_run = {"held-out": holds_out, "translated": (run / "translated" / "digests.json").is_file()}
    for name, is_ours in written_by_the_run.items():
        if is_ours and (run / name).is_dir() and not (text_folder / name).exists():
            try:
                text_folder.mkdir(exist_ok=True)
                shutil.move(run / name, text_folder)
                logger.info(f"{run / name} holds training text, so it has moved to {text_folder}.")
            except OSError as error:
                logger.warning(f"{run / name} cannot be moved ({error}). Remove it before you share the run's folder.")
