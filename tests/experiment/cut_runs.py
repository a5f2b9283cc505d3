"""A run as a kill would have left it, from the same training as the run that is left alone."""

import contextlib
import shutil
from pathlib import Path

import pytest

from keras_transformer.training.checkpoints import Checkpoints


@contextlib.contextmanager
def copying_at_first_checkpoint(cut):
    save = Checkpoints.save

    def save_and_copy(self, *arguments):
        save(self, *arguments)
        if not cut.exists():
            shutil.copytree(self.folder.parent, cut)
            if (text := Path(f"{self.folder.parent}-training-text")).exists():
                shutil.copytree(text, f"{cut}-training-text")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_copy)
        yield
