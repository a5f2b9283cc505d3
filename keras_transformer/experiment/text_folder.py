"""The folder beside a run for all that holds its text. People share a run's own folder as their model."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_transformer.data.batching import store_cache
from keras_transformer.data.batching.store import PairStore
from keras_transformer.experiment.texts import ValidationSet
from keras_transformer.support.files import write_bytes

logger = logging.getLogger(__name__)


class TextFolder:
    def __init__(self, run: Path) -> None:
        self.path = Path(f"{os.path.abspath(run)}-training-text")
        self.held_out, self.translated = self.path / "held-out", self.path / "translated"
        self.tokenized = self.path / "tokenized.pairs"  # ids, which decode to the text

    def make(self) -> bool:
        """False where only the run's own folder may be written, as with a container's volume."""
        with suppress(OSError):
            self.path.mkdir(exist_ok=True)
        return os.access(self.path, os.W_OK)

    def write_held_out(self, sets: Sequence[ValidationSet]) -> None:
        if not (held_out := [each for each in sets if each.held_out]):
            return
        if not self.make():
            logger.warning(f"{self.path} cannot be written, so the held-out pairs are not saved.")
            return
        self.held_out.mkdir(exist_ok=True)
        for each in held_out:
            for side, texts in zip(("source", "target"), zip(*each.corpus, strict=True), strict=True):
                name = f"{each.name}.{side}.txt" if len(sets) > 1 else f"{side}.txt"
                write_bytes(self.held_out / name, "".join(f"{text}\n" for text in texts).encode())
        logger.info(f"The held-out pairs are in {self.held_out}.")

    def keep_tokenized(self, store: PairStore, key: str, notes: Any) -> None:
        if self.make():
            store_cache.keep(self.tokenized, store, key, notes)

    def remove_tokenized(self) -> None:
        """They only speed up resuming. The folder goes too, unless it holds more."""
        with suppress(OSError):
            self.tokenized.unlink(missing_ok=True)
            self.path.rmdir()
