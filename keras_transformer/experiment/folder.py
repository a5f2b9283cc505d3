"""A run's folder: what it holds from before, and all that the run writes. It replaces only what it wrote itself."""

import dataclasses
import json
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.experiment import presets
from keras_transformer.experiment.settings import Recipe, Settings
from keras_transformer.experiment.text_folder import TextFolder
from keras_transformer.storage import migrations, translator_folder
from keras_transformer.storage.translator_folder import CHECKPOINTS, MANIFEST, Stored, signed_by
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path, write_bytes
from keras_transformer.support.languages import Languages
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.run_settings import refuse_changes

logger = logging.getLogger(__name__)

SETTINGS, LOG, BEST = "settings.toml", "log.csv", "best"
# These stay as the run began, whatever a later release would choose. The checkpoint itself checks the corpus.
FIXED = (
    *("preset", "seed", "vocab_size", "target_vocab_size", "max_length", "truncate", "batch_tokens", "tag", "hold_out"),
    *("optimizer", "schedule", "learning_rate", "warmup_steps", "accumulation_steps", "weight_decay", "clip_norm"),
    *("label_smoothing", "token_dropout", "ema", "precision", "xla", "lora_rank", "freeze"),
    *("best_by", "valid_tokenize"),
)


class RunFolder:
    """Of several workers only the chief `writes`."""

    def __init__(self, settings: Settings, *, writes: bool) -> None:
        if settings.out is None:
            raise InputError("Name the folder for the model with --out (out= in Python).")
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
        """The recipe, with what it leaves open as the folder's run began. A change is refused before the slow steps."""
        if not self.has_begun:
            return recipe
        saved = Recipe.read(self.path / SETTINGS, {})
        begun = Settings(**migrations.current_settings(vars(saved.settings)))
        # The text has been opened by now, so it is too late to fill in its tag or what it holds out.
        kept = {*FIXED, "language"} - {"tag", "hold_out"}
        kept |= set() if recipe.settings.epochs or recipe.settings.steps else {"epochs", "steps"}
        settings = presets.fill(recipe.settings, **{name: getattr(begun, name) for name in kept})
        refuse_changes({name: getattr(begun, name) for name in FIXED}, vars(settings), self.path)
        refuse_changes(saved.model, recipe.model, self.path)
        if begun.schedule == "linear" and (begun.epochs, begun.steps) != (settings.epochs, settings.steps):
            raise self._cannot_extend(begun, settings)
        decoding = migrations.current_handling(saved.decoding) | recipe.decoding
        return dataclasses.replace(recipe, settings=settings, decoding=decoding)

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

    def refuse_others_models(self, signer: str) -> None:
        """Before training goes on. One that is too old to tell is set aside later, by `save`."""
        for folder in (self.path, self.path / BEST):
            if self.writes and signed_by(folder, signer) is False:
                raise InputError(f"The model in {folder} is not this run's. Move it, and run this again.")

    def best(self, signer: str) -> Stored:
        if signed_by(self.path / BEST, signer) is False or not (self.path / BEST / MANIFEST).exists():
            raise InputError(
                f"The run's best weights are no longer in {self.path / BEST}, so it delivers nothing. Put them back."
            )
        return translator_folder.load(self.path / BEST)

    def save(self, stored: Stored, signer: str, place: str = "") -> None:
        if not self.writes:
            return
        folder = self.path / place
        if not signed_by(folder, signer):
            aside = next(path for n in count(1) if not (path := self.path / f"earlier-{n}").exists())
            translator_folder.move(folder, aside)
            logger.warning(f"The model that was in {folder} may not be this run's, so it is kept in {aside}.")
        translator_folder.save(folder, stored, signer=signer)

    def _refuse_others_files(self) -> None:
        state: Any = self.checkpoints.latest_state()
        if state is None and (self.path / MANIFEST).exists():
            raise InputError(
                f"{self.path} holds a model but no checkpoint. Use a new --out, with --init-from if need be."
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
            raise InputError(f"{self.checkpoints.folder} holds a model. Move it, or use a new --out.")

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
