"""A run's folder: what it holds from before, and all that the run writes. It replaces only what it wrote itself."""

import dataclasses
import json
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any

from keras_transformer.decoding_options import NO_HANDLING
from keras_transformer.errors import InputError
from keras_transformer.experiment import presets
from keras_transformer.experiment.settings import Recipe, Settings
from keras_transformer.experiment.text_folder import TextFolder
from keras_transformer.files import local_path, write_bytes
from keras_transformer.languages import Languages
from keras_transformer.storage import migrations, translator_folder
from keras_transformer.storage.translator_folder import CHECKPOINTS, MANIFEST, Stored
from keras_transformer.tokenizer.tokenizer import Tokenizer
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.resume import refuse_changes

logger = logging.getLogger(__name__)

SETTINGS, LOG, BEST = "settings.toml", "log.csv", "best"
# Checked before the slow steps. The checkpoint itself checks the corpus, the model and the optimizer.
FIXED = (
    *("preset", "seed", "vocab_size", "target_vocab_size", "max_length", "schedule", "accumulation_steps"),
    *("optimizer", "label_smoothing", "token_dropout", "weight_decay", "clip_norm", "ema", "precision", "xla"),
    *("lora_rank", "freeze", "tag", "hold_out", "best_by", "valid_tokenize", "truncate"),
)
# Left to a preset, these stay as the run began, whatever a later release would choose.
KEPT = (
    *("optimizer", "schedule", "weight_decay", "batch_tokens", "learning_rate", "warmup_steps"),
    *("best_by", "valid_tokenize", "vocab_size", "target_vocab_size"),
)
KEPT_DECODING = (
    *(*NO_HANDLING, "length_ratio", "extra_length", "max_length", "min_length", "no_repeat_ngram"),
    *("truncate", "max_source_pieces", "max_source_bytes"),
)


class Author(Enum):
    """Who wrote the translator that a place holds."""

    THIS_RUN = auto()  # or the place is empty
    OTHER = auto()
    UNKNOWN = auto()  # it is too old to tell


