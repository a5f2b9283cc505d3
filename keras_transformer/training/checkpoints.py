"""A folder of checkpoints. Each is one `.npz` file: arrays named `group/name`, and JSON under `state`."""

import fcntl
import json
import logging
import operator
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike, atomic_write, local_path
from keras_transformer.training import checkpoint_formats

logger = logging.getLogger(__name__)

_NAME = re.compile(r"step-\d+(-interrupted)?\.npz")


class Checkpoints:
    """`fixed` holds what must not change during the run, beyond what `fit` sees for itself."""

    def __init__(self, folder: PathLike, keep: int = 2) -> None:
        self.folder = local_path(folder)
        self.keep = keep
        self.fixed: Mapping[str, Any] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock when this one dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another process is training in {self.folder}. Stop it, or use another folder."
                ) from None
            except OSError as error:  # some cluster file systems have no locks
                logger.warning(f"{self.folder} cannot be locked ({error.strerror}), so let nothing else train there.")
            yield

    def paths(self) -> list[Path]:
        """Oldest first."""
        checkpoints = [path for path in self.folder.glob("*") if _NAME.fullmatch(path.name)]
        return sorted(checkpoints, key=lambda path: (_step(path), path.name))

    def scheduled(self) -> list[Path]:
        """Those that a run left alone would have written too."""
        return [path for path in self.paths() if "interrupted" not in path.name]

    def save(
        self, step: int, groups: Mapping[str, Mapping[str, Any]], state: Mapping[str, Any], scheduled: bool
    ) -> None:
        """Write a checkpoint and remove the old ones. One that is not `scheduled` lasts only until the next."""
        arrays = {f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()}
        state = {"format_version": checkpoint_formats.CHECKPOINT_VERSION, **state}
        suffix = "" if scheduled else "-interrupted"
        path = self.folder / f"step-{step:08}{suffix}.npz"
        with atomic_write(path) as file:
            np.savez(file, state=json.dumps(state), **arrays)

        kept = {path, *self.scheduled()[-self.keep :]}
        left_by_kills = self.folder.glob(".step-*.partial")
        for old in {*self.paths(), *left_by_kills} - kept:
            old.unlink()

    def latest_state(self) -> dict[str, Any] | None:
        paths = self.paths()
        if not paths:
            return None
        latest = paths[-1]
        with _opened(latest) as arrays:
            state = json.loads(str(arrays["state"]))
            version = operator.index(state["format_version"])
        if version > checkpoint_formats.CHECKPOINT_VERSION:
            raise InputError(f"{latest} has the newer format {version}. Upgrade keras-transformer-nmt.")
        return checkpoint_formats.current_checkpoint_state(state, _step(latest))

    def read(self, path: Path, group: str, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """A group's arrays, one at a time. `names` are those that the model has for them, in its order."""
        with _opened(path) as arrays:
            state = json.loads(str(arrays["state"]))
            renamed = checkpoint_formats.current_array_names(state, names)
            for key in arrays:
                if key.startswith(f"{group}/"):
                    name = key.removeprefix(f"{group}/")
                    yield renamed.get(name, name), arrays[key]

    def average_weights(self, count: int, names: Collection[str]) -> dict[str, np.ndarray]:
        """The mean of the model's weights in the last `count` scheduled checkpoints (section 6.1)."""
        paths = self.scheduled()[-count:]
        sums: dict[str, Any] = {}
        for path in paths:
            for name, weight in self.read(path, "weights", names):
                sums[name] = sums.get(name, 0) + weight.astype(np.float64)
        return {name: np.asarray(total / len(paths), np.float32) for name, total in sums.items()}


def _step(path: Path) -> int:
    return int(path.stem.split("-")[1])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            yield arrays
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError):
        raise InputError(f"{path} is damaged. Delete it to go on from the checkpoint before.") from None