class RunFolder:
    """Of several workers only the chief `writes`."""

    def __init__(self, settings: Settings, *, writes: bool) -> None:
        if settings.out is None:
            raise InputError("Name the folder for the translator with --out (out= in Python).")
        self.path, self.writes = local_path(settings.out), writes
        self.checkpoints = Checkpoints(self.path / CHECKPOINTS, keep=max(2, settings.average_checkpoints))
        self.text = TextFolder(self.path)
        self._holds_out = bool(settings.hold_out or any(keys.get("hold_out") for keys in settings.mix))

    @property
    def has_begun(self) -> bool:
        return bool(self.checkpoints.paths()) and (self.path / SETTINGS).exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.writes:
            self._refuse_others_files()
        with self.checkpoints.locked() if self.writes else nullcontext():
            if self.writes:
                migrations.move_text_out(self.path, self.text.path, holds_out=self._holds_out and self.has_begun)
            yield

    def continued(self, recipe: Recipe) -> Recipe:
        """The recipe, with the choices that the folder's run made for itself."""
        if not self.has_begun:
            return recipe
        saved = Recipe.read(self.path / SETTINGS, {})
        begun = Settings(**migrations.current_settings(vars(saved.settings)))
        kept = [*KEPT, *([] if recipe.settings.epochs or recipe.settings.steps else ["epochs", "steps"])]
        settings = presets.fill(recipe.settings, preset=begun.preset, **{name: getattr(begun, name) for name in kept})
        refuse_changes({name: getattr(begun, name) for name in FIXED}, vars(settings), self.path)
        if begun.schedule == "linear" and (begun.epochs, begun.steps) != (settings.epochs, settings.steps):
            raise self._cannot_extend(begun, settings)
        decoding = migrations.current_handling(saved.decoding)
        decided = {name: value for name, value in decoding.items() if name in KEPT_DECODING}
        return dataclasses.replace(recipe, settings=settings, decoding={**decided, **recipe.decoding})

    def languages(self) -> Languages | None:
        """Those that the run began with."""
        if not (path := self.checkpoints.folder / MANIFEST).is_file():
            return None
        source, target = migrations.current_manifest(json.loads(path.read_bytes()))["languages"]
        return source, target

    def tokenizers(self) -> tuple[Tokenizer, Tokenizer] | None:
        """Those that the checkpoints were trained with. Another SentencePiece might learn other pieces."""
        stored = self.checkpoints.paths() and (self.checkpoints.folder / MANIFEST).is_file()
        return translator_folder.load_tokenizers(self.checkpoints.folder) if stored else None

    def begin(self, recipe: Recipe, stored: Stored) -> None:
        """Before the first step, write all but the weights, so that each checkpoint can be opened as a translator."""
        translator_folder.save(self.checkpoints.folder, stored, with_weights=False)
        path = self.path / SETTINGS
        if not (self.checkpoints.paths() and path.exists() and Recipe.read(path, {}).to_toml() == recipe.to_toml()):
            write_bytes(path, recipe.to_toml())  # only then, as a user may have added comments

    def author(self, signer: str, place: str = "") -> Author:
        folder = self.path / place
        signed = translator_folder.signed_by(folder, signer) if (folder / MANIFEST).exists() else True
        return {True: Author.THIS_RUN, False: Author.OTHER, None: Author.UNKNOWN}[signed]

    def best(self, signer: str) -> Stored:
        if self.author(signer, BEST) is Author.OTHER or not (self.path / BEST / MANIFEST).exists():
            raise InputError(
                f"The run's best weights are no longer in {self.path / BEST}, so it delivers nothing. Put them back."
            )
        return translator_folder.load(self.path / BEST)

    def save(self, stored: Stored, signer: str, place: str = "") -> None:
        if not self.writes:
            return
        folder = self.path / place
        if self.author(signer, place) is not Author.THIS_RUN:
            aside = next(path for n in count(1) if not (path := self.path / f"earlier-{n}").exists())
            translator_folder.move(folder, aside)
            logger.warning(f"The translator that was in {folder} may not be this run's, so it is kept in {aside}.")
        translator_folder.save(folder, stored, signer=signer)

    def _refuse_others_files(self) -> None:
        state: Any = self.checkpoints.latest_state()
        if state is None and (self.path / MANIFEST).exists():
            raise InputError(
                f"{self.path} holds a translator but no checkpoint. Use a new --out, with --init-from if need be."
            )
        if state is not None and "Monitor" not in state["callbacks"]:
            raise InputError(f"The checkpoints in {self.path} are from model.fit, and not from train. Use a new --out.")
        # A run that was killed before its first checkpoint has left its tokenizer.
        began = (self.checkpoints.folder / MANIFEST).exists() or migrations.began_without_manifest(self.path)
        if state is None and not began:
            for path in (self.path / SETTINGS, self.path / LOG, self.path / BEST / MANIFEST):
                if path.exists():
                    raise InputError(f"A run writes {path}, but that file is not a run's. Move it, or use a new --out.")
        elif state is None and translator_folder.has_weights(self.checkpoints.folder):
            raise InputError(f"{self.checkpoints.folder} holds a translator. Move it, or use a new --out.")

    def _cannot_extend(self, begun: Settings, settings: Settings) -> InputError:
        unit = "epochs" if begun.epochs else "steps"
        old, new = getattr(begun, unit), getattr(settings, unit) or 0
        more, rate = new - old if new > old else old, presets.FINE_TUNING_SHARE * (begun.learning_rate or 0)
        command: list[str | Path | int] = [
            *("keras-transformer", "train", "--config", self.path / SETTINGS, "--init-from", self.path),
            *("--out", f"{self.path}-more", f"--{unit}", more, "--learning-rate", f"{rate:g}", "--warmup-steps", 1),
        ]
        return InputError(
            f"The run in {self.path} has a linear schedule that ends at --{unit} {old}, so its length cannot change. "
            f"After it, fine-tune with: {shlex.join(map(str, command))}"
        )
